"""`eventcone view`: an output directory in the browser."""

import signal
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eventcone.cli.options import UnitsOption
from eventcone_stages.errors import InputError


def view(
    directory: Annotated[
        Path | None, Argument(metavar="[DIR]", help="A run's, card's or site's output. [default: the last run here]")
    ] = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Any but loopback needs EVENTCONE_TOKEN. [default: 127.0.0.1]")
    ] = None,
    port: Annotated[int | None, Option(metavar="N", help="0 takes any free port. [default: 8377]")] = None,
    names: Annotated[list[str] | None, Option("--name", metavar="HOST", help="An additional allowed host name.")] = None,
    time_zone: Annotated[str | None, Option(metavar="ZONE", help="For displayed times.")] = None,
    blur_people: Annotated[bool, Option("--blur-people", help="Show only media that were saved blurred.")] = False,
    read_only: Annotated[bool, Option("--read-only", help="Refuse changes, corrections, uploads and exports.")] = False,
    units: UnitsOption = None,
) -> None:
    """Open a finished run in the browser: draw, count, verify, correct, find and share."""
    from eventcone.cli.events import find_latest_run
    from eventcone.web.options import TOKEN_VARIABLE, WebOptions, read_environment_token
    from eventcone.web.output_directory import OutputDirectory
    from eventcone.web.server import run_server
    from eventcone_stages.log.schema import FILE_NAME
    from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node

    arguments = {"host": host, "port": port, "names": names, "time_zone": time_zone, "units": units, "read_only": read_only}
    entries = {key: Node.from_value(value, SourceLocation("view")) for key, value in arguments.items() if value is not None}
    if token := read_environment_token():
        entries["token"] = Node(token, SourceLocation(TOKEN_VARIABLE))
    errors = ErrorCollector()
    options = convert_node(Node(entries, SourceLocation("view")), WebOptions, errors)
    errors.raise_errors()
    directory = directory or find_latest_run()
    directory = directory.parent if directory.name == FILE_NAME else directory
    if not OutputDirectory(directory).read_streams() and "status" not in OutputDirectory(directory).read_summary():
        raise InputError(f"{directory}: there are no results here; pass the --out directory of a run")
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    with run_server(directory, options, blur_people=blur_people) as server:
        print(f"{directory} is at {server.url}  (Ctrl-C ends)", flush=True)
        while not stop_event.wait(0.5):  # Windows delivers no signal during a wait without a timeout.
            pass
