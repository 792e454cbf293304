"""A reviewer's corrections: making, undoing and declaring them. Every `Log` of the run and of its replays applies them."""

import json
import time
from collections import Counter
from typing import Any

from eventcone_stages.errors import UsageError
from eventcone_stages.log import correction_store
from eventcone_stages.log.correction_matching import (
    ADDED_ID_OFFSET,
    SAME_OBJECT_SQL,
    SIMILAR_EVENTS_SQL,
    STREAM_EVENTS_SQL,
    Overlay,
    match_corrections,
)
from eventcone_stages.log.correction_store import Action, Correction
from eventcone_stages.log.export import format_elapsed
from eventcone_stages.log.query import UNDECIDED
from eventcone_stages.log.reader import DRIVING_TYPES, SITE_TYPES, Log, Query, Row

LIST_COLUMNS = ("id", "action", "created_s", "stream", "time_s", "text", "event_id", "applied")
MAX_TRACKED_SHIFT_S, MAX_SHIFT_S = 30.0, 3.0
"""How far a replay may shift an event that still matches. The first is for a tracked object at a fixed camera, which may
wait between the old and the new position of a line.
"""
MIN_CROSSING_GAP_S = 1.0
"""One object cannot cross a line twice in one direction within this time."""


def reject_event(log: Log, event_id: int) -> int:
    """Leave the event `event_id` out of every result, and return the correction's id. Raises `UsageError`."""
    return _decide_event(log, event_id, "reject")


def confirm_event(log: Log, event_id: int) -> int:
    """Mark the event `event_id` as verified, even if it was rejected; return the correction's id. Raises `UsageError`."""
    return _decide_event(log, event_id, "confirm")


def change_class(log: Log, event_id: int, name: str) -> int:
    """Give the object of the event `event_id` the class or subclass `name`, in all its events.

    Return the correction's id. Raises `UsageError`.
    """
    event, stream, overlay = _get_event(log, event_id)
    if not event["class"] and event["track"] is None:
        raise UsageError(f"event {event_id} ({event['type']}) has no road user, so it has no class to change")
    label, subclass = _parse_class(stream, name)
    previous = overlay.class_changes.get(event_id)
    if previous and (previous.action, previous.label, previous.subclass) == ("reclassify", label, subclass):
        return previous.id
    correction = _make_correction(log, "reclassify", stream, event | {"class": label, "subclass": subclass})
    if correction.track is not None:
        has_left = "sum(type = 'left') >= max(sum(type = 'appeared'), 1)"
        sql = f"""SELECT iif(max(type = 'appeared'), min(clock_s), NULL), iif({has_left}, max(clock_s), NULL)
                  FROM {STREAM_EVENTS_SQL} AND {SAME_OBJECT_SQL}"""
        start_s, end_s = log.db.execute(sql, correction._asdict() | {"stream_id": stream["id"]}).fetchone()
        correction = correction._replace(start_s=start_s, end_s=end_s)
    return _store_correction(log, correction)


def add_crossing(log: Log, stream: str, time_s: float, line: str, direction: str, name: str, track: int | None = None) -> int:
    """Add a missed crossing of `line` in `direction`, at `time_s` from the start of `stream`, of the class or subclass `name`.

    With the object's `track` id, a replay that finds this crossing does not count it twice. Return the correction's id.
    Raises `UsageError`.
    """
    from eventcone_stages.log.added_crossings import make_crossing_row

    stream_row = _get_stream(log, stream)
    label, subclass = _parse_class(stream_row, name)
    event, details = make_crossing_row(log, stream_row, time_s, line, direction, track)
    bounds: dict[str, Any] = {
        "since_s": event["clock_s"] - MIN_CROSSING_GAP_S,
        "until_s": event["clock_s"] + MIN_CROSSING_GAP_S,
    }
    for other in log.events(Query(["crossed"], streams=[stream], zones=[line], directions=[direction], **bounds)):
        if track is not None and other["track"] == track:
            raise UsageError(f"track {track} is already counted at {line} at {format_elapsed(other['time_s'])}")
    correction = _make_correction(log, "add", stream_row, event | details | {"class": label, "subclass": subclass})
    return _store_correction(log, correction._replace(details=json.dumps(details)))


def undo_correction(log: Log, correction_id: int) -> None:
    """Delete the correction `correction_id`. Raises `UsageError` if there is none."""
    if not any(correction.id == correction_id for correction in _read_corrections(log)):
        raise UsageError(f"there is no correction {correction_id}")
    correction_store.delete_correction(log.tables.store_path, correction_id)
    log.tables.invalidate_corrections()


def list_corrections(log: Log) -> list[Row]:
    """Return the corrections of `log`, oldest first. If one matches nothing there, `applied` is False and `event_id` None."""
    overlay, rows = log.tables.overlay, []
    for correction in overlay.corrections:
        event_id = overlay.event_ids.get(correction.id, [None])[0]
        row = {name: getattr(correction, name) for name in LIST_COLUMNS[:5]}
        rows.append(row | {"text": _format_correction(correction), "event_id": event_id, "applied": event_id is not None})
    return rows


def describe_corrections(log: Log) -> str:
    """Return one sentence that declares the corrections in effect in the whole of `log`; empty if it has none."""
    overlay = log.tables.overlay
    reviews = Counter(map(overlay.get_review, overlay.decisions.keys() | overlay.added_rows.keys()))
    counts = {
        "event{} rejected": reviews["rejected"],
        "event{} confirmed": reviews["confirmed"],
        "road user{} reclassified": len({c.id for c in overlay.class_changes.values() if c.action == "reclassify"}),
        "crossing{} added": reviews["added"],
        "correction{} not applied, for lack of a matching event or line": len(overlay.corrections) - len(overlay.event_ids),
    }
    parts = [f"{count:,} {text.format('s' * (count > 1))}" for text, count in counts.items() if count]
    return f"Manual corrections to this log: {', '.join(parts)}." if parts else ""


def list_track_classes(log: Log) -> list[Row]:
    """Return the `stream`, `camera`, track `id`, `class` and `subclass` of each track of a reclassified object."""
    changes = {key: change for key, change in log.tables.overlay.class_changes.items() if change.action == "reclassify"}
    rows = {}
    for event in log.events(Query(ids=list(changes)), include_rejected=True):
        change = changes[event["id"]]
        for track in {event["track"], change.first_track} - {None}:
            row = {"stream": event["stream"], "camera": event["camera"], "id": track}
            rows[event["stream"], track] = row | {"class": change.label, "subclass": change.subclass}
    return list(rows.values())


def _decide_event(log: Log, event_id: int, action: Action) -> int:
    event, stream, overlay = _get_event(log, event_id)
    if (previous := overlay.decisions.get(event_id)) and previous.action == action:
        return previous.id
    return _store_correction(log, _make_correction(log, action, stream, event))


def _read_corrections(log: Log) -> list[Correction]:
    return correction_store.read_corrections(log.tables.store_path)


def _get_event(log: Log, event_id: int) -> tuple[Row, Row, Overlay]:
    """Return the event `event_id` with its current class, its stream, and the effect of its object's corrections."""
    corrections = _read_corrections(log)
    additions = match_corrections(log.db, [c for c in corrections if ADDED_ID_OFFSET + c.id == event_id]).added_rows
    where, parameters = Query(ids=[event_id]).to_sql_condition()
    stored = log.query_rows(f"SELECT * FROM {log.tables.select_stored()} WHERE {where}", parameters)
    if (event := next(stored, additions.get(event_id))) is None:
        raise UsageError(f"there is no event {event_id}")
    [name] = log.db.execute("SELECT name FROM streams WHERE id = ?", [event["stream"]]).fetchone()
    tracks = {event["track"], _get_first_track(event)}
    overlay = match_corrections(log.db, [c for c in corrections if c.stream == name and tracks & {c.track, c.first_track}])
    if change := overlay.class_changes.get(event_id):
        event |= {"class": change.label, "subclass": change.subclass}
    return event, _get_stream(log, name), overlay


def _get_first_track(event: Row) -> int | None:
    return json.loads(event["measurements"]).get("first_track", event["track"])


def _get_stream(log: Log, name: str) -> Row:
    if (row := next(log.query_rows("SELECT * FROM streams WHERE name = ?", [name]), None)) is None:
        raise UsageError(f'stream: the log has no recording named "{name}"')
    return row | {"rules": json.loads(row["rules"])}


def _parse_class(stream: Row, name: str) -> tuple[str, str]:
    """Return the class and subclass that `name` denotes in `stream`. A name of both denotes the class, as in a filter."""
    from eventcone_stages.core.object_classes import CLASSES, ObjectClass
    from eventcone_stages.events.stage import DECLARED_CLASSES_KEY
    from eventcone_stages.parsing.errors import format_unknown_name

    declared = stream["rules"].get(DECLARED_CLASSES_KEY, {})
    classes = CLASSES.add_classes({label: ObjectClass(**options) for label, options in declared.items()})
    pairs = {subclass: (label, subclass) for subclass, label in classes.subclass_labels.items()}
    pairs |= {f"{label}/{subclass}": (label, subclass) for label, subclass in pairs.values()}
    for label in (*stream["rules"].get("own_classes", ()), *classes, *declared):
        pairs[label.lower()] = pairs[f"{label.lower()}/{UNDECIDED}"] = label, classes.get_implied_subclass(label)
    if (pair := pairs.get(name.strip().lower())) is None:
        raise UsageError(format_unknown_name("class", name, [option for option in pairs if "/" not in option]))
    return pair


def _make_correction(log: Log, action: Action, stream: Row, event: Row) -> Correction:
    """Describe `event`. Its interval ends halfway to the object's similar events, which are therefore never taken for it."""
    names = ("type", "zone", "direction", "time_s", "clock_s", "track", "other_track", "subclass")
    fields: Row = {name: event.get(name) for name in names} | {"event_id": event.get("id"), "label": event["class"]}
    fields["first_track"] = _get_first_track(event)
    clock_s = event["clock_s"]
    shift_s = MAX_TRACKED_SHIFT_S if event["track"] is not None and event["type"] in SITE_TYPES else MAX_SHIFT_S
    if event["type"] in DRIVING_TYPES:  # It is dated to its most severe moment, which may move within it.
        shift_s += event["duration_s"] or 0
    parameters = fields | {"stream_id": stream["id"], "start_s": clock_s - 2 * shift_s, "end_s": clock_s + 2 * shift_s}
    sql = f"SELECT (clock_s + :clock_s) / 2 FROM {SIMILAR_EVENTS_SQL} AND direction = :direction"
    midpoints_s = [midpoint_s for (midpoint_s,) in log.db.execute(sql, parameters)]
    fields["start_s"] = max([clock_s - shift_s, *(midpoint_s for midpoint_s in midpoints_s if midpoint_s < clock_s)])
    fields["end_s"] = min([clock_s + shift_s, *(midpoint_s for midpoint_s in midpoints_s if midpoint_s > clock_s)])
    return Correction(0, action, round(time.time(), 3), stream["name"], **fields)


def _store_correction(log: Log, correction: Correction) -> int:
    log.tables.invalidate_corrections()
    return correction_store.insert_correction(log.tables.store_path, correction)


def _format_correction(correction: Correction) -> str:
    class_name, time_text = correction.subclass or correction.label, format_elapsed(correction.time_s)
    subject = "" if correction.track is None else f"track {correction.track}"
    details = ", ".join(filter(None, [correction.zone, correction.direction, class_name, subject]))
    event = f"{correction.type.replace('_', ' ')} at {time_text}{f' ({details})' * bool(details)}"
    return {
        "reject": f"Rejected the event {event}.",
        "confirm": f"Confirmed the event {event}.",
        "reclassify": f"Changed the class of {subject or 'the road user'} at {time_text} to {class_name}.",
        "add": f"Added a crossing at {time_text} ({details}).",
    }[correction.action]
