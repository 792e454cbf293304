"""Display units. Stored values are SI, and are converted only where they are formatted for a reader."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from eventcone_stages.errors import UsageError

UnitSystem = Literal["metric", "imperial"]

FOOT_M, MILE_M = 0.3048, 1609.344
UNITS_KEY = "display_units"
"""The key in summary.json that holds the run's `UnitSystem`."""


class Unit(NamedTuple):
    symbol: str
    factor: float
    """The value in this unit of one stored unit."""

    def format_value(self, value: float, decimals: int = 0, sigma: float | None = None) -> str:
        """Convert the stored `value` and its `sigma`, which is never rounded to zero, and append the symbol.

        >>> IMPERIAL.speed.format_value(26.8), IMPERIAL.length.format_value(10, 1, sigma=0.001)
        ('60 mph', '32.8 ± 0.1 ft')
        """
        sigma_text = "" if sigma is None else f" ± {max(sigma * self.factor, 10**-decimals):.{decimals}f}"
        return f"{value * self.factor:z.{decimals}f}{sigma_text} {self.symbol}"


@dataclass(frozen=True)
class Units:
    """The display unit of each quantity."""

    length: Unit
    distance: Unit
    """For the length of a drive."""
    speed: Unit
    acceleration: Unit

    def get_unit(self, suffix: str) -> Unit | None:
        """Return the unit for a stored value whose name ends in `_suffix`, or None if the suffix is not a known unit."""
        from_kmh = Unit(self.speed.symbol, self.speed.factor / METRIC.speed.factor)
        converted = {"m": self.length, "mps": self.speed, "kmh": from_kmh, "mps2": self.acceleration}
        return (converted | {"s": Unit("s", 1), "dps": Unit("deg/s", 1)}).get(suffix)


METRIC = Units(Unit("m", 1), Unit("km", 1e-3), Unit("km/h", 3.6), Unit("m/s²", 1))
IMPERIAL = Units(Unit("ft", 1 / FOOT_M), Unit("mi", 1 / MILE_M), Unit("mph", 3600 / MILE_M), Unit("ft/s²", 1 / FOOT_M))


def get_units(name: str | None) -> Units:
    """Return the units of the `UnitSystem` called `name`; metric if it is None."""
    if name not in (None, "metric", "imperial"):
        raise UsageError(f"units: expected metric or imperial; got {name!r}")
    return IMPERIAL if name == "imperial" else METRIC
