"""Matches stored corrections to the events of one log, which may be a replay with other event ids and times."""

import json
import math
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from eventcone_stages.log.correction_store import Correction

ADDED_ID_OFFSET = 1 << 52
"""An added event's id is this plus its correction's. No log reaches it, and JavaScript's numbers still hold it."""
FIRST_TRACK_SQL = "coalesce(json_extract(measurements, '$.first_track'), track)"
"""The id under which an event's object first appeared. Version 0.1 stored that id as `track`."""
SAME_OBJECT_SQL = f"(track IS :track OR track = :first_track OR {FIRST_TRACK_SQL} = :first_track)"
STREAM_EVENTS_SQL = "events INDEXED BY events_by_stream WHERE stream = :stream_id"
SIMILAR_EVENTS_SQL = f"""{STREAM_EVENTS_SQL} AND clock_s BETWEEN :start_s AND :end_s
    AND type = :type AND zone = :zone AND other_track IS :other_track AND {SAME_OBJECT_SQL}"""
"""The events that differ from a correction's at most in direction and time."""


@dataclass
class Overlay:
    """The effect of `corrections` on one log. Each dictionary but the first is keyed by event id."""

    corrections: Sequence[Correction] = ()
    event_ids: dict[int, list[int]] = field(default_factory=dict)
    """The events of each correction that applies, by its id. The first is nearest to the one that it was made on."""
    decisions: dict[int, Correction] = field(default_factory=dict)
    """The latest rejection or confirmation."""
    class_changes: dict[int, Correction] = field(default_factory=dict)
    added_rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    """Rows in the form of the table `events`."""

    def get_review(self, event_id: int) -> str:
        """Return the `review` of the corrected event `event_id`."""
        decision = self.decisions.get(event_id)
        if decision and decision.action == "reject":
            return "rejected"
        return "added" if event_id in self.added_rows else "confirmed" if decision else "reclassified"


def list_line_directions(rules: dict[str, Any], line: str) -> Sequence[str]:
    """Return the direction names of `line` in the stored `rules` of a stream; empty if they have no such line."""
    if not (options := rules.get("lines", {}).get(line)):
        return ()
    if options.get("directions"):
        return list(options["directions"])
    from eventcone_stages.events.options import Line  # Deferred, so that most queries do not import pydantic.

    return Line(**options).direction_names


def match_corrections(db: sqlite3.Connection, corrections: Sequence[Correction]) -> Overlay:
    """Return the effect of `corrections`, in their order, on the log `db`."""
    overlay, matchers = Overlay(corrections), dict[str, _StreamMatcher | None]()
    for correction in corrections:
        if correction.stream not in matchers:
            row = db.execute("SELECT id, camera, rules, start_s FROM streams WHERE name = ?", [correction.stream]).fetchone()
            matchers[correction.stream] = row and _StreamMatcher(db, overlay, *row)
        if (matcher := matchers[correction.stream]) and (event_ids := matcher.match_correction(correction)):
            overlay.event_ids[correction.id] = event_ids
    return overlay


@dataclass
class _StreamMatcher:
    db: sqlite3.Connection
    overlay: Overlay
    stream_id: int
    camera: str
    rules_json: str
    start_s: float | None
    """Retention advances it as it deletes events."""
    _added_ids: dict[int | None, list[int]] = field(default_factory=dict)
    """By first track id."""
    _directions: dict[str, Sequence[str]] = field(default_factory=dict)

    def match_correction(self, correction: Correction) -> list[int]:
        """Record the effect of `correction` in the overlay, and return the ids of its events."""
        is_class_change = correction.action == "reclassify"
        if correction.clock_s < (self.start_s or 0) and (correction.action == "add" or correction.end_s is None):
            return []
        if correction.action == "add":
            return self._add_crossing(correction)
        is_for_object = is_class_change and correction.track is not None
        event_ids = self._find_object_events(correction) if is_for_object else self._find_event(correction)
        (self.overlay.class_changes if is_class_change else self.overlay.decisions).update(dict.fromkeys(event_ids, correction))
        return event_ids

    def _add_crossing(self, correction: Correction) -> list[int]:
        if correction.direction not in self._list_directions(correction.zone):
            return []
        if correction.track is not None and (event_ids := self._find_event(correction)):  # This replay has found it.
            self.overlay.decisions[event_ids[0]] = self.overlay.class_changes[event_ids[0]] = correction
            return event_ids
        event_id, names = (
            ADDED_ID_OFFSET + correction.id,
            ("type", "zone", "direction", "time_s", "clock_s", "track", "subclass"),
        )
        row = {"id": event_id, "stream": self.stream_id, "camera": self.camera, "class": correction.label}
        self.overlay.added_rows[event_id] = json.loads(correction.details) | row | {n: getattr(correction, n) for n in names}
        self._added_ids.setdefault(correction.first_track, []).append(event_id)
        return [event_id]

    def _find_event(self, correction: Correction) -> list[int]:
        """Return the id of the nearest similar event, or nothing. Its direction may differ only if that was renamed."""
        if (correction.event_id or 0) > ADDED_ID_OFFSET:
            return self.overlay.event_ids.get((correction.event_id or 0) - ADDED_ID_OFFSET, [])
        sql = f"SELECT abs(clock_s - :clock_s), id IS NOT :event_id, id, direction FROM {SIMILAR_EVENTS_SQL}"
        parameters = correction._asdict() | {"stream_id": self.stream_id}
        for bounds in ({"start_s": correction.clock_s, "end_s": correction.clock_s}, {}):  # Most times are unchanged.
            for *_, event_id, direction in sorted(self.db.execute(sql, parameters | bounds)):
                if direction == correction.direction or self._is_direction_renamed(correction):
                    return [event_id]
        return []

    def _find_object_events(self, correction: Correction) -> list[int]:
        start_s = -math.inf if correction.start_s is None else correction.start_s
        parameters = correction._asdict() | {"stream_id": self.stream_id, "start_s": start_s}
        source = f"{STREAM_EVENTS_SQL} AND clock_s >= :start_s AND {SAME_OBJECT_SQL}"
        if correction.end_s is None:  # The object was still in view.
            sql = f"SELECT clock_s FROM {source} AND type = 'left' AND clock_s >= :clock_s ORDER BY clock_s LIMIT 1"
            [parameters["end_s"]] = self.db.execute(sql, parameters).fetchone() or [math.inf]
        sql = f"SELECT abs(clock_s - :clock_s), type != :type, id FROM {source} AND clock_s <= :end_s"
        event_ids = [row[-1] for row in sorted(self.db.execute(sql, parameters))]
        added_ids = self._added_ids.get(correction.first_track, [])
        return sorted(event_ids + added_ids, key=lambda event_id: event_id != correction.event_id) if added_ids else event_ids

    def _is_direction_renamed(self, correction: Correction) -> bool:
        directions = self._list_directions(correction.zone)
        return bool(directions) and correction.direction not in directions

    def _list_directions(self, line: str) -> Sequence[str]:
        if line not in self._directions:
            self._directions[line] = list_line_directions(json.loads(self.rules_json), line)
        return self._directions[line]
