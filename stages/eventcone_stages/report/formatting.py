"""Formats numbers, times and event types for display."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

from eventcone_stages.events.grading import KMH_PER_MPS
from eventcone_stages.log.reader import Row, is_utc_timestamp

_TITLES = {"low_ttc": "Low time to collision", "cut_in": "Cut-in", "pedestrian_in_path": "Pedestrian in the path"}
_MEASUREMENT_NAMES = {
    "ttc": "time to collision",
    "pet": "post-encroachment time",
    "closing": "closing at",
    "least_ttc": "least time to collision",
}
_UNITS = {
    "s": ("s", 1.0, 2),
    "m": ("m", 1.0, 1),
    "mps": ("km/h", KMH_PER_MPS, 0),
    "kmh": ("km/h", 1.0, 0),
    "mps2": ("m/s²", 1.0, 1),
}
"""By the suffix of a measurement's name: the display unit, the conversion factor and the decimal places."""


@dataclass(frozen=True)
class TimeFormatter:
    """Formats a log's timestamps in the time zone `zone`."""

    zone: tzinfo = UTC
    is_zone_assumed: bool = False
    """The camera's time zone is unknown, so times are its unconverted clock readings."""

    def format_time(self, clock_s: float, with_seconds: bool = True) -> str:
        """Return `clock_s` as a time of day, or as elapsed time if it is not a UTC timestamp."""
        if not is_utc_timestamp(clock_s):
            return format_elapsed(clock_s)
        return datetime.fromtimestamp(clock_s, self.zone).strftime("%H:%M:%S" if with_seconds else "%H:%M")

    def format_day(self, clock_s: float) -> str:
        """Return the date of `clock_s`, such as "1 Jul"."""
        return f"{datetime.fromtimestamp(clock_s, self.zone):%d %b}".lstrip("0")

    def format_datetime(self, clock_s: float) -> str:
        """Return `clock_s` with its date and time zone."""
        if not is_utc_timestamp(clock_s):
            return f"{format_elapsed(clock_s)} into the recording"
        local_time = datetime.fromtimestamp(clock_s, self.zone)
        return f"{local_time:%Y-%m-%d %H:%M:%S} {'camera time' if self.is_zone_assumed else local_time.tzname()}"

    def get_utc_offset_s(self, clock_s: float) -> float:
        """Return the UTC offset at `clock_s`, which aligns ticks with local time; 0 for elapsed time."""
        offset = datetime.fromtimestamp(clock_s, self.zone).utcoffset() if is_utc_timestamp(clock_s) else None
        return offset.total_seconds() if offset else 0.0


def format_elapsed(seconds: float) -> str:
    """Return `seconds` as M:SS or H:MM:SS.

    >>> format_elapsed(65), format_elapsed(3725.9)
    ('1:05', '1:02:05')
    """
    minutes, second = divmod(int(max(seconds, 0) + 1e-3), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"


def format_duration(seconds: float) -> str:
    """Return `seconds` in its two largest units.

    >>> format_duration(0.44), format_duration(61), format_duration(7200), format_duration(200_000)
    ('0.4 s', '1 min 1 s', '2 h', '2 d 7 h')
    """
    if seconds < 10:
        return f"{round(seconds, 1):g} s"
    total_s = round(seconds)
    parts = [(total_s // 86_400, "d"), (total_s // 3600 % 24, "h"), (total_s // 60 % 60, "min"), (total_s % 60, "s")]
    first_index = next(index for index, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count} {unit}" for count, unit in parts[first_index : first_index + 2] if count)


def format_title(event_type: str) -> str:
    """Return `event_type` as a heading."""
    return _TITLES.get(event_type) or event_type.replace("_", " ").capitalize()


def format_event_details(event: Row, is_driving: bool) -> list[tuple[str, str]]:
    """Return (name, value) for the measurements, speed and duration of `event`. If `is_driving`, the speed is the ego's."""
    rows = format_measurements({name: value for name, value in event["measurements"].items() if value is not None})
    if event["speed_mps"] is not None and "speed_kmh" not in event["measurements"]:
        rows.append(("own speed" if is_driving else "speed", f"{event['speed_mps'] * KMH_PER_MPS:.0f} km/h"))
    return rows + ([("lasted", format_duration(event["duration_s"]))] if event["duration_s"] else [])


def format_measurements(measurements: Mapping[str, float]) -> list[tuple[str, str]]:
    """Return (name, value with sigma and unit) for each of `measurements`.

    >>> format_measurements({"ttc_s": 1.23, "ttc_sigma_s": 0.2, "closing_mps": 10})
    [('time to collision', '1.23 ± 0.20 s'), ('closing at', '36 km/h')]
    """
    rows = []
    for key, value in measurements.items():
        name, _, suffix = key.rpartition("_")
        if suffix not in _UNITS:
            rows.append((key.replace("_", " "), f"{value:g}"))
        elif not name.endswith("_sigma"):
            unit, factor, decimals = _UNITS[suffix]
            sigma = measurements.get(f"{name}_sigma_{suffix}")
            sigma_text = "" if sigma is None else f" ± {max(sigma * factor, 10**-decimals):.{decimals}f}"
            rows.append(
                (_MEASUREMENT_NAMES.get(name, name.replace("_", " ")), f"{value * factor:.{decimals}f}{sigma_text} {unit}")
            )
    return rows
