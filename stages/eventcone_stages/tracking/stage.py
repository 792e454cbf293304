"""The `event_cone_tracker` stage."""

import math
from dataclasses import replace
from typing import Any

from pydantic import Field

from eventcone_stages.contract import Run, Stage
from eventcone_stages.messages import Objects, TrackFrame, Tracks


class EventConeTracker(Stage):
    """Tracks objects in world coordinates, by selecting the trajectories that jointly best explain the observations."""

    lag_s: float = Field(default=1.0, ge=0, le=10)
    """How long a frame may be revised before it is committed; 0 is strictly online. At most 96 frames are pending."""
    history_s: float = Field(default=3.0, ge=1, le=12)
    """The time span over which trajectories are scored; at least the lag plus one second, and at most 128 frames."""
    memory_s: float = Field(default=15.0, ge=0, le=600)
    """How long an occluded object keeps its id, if it is parked or can be re-identified by appearance."""
    selection: bool = True
    """Keep competing hypotheses about the past. Without it, each frame's association is final."""
    exclusion: bool = True
    """Penalize trajectories whose footprints overlap."""
    ego_motion: bool = True
    """Use the camera's pose. Without it, objects are tracked in the image and have only a range."""
    appearance: bool = True
    """Use colours and descriptors, when images are available."""
    shape: bool = True
    """Fit each vehicle's shape over its track. Without it, a vehicle has the proportions of its subclass."""

    def open(self, run: Run) -> None:
        from eventcone_stages.tracking.tracker import Tracker, TrackerSettings

        self._tracker = Tracker(TrackerSettings(**self.model_dump(), first_id=run.first_track_id, classes=run.classes))

    def process(self, objects: Objects) -> Tracks:
        return _withhold_unsupported_speeds(self._tracker.update(objects))

    def finish(self) -> Tracks:
        return _withhold_unsupported_speeds(self._tracker.finish())

    def summary(self) -> dict[str, Any]:
        return {"lag_s": self.lag_s}


def _withhold_unsupported_speeds(tracks: Tracks) -> Tracks:
    """Return `tracks` with NaN for every speed in its committed frames if their frame rate is only assumed."""
    if not any(frame.stamp.rate_assumed for frame in tracks.committed):
        return tracks

    def withhold_speeds(frame: TrackFrame) -> TrackFrame:
        pose = replace(frame.pose, speed_mps=math.nan, speed_sigma_mps=math.nan, acceleration_mps2=None)
        columns = {name: getattr(frame, name) * math.nan for name in ("velocity_mps", "speed_mps", "speed_sigma_mps")}
        return replace(frame, pose=pose, **columns)

    return replace(tracks, committed=tuple(map(withhold_speeds, tracks.committed)))
