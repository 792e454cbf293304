"""Event messages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from eventcone_stages.messages.base import Message
from eventcone_stages.messages.frame import Stamp

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Event:
    """One event. It is never revised."""

    type: str
    stamp: Stamp
    """The event's time; for an event with a duration, its peak. The rules may have detected it later."""
    track: int | None = None
    """The id that the object has in `tracks.jsonl` on the frame of `stamp`."""
    other_track: int | None = None
    label: str = ""
    zone: str = ""
    """The name of the line or zone."""
    direction: str = ""
    duration_s: float | None = None
    severity: float | None = None
    """From 0 to 1, computed from the conservative end of the confidence interval. None for a routine event."""
    speed_mps: float | None = None
    position_m: tuple[float, float] | None = None
    """World x and z."""
    measurements: Mapping[str, float] = field(default_factory=dict)
    """Finite numbers, with units in their names."""
    shown_s: float | None = None
    """The `time_s` of the frame for the snapshot, if it differs from that of `stamp`."""
    boxes: tuple[Box, ...] = ()
    """The pixel boxes of the involved objects in that frame."""
    subclass: str = ""
    """The subclass of `track`; empty when undecided."""
    location_deg: tuple[float, float] | None = None
    """For a georeferenced fixed camera: the latitude and longitude of `position_m`, or without it, of the camera."""


@dataclass(frozen=True)
class Watch:
    """The coverage of the rules on one frame, which distinguishes "no event" from "not observed"."""

    stamp: Stamp
    zones: tuple[str, ...]
    """The active lines and zones; "" denotes the whole field of view."""


@dataclass(frozen=True)
class Rulebook:
    """The rule configuration that produced the events, for the log."""

    kind: Literal["driving", "site"]
    options: Mapping[str, Any]
    """JSON-serialisable values."""


@dataclass(frozen=True, eq=False)
class Events(Message):
    """The events that became final on one tick. They come from committed frames only."""

    events: tuple[Event, ...] = ()
    watches: tuple[Watch, ...] = ()
    pending_s: tuple[float, ...] = ()
    """The `time_s` of candidate events, whose frames should stay buffered."""
    rulebook: Rulebook | None = None

    @classmethod
    def merge(cls, messages: Sequence[Events]) -> Events:
        """Combine the `messages` of several stages on one tick, which lets them all feed one port."""
        zones_by_stamp: dict[Stamp, dict[str, None]] = {}
        for watch in (watch for message in messages for watch in message.watches):
            zones_by_stamp.setdefault(watch.stamp, {}).update(dict.fromkeys(watch.zones))
        return cls(
            tuple(event for message in messages for event in message.events),
            tuple(Watch(stamp, tuple(zones)) for stamp, zones in zones_by_stamp.items()),
            tuple(time_s for message in messages for time_s in message.pending_s),
            next((message.rulebook for message in messages if message.rulebook), None),
        )
