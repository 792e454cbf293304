"""Arguments that several commands share."""

from typing import Annotated

import typer

from eventcone_stages.core.units import UnitSystem

ConfigName = Annotated[str, typer.Argument(metavar="CONFIG", help="A preset's name or a YAML file.")]
SetOptions = Annotated[
    list[str] | None, typer.Option("--set", metavar="STAGE.OPTION=VALUE", help="Change one option; may be repeated.")
]
UnitsOption = Annotated[
    UnitSystem | None, typer.Option(case_sensitive=False, help="For display; imperial is mph and feet. [default: the run's]")
]
