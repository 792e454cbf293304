"""The speed limit rule."""

import math
from collections.abc import Iterator
from dataclasses import replace

from eventcone_stages.events.grading import CONFIDENCE_Z, KMH_PER_MPS, EventDebouncer, apply_ramp
from eventcone_stages.events.stitched_tracks import StitchedTrack
from eventcone_stages.messages.events import Event

MIN_DURATION_S = 0.3
"""With the debouncer's three samples, this excludes one outlier box."""


class SpeedLimitRule:
    """Proposes one event per track that exceeds `limit_kmh` in the speed area, at its peak. `grade_speeding` decides."""

    def __init__(self, limit_kmh: float, zone: str = "") -> None:
        self._limit_kmh, self._zone = limit_kmh, zone
        self.debouncer = EventDebouncer(MIN_DURATION_S, math.inf)

    def update(self, track: StitchedTrack, step_s: float) -> None:
        speed_ratio = track.last.state.speed_mps * KMH_PER_MPS / self._limit_kmh
        if speed_ratio > 1 and track.path.is_measuring:
            details = {"zone": self._zone, "severity": speed_ratio, "measurements": {"limit_kmh": self._limit_kmh}}
            self.debouncer.add_event(track, track.make_event("speeding", track.last, track.last.stamp, **details), step_s)

    def end_track(self, track: StitchedTrack) -> Iterator[Event]:
        return self.debouncer.end_episode(track)


def grade_speeding(event: Event) -> Event | None:
    """Return the proposed `event` with its severity if its speed is confidently over its limit. 1.5 times that is severe."""
    if event.speed_mps is None:
        return None
    speed_kmh, sigma_kmh = event.speed_mps * KMH_PER_MPS, event.measurements["speed_sigma_mps"] * KMH_PER_MPS
    speed_ratio = (speed_kmh - CONFIDENCE_Z * sigma_kmh) / event.measurements["limit_kmh"]
    measurements = {"speed_kmh": speed_kmh, "speed_sigma_kmh": sigma_kmh, **event.measurements}
    return replace(event, severity=apply_ramp(speed_ratio, 1, 1.7), measurements=measurements) if speed_ratio > 1 else None
