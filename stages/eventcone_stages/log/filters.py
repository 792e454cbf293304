"""Parses user input into a query. A name that does not occur in the log is an error, not an empty result."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, tzinfo

from eventcone_stages.errors import UsageError
from eventcone_stages.events.superseded import collect_entries
from eventcone_stages.log.correction_matching import list_line_directions
from eventcone_stages.log.query import UNDECIDED
from eventcone_stages.log.reader import DRIVING_TYPES, LEVELS, LIVE_TYPES, MIN_UTC_S, SITE_TYPES, Log, Query
from eventcone_stages.log.time_bounds import UNITS_S, parse_time_bounds


def parse_time_zone(name: str | None) -> tzinfo:
    if name is None:
        return UTC
    from eventcone_stages.media.start_time import parse_zone

    try:
        return parse_zone(name)
    except ValueError as error:
        raise UsageError(f"--time-zone: {error}") from None


def parse_bin_seconds(text: str) -> int:
    """Parse the bin length `text` into seconds.

    >>> parse_bin_seconds("15min"), parse_bin_seconds("1 Day")
    (900, 86400)
    """
    match = re.fullmatch(r"([1-9]\d{0,4}) ?(s|sec|m|min|h|hour|d|day)s?", text.strip().lower())
    if not match or (seconds := int(match[1]) * UNITS_S[match[2]]) > 366 * 86400:
        raise UsageError(f'--bin: "{text}" is not a duration of up to a year, such as 30s, 15min, 1h or 1d')
    return seconds


def parse_query(
    log: Log,
    zone: tzinfo = UTC,
    *,
    types: Sequence[str] = (),
    cameras: Sequence[str] = (),
    zones: Sequence[str] = (),
    classes: Sequence[str] = (),
    since: str | None = None,
    until: str | None = None,
    severity: str | None = None,
    directions: Sequence[str] = (),
) -> Query:
    """Build a query on `log` from raw option values, reading times in `zone`. Raises `UsageError`.

    Names are case-insensitive, and several may be joined by commas.
    """
    groups = log.list_groups() if types or zones or classes or directions else []
    all_rules = [rules for _, rules in log.list_rules()] if zones or directions else []
    line_names, zone_names = (
        {name for rules in all_rules for name in collect_entries(rules, key)} for key in ("lines", "zones")
    )
    direction_names = {group.direction for group in groups} | zone_names
    if not direction_names.issuperset(directions):  # A line may have had no crossing in that direction.
        direction_names |= {name for rules in all_rules for line in line_names for name in list_line_directions(rules, line)}
    class_names = {name for group in groups for name in group.class_names}
    if classes:  # Deferred, so that queries without `classes` do not import pydantic.
        from eventcone_stages.core.object_classes import CLASSES

        class_names |= {*CLASSES.filter_names, *(f"{label}/{UNDECIDED}" for label in CLASSES)}
    camera_names = [name for (name,) in log.db.execute("SELECT DISTINCT camera FROM streams")] if cameras else []
    since_s, until_s = parse_time_bounds(since, until, zone, _read_span(log) if since or until else None)
    return Query(
        types=_match_names("type", types, {*DRIVING_TYPES, *SITE_TYPES, *LIVE_TYPES, *(group.type for group in groups)}),
        cameras=_match_names("camera", cameras, camera_names),
        zones=_match_names("zone", zones, line_names | zone_names | {group.zone for group in groups}),
        classes=_match_names("class", classes, class_names),
        since_s=since_s,
        until_s=until_s,
        min_severity=None if severity is None else LEVELS[_match_names("severity", [severity], LEVELS)[0]],
        directions=_match_names("direction", directions, direction_names),
    )


def _read_span(log: Log) -> tuple[float, float] | None:
    """Return the clock interval that the dated streams of `log` cover, or else the undated ones; None if it has neither."""
    sql = f"""SELECT min(start_s), max(coalesce(end_s, start_s)) FROM streams WHERE start_s NOT NULL
              GROUP BY start_s > {MIN_UTC_S} ORDER BY 1 DESC"""
    return log.db.execute(sql).fetchone()


def _match_names(option: str, raw_values: Sequence[str], valid_names: Collection[str]) -> list[str]:
    resolved = []
    for name in (part for text in raw_values for part in ([text] if text in valid_names else text.split(","))):
        matches = [name] if name in valid_names else [other for other in valid_names if _fold_name(other) == _fold_name(name)]
        if not matches:
            from eventcone_stages.parsing.errors import format_unknown_name

            choices = sorted(other for other in valid_names if other and not other.endswith(f"/{UNDECIDED}"))
            raise UsageError(f"--{option}: {format_unknown_name(option, name, choices)}")
        resolved += matches
    return resolved


def _fold_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
