"""The opening of the report: a site's headline figures, and the notices that qualify every figure."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from eventcone_stages.core.units import Units
from eventcone_stages.log.corrections import describe_corrections
from eventcone_stages.log.reader import Log, Row

MAX_RULE_COUNT = 3
"""The busiest lines and zones, which with the speed make two rows on a phone."""
_NOUNS = {"crossed": "crossings of", "entered": "entries into"}


def list_notices(log: Log, summary: dict[str, Any]) -> list[str]:
    """Return the sentences that say how the figures of `log` differ from those of a complete run over its video."""
    is_incomplete = summary.get("status", "done") != "done" or not all(stream["finished"] for stream in log.list_streams())
    notices = [
        "Not all of the input was processed, so the figures cover only a part of it." * is_incomplete,
        "These results come from applying rules again to the stored tracks of an earlier run." * ("replay_of" in summary),
        describe_corrections(log),
    ]
    return list(filter(None, notices))


def list_site_figures(totals: Sequence[Row], speeds: Sequence[Row], units: Units) -> list[tuple[str, str]]:
    """Return (name, text) for the busiest lines and zones in `totals`, and for the largest group in `speeds`."""
    has_many_cameras, counts = len({row["camera"] for row in totals}) > 1, Counter[str]()
    for row in (row for row in totals if row["type"] in _NOUNS):
        counts[f"{_NOUNS[row['type']]} {row['zone']}" + f", {row['camera']}" * has_many_cameras] += row["count"]
    counts = counts or Counter({"events": sum(row["count"] for row in totals)})
    figures = [(name, f"{count:,}") for name, count in counts.most_common(MAX_RULE_COUNT)]
    if group := max(speeds, key=lambda row: row["count"], default=None):
        where = " ".join(filter(None, [group["camera"] * has_many_cameras, group["zone"], group["direction"]]))
        name = f"85th percentile speed ({', '.join(filter(None, [group['class'], where]))})"
        figures.append((name, units.speed.format_value(group["p85_kmh"] / 3.6)))
    return figures
