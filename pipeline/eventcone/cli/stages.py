"""`eventcone stages`"""

from pathlib import Path
from typing import Annotated

import typer

from eventcone_stages.errors import UsageError


def stages(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="Stage types, or module:Class. Default: all.")
    ] = None,
) -> None:
    """Show each stage's ports and options."""
    from eventcone.runtime.describe import describe_stage
    from eventcone.runtime.registry import get_registered_stages, load_stage_class

    for name in names or sorted(get_registered_stages()):
        try:
            print(describe_stage(name, load_stage_class(name, Path())), end="\n\n")
        except UsageError as error:
            if names:
                raise
            print(f"{name}\n  {error}\n")
