"""The movements between the drawn arms of a site, and the events behind each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from operator import attrgetter
from typing import NamedTuple

from eventcone_stages.events.options import Zone
from eventcone_stages.events.shapes import is_overlapping
from eventcone_stages.log.correction_matching import FIRST_TRACK_SQL
from eventcone_stages.log.reader import BY_STREAM, Log, Query
from eventcone_stages.study.passages import Passage, read_passages
from eventcone_stages.study.sites import Site, list_sites

MAX_PASS_THROUGH_FRACTION = 0.25
"""An undeclared zone is not an arm if more of its visitors go through it, from one zone to another."""


class _ZoneVisit(NamedTuple):
    zone: str
    clock_s: float
    """For a destination, when it was entered."""
    label: str
    subclass: str
    event_id: int | None
    """The last `moved` event that reports this entry; None if any is rejected, or if the visit is only an origin."""


def read_movements(site: Site) -> tuple[dict[str, Zone], list[Passage]]:
    """Return the drawn arms of `site`, and each movement from a first arm to a last within its time bounds."""
    if arms := _get_stable_arms(site):
        return arms, [passage for passage in read_passages(site, "moved") if passage.name in arms and passage.direction in arms]
    arms, movements = _infer_movements(site)
    return arms, [passage for passage in movements.values() if site.is_in_bounds(passage.clock_s)]


def select_movement(log: Log, query: Query, origin: str, destination: str) -> Query:
    """Narrow `query` to one event for each vehicle that the study counts from the drawn arm `origin` to `destination`."""
    query = replace(query, types=["moved"], zones=(), directions=[destination])
    sites = [site for site in list_sites(log, query) if {origin, destination} <= site.zones.keys()]
    if sites and all({origin, destination} <= _get_stable_arms(site).keys() for site in sites):
        groups = [group for group in log.list_groups(query) if not sites[0].is_walking(group.label)]
        classes = sorted({group.class_filter for group in groups})
        return replace(query, zones=[origin], classes=classes, ids=None if classes else [])
    movements = (item for site in sites for item in _infer_movements(site)[1].items())
    return replace(query, ids=[event_id for event_id, passage in movements if passage[:2] == (origin, destination)])


def _get_stable_arms(site: Site) -> dict[str, Zone]:
    """Return the declared arms of `site`, unless one was an ordinary zone earlier. Each of their events is then a movement."""
    arms = {name: zone for name, zone in site.zones.items() if zone.arm}
    earlier = (options for s in site.streams for name, options in s["rules"].get("zones", {}).items() if name in arms)
    return arms if all(options.get("arm") for options in earlier) else {}


def _infer_movements(site: Site) -> tuple[dict[str, Zone], dict[int, Passage]]:
    """Return the arms of `site` and its movements by event id, from the zones that each vehicle went through.

    The time bounds do not apply, so that a movement is the same in every period that contains it.
    """
    sequences = _read_zone_sequences(site) if site.zones else []
    arms = {name: zone for name, zone in site.zones.items() if zone.arm} or _select_arms(site, sequences)
    movements = dict(_iterate_movements(sequences, arms))
    return arms if movements or any(zone.arm for zone in arms.values()) else {}, movements


def _read_zone_sequences(site: Site) -> list[list[_ZoneVisit]]:
    source = site.log.tables.select_corrected(BY_STREAM, include_rejected=True)
    sql = f"""SELECT id, review, coalesce({FIRST_TRACK_SQL}, -id), zone, direction, clock_s, class, subclass
              FROM {source} WHERE stream = ? AND type = 'moved' ORDER BY id"""
    sequences: dict[tuple[int, int], list[_ZoneVisit]] = defaultdict(list)
    for stream in site.streams:
        for event_id, review, track, origin, destination, clock_s, label, subclass in site.log.db.execute(sql, [stream["id"]]):
            visits = sequences[stream["id"], track]
            is_repeated = bool(visits) and visits[-1][:2] == (destination, clock_s)  # It is also reported from the first zone.
            is_rejected = review == "rejected"
            if is_repeated:
                is_rejected |= visits.pop().event_id is None
            elif not visits or visits[-1].zone != origin:
                visits.append(_ZoneVisit(origin, clock_s, label, subclass, None))
            visits.append(_ZoneVisit(destination, clock_s, label, subclass, None if is_rejected else event_id))
    return [visits for visits in sequences.values() if not site.is_walking(visits[-1].label)]


def _select_arms(site: Site, sequences: Sequence[Sequence[_ZoneVisit]]) -> dict[str, Zone]:
    """Return the zones of `site` where the `sequences` begin and end."""
    routes = Counter(tuple(map(attrgetter("zone"), visits)) for visits in sequences)
    visitor_counts, end_counts = Counter[str](), Counter[str]()
    for route, count in routes.items():
        visitor_counts.update(dict.fromkeys(route, count))
        end_counts.update(dict.fromkeys((route[0], route[-1]), count))
    min_counts = {name: max((1 - MAX_PASS_THROUGH_FRACTION) * visitor_counts[name], 1) for name in site.zones}
    arms = {name: zone for name, zone in site.zones.items() if end_counts[name] >= min_counts[name]}
    for pair in combinations(sorted(arms, key=lambda name: -end_counts[name]), 2):
        first, second = (site.zones[name] for name in pair)
        if pair[0] in arms and first.metric == second.metric and is_overlapping(first.corners, second.corners):
            arms.pop(pair[1], None)
    return arms


def _iterate_movements(sequences: Sequence[Sequence[_ZoneVisit]], arms: Mapping[str, Zone]) -> Iterator[tuple[int, Passage]]:
    """Yield the movement from the first to the last of `arms` in each of the `sequences`, with the event that ends it.

    There is none if an event of that entry is rejected. The rules confirm a U-turn only for a declared arm.
    """
    for sequence in sequences:
        visits = [visit for visit in sequence if visit.zone in arms]
        if len(visits) > 1 and (event_id := visits[-1].event_id):
            origin, destination = visits[0].zone, visits[-1].zone
            if origin != destination or arms[origin].arm:
                yield event_id, Passage(origin, *visits[-1][:4])
