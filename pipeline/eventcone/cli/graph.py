"""`eventcone graph`"""

from pathlib import Path
from typing import Annotated

import typer

from eventcone.cli.options import ConfigName, SetOptions


def graph(
    config: ConfigName = "dashcam",
    settings: SetOptions = None,
    live: Annotated[bool, typer.Option("--live", help="Show the graph as it runs on a live camera.")] = False,
) -> None:
    """Print a configuration, or each camera of a site file, as a Mermaid flowchart."""
    from eventcone.runs.configuration import apply_settings, is_site_file, load_config, parse_settings
    from eventcone.runtime import build_graph
    from eventcone.service.camera_config import adapt_to_live, build_live_graph
    from eventcone.service.site import read_site

    if is_site_file(config):
        for camera in read_site(Path(config), parse_settings(settings)).cameras:
            print(f"%% camera {camera.name}\n{build_graph(camera.config).to_mermaid()}")
        return
    loaded_config = load_config(config)
    if live:
        adapt_to_live(loaded_config)
    apply_settings(loaded_config, parse_settings(settings))
    print((build_live_graph if live else build_graph)(loaded_config).to_mermaid())
