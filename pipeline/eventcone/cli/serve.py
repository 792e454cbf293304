"""`eventcone serve`"""

from pathlib import Path
from typing import Annotated

import typer

from eventcone.cli import EXIT_FAILED
from eventcone.cli.options import SetOptions


def serve(
    site: Annotated[Path, typer.Argument(metavar="SITE", help="A site file; `eventcone init site` writes one.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The output directory; overrides `out`.")] = None,
    settings: SetOptions = None,
) -> None:
    """Monitor a site's cameras, with one event log, alerts and the browser view, until Ctrl-C or SIGTERM."""
    if site.is_dir():
        from eventcone.cli.view import view

        return view(site)

    from eventcone.cli.terminal import configure_logging, print_warning, stop_on_signals
    from eventcone.runs.configuration import parse_settings
    from eventcone.service.service import Service
    from eventcone.service.site import read_site

    service = Service(read_site(site, parse_settings(settings), out))
    configure_logging()
    try:
        with stop_on_signals(service.stop):
            service.run()
    except KeyboardInterrupt:
        print_warning("Aborted.")
        raise typer.Exit(EXIT_FAILED) from None
    return None
