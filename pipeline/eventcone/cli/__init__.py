"""The `eventcone` command. Each subcommand, its function and its module have the same name.

Those modules import slow dependencies inside the function, so that `--help` and small commands start quickly.
"""

import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from eventcone.processes.allocator import limit_malloc_arenas
from eventcone_stages.errors import InputError, UsageError, redact_passwords

COMMANDS = (
    *("run", "serve", "view", "events", "find", "study", "clip", "replay", "calibrate", "detect", "train"),
    *("init", "check", "graph", "stages"),
)
EXIT_FAILED, EXIT_USAGE_ERROR, EXIT_INCOMPLETE = 1, 2, 3
"""Exit statuses."""


def main() -> None:
    """Run the command line. A usage, input or OS error prints one message; any other exception prints its traceback."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting a pool that no stage may use delays NumPy's import.
    limit_malloc_arenas()
    try:
        make_application()(prog_name="eventcone")
    except (UsageError, InputError, OSError) as error:
        print(redact_passwords(str(error)), file=sys.stderr)
        sys.exit(EXIT_USAGE_ERROR if isinstance(error, UsageError) else EXIT_FAILED)
    except Exception as error:
        print(redact_passwords(_format_error(error)), file=sys.stderr)
        sys.exit(EXIT_FAILED)


def _format_error(error: Exception) -> str:
    """Format the traceback of `error`. For a `StageError`, use only its cause's; for an `OSError` cause, none."""
    from traceback import format_exception

    from eventcone.runtime import StageError

    if not isinstance(error, StageError):
        return "".join(format_exception(error)).rstrip()
    return "".join([*([] if isinstance(error.__cause__, OSError) else format_exception(error.__cause__)), str(error)])


def make_application() -> typer.Typer:
    """Return the Typer application with every command registered."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_handle_root_options)
    for name in COMMANDS:
        app.command()(getattr(import_module(f"eventcone.cli.{name}"), name))
    return app


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"eventcone {version('eventcone')}")
        raise typer.Exit


def _handle_root_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Metric 3D tracks and events from one ordinary camera. Start with: eventcone run drive.mp4"""
