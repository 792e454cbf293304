"""`eventcone init`"""

from pathlib import Path
from typing import Annotated

import typer

from eventcone_stages.errors import UsageError


def init(
    preset: Annotated[str, typer.Argument(metavar="PRESET", help="dashcam, surveillance, live or site.")] = "dashcam",
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Default: PRESET.yaml.")] = None,
) -> None:
    """Copy a preset, or an example of a site, to a file that you can edit."""
    from eventcone.runs.configuration import list_presets
    from eventcone_stages.parsing.errors import format_unknown_name, normalize_name

    templates = list_presets() | {"site": Path(__file__).parents[1] / "service" / "site.yaml"}
    if (source := templates.get(normalize_name(preset))) is None:
        raise UsageError(f"{format_unknown_name('preset', preset, templates)}\nUsage: eventcone init PRESET [FILE]")
    target = file or Path(source.name)
    try:
        with target.open("xb") as target_file:
            target_file.write(source.read_bytes())
    except FileExistsError:
        raise UsageError(f"{target} already exists; choose another FILE") from None
    command = "serve" if source is templates["site"] else "run INPUT --config"
    print(f"Wrote {target}. Edit it, then: eventcone {command} {target}")
