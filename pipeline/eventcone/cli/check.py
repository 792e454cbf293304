"""`eventcone check`"""

from pathlib import Path
from typing import Annotated

import typer

from eventcone.cli.options import ConfigName, SetOptions
from eventcone_stages.errors import InputError, UsageError


def check(
    config: ConfigName,
    settings: SetOptions = None,
    camera: Annotated[Path | None, typer.Option(metavar="FILE", help="Check this camera file too.")] = None,
    probe: Annotated[bool, typer.Option("--probe", help="Connect to each camera of a site.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A site's directory, if `serve` is given one.")] = None,
) -> None:
    """List every error in a configuration or a site file, with its line."""
    from eventcone.runs.configuration import is_site_file

    error_messages = []
    try:
        if is_site_file(config):
            _check_site(Path(config), settings, probe, out)
        elif probe:
            raise UsageError(f'--probe requires a site file, and {config} has no "cameras:"')
        else:
            _check_graph(config, settings)
    except UsageError as error:
        error_messages.append(str(error))
    if camera:
        from eventcone_stages.geometry.camera_file import read_camera_file

        try:
            read_camera_file(camera)
            print(f"{camera}: no errors")
        except UsageError as error:
            error_messages.append(str(error))
    if error_messages:
        raise UsageError("\n".join(error_messages))


def _check_graph(config: str, settings: list[str] | None) -> None:
    from eventcone.runs.configuration import load_config, parse_settings
    from eventcone.runtime import build_graph
    from eventcone_stages.messages import Events

    graph = build_graph(load_config(config, parse_settings(settings)))
    print(f"{config}: no errors in {len(graph.nodes)} stages")
    for name in graph.find_unread_stages(Events):
        print(f'{config}: the events of "{name}" are only counted; add an event_log stage to store them')


def _check_site(path: Path, settings: list[str] | None, probe: bool, out: Path | None) -> None:
    from eventcone.runs.configuration import parse_settings
    from eventcone.service.probe import probe_cameras
    from eventcone.service.site import read_site

    site = read_site(path, parse_settings(settings), out)
    notices = [notice for history in site.read_change_histories() for notice in history.list_notices()]
    print(
        f"{path}: no errors; cameras: {len(site.cameras)}, alerts: {len(site.options.alerts)}", *notices, sep="\n", flush=True
    )
    probe_results = probe_cameras(site.cameras) if probe else {}
    for name, (is_usable, detail) in probe_results.items():
        print(f"  {name}: {detail if is_usable else f'FAILED: {detail}'}", flush=True)
    if failed_names := [name for name, (is_usable, _) in probe_results.items() if not is_usable]:
        raise InputError(f"{len(failed_names)} of {len(probe_results)} cameras cannot be used: {', '.join(failed_names)}")
