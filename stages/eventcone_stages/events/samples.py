"""Samples of the committed tracks: the input of the event rules, and the track data in the event log.

Both use the same quantized values at 10 Hz, so replaying the rules on a log reproduces the events of the run exactly.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.core.sample_rate import get_sample_index
from eventcone_stages.events.camera_view import CameraView
from eventcone_stages.geometry.homography import transform_boxes
from eventcone_stages.geometry.speed_area import compute_max_speed_range_m
from eventcone_stages.messages import Stamp, TrackFrame
from eventcone_stages.messages.events import Box

MAX_GAP_S = 2.5
"""A longer interval between two frames is a discontinuity, and counts as unobserved time."""
BORDER_PX = 2.0

_PIXEL_STEP, _METRE_STEP = 1 / 2, 1 / 64
_STATE_STEPS = np.array([_PIXEL_STEP] * 4 + [1 / 32] + [_METRE_STEP] * 8 + [1 / 64] + [1 / 16] * 2 + [1, 1] + [1 / 64] * 4)
"""Quantization steps of a `TrackState`. Powers of two are exact in binary, and leave zero bytes that compress well."""
_EGO_STEPS = np.array([_METRE_STEP / 4] * 2 + [1 / 4096] + [_METRE_STEP] * 3 + [1 / 8] * 2 + [_METRE_STEP])


class TrackState(NamedTuple):
    """One track in one sample, as in `TrackFrame`: pixels and world metres, NaN when unknown, flags as 0 or 1."""

    id: int
    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    score: float
    x_m: float
    z_m: float
    vx_mps: float
    vz_mps: float
    speed_mps: float
    speed_sigma_mps: float
    range_m: float
    range_sigma_m: float
    heading_rad: float
    length_m: float
    width_m: float
    parked: float
    observed: float
    ttc_s: float = math.nan
    ttc_sigma_s: float = math.nan
    closing_mps: float = math.nan
    clearance_m: float = math.nan
    subclass: str = ""
    classes: ClassRegistry = CLASSES
    """Gives `label` its meaning. It is not stored with the other fields."""

    @property
    def box(self) -> Box:
        return self[2:6]

    @property
    def position(self) -> complex:
        """The ground position as the complex number z + ix, whose phase is a heading."""
        return complex(self.z_m, self.x_m)

    @property
    def velocity(self) -> complex:
        """The ground velocity, in the same form as `position`."""
        return complex(self.vz_mps, self.vx_mps)

    @property
    def looming_range_m(self) -> float:
        """The range by the object's size in the image; NaN unless it is on a collision course."""
        return self.closing_mps * self.ttc_s

    @property
    def is_vehicle(self) -> bool:
        return self.classes.is_vehicle(self.label, self.length_m)


class EgoState(NamedTuple):
    """The camera's position and motion on the ground plane."""

    x_m: float
    z_m: float
    heading_rad: float
    """The direction of travel, from world z towards world x."""
    speed_mps: float
    speed_sigma_mps: float
    acceleration_mps2: float
    """NaN if the poses do not provide it."""
    motion: str
    yaw_rate_dps: float = math.nan
    """From the image, as in `TrackFrame`."""
    pitch_rate_dps: float = math.nan
    max_speed_range_m: float = math.nan
    """The ground range at which the speed area of a fixed camera ends."""

    @classmethod
    def from_numbers(cls, numbers: Sequence[float], motion: str) -> EgoState:
        """Return the state with the other fields in `numbers`. Logs of version 0.2 and earlier end at `motion`."""
        values: list[Any] = [*numbers[:6], motion, *numbers[6:]]
        return cls(*values)

    @property
    def position(self) -> complex:
        """The ground position as z + ix, like `TrackState.position`."""
        return complex(self.z_m, self.x_m)


@dataclass(frozen=True)
class TrackSample:
    """The states of all tracks at one timestamp."""

    stamp: Stamp
    image_size: tuple[int, int]
    ego: EgoState
    metric: bool
    """Whether the ground plane is known, so that metric values are available."""
    cut: bool
    """Whether a video cut or a camera displacement that was not followed occurred since the previous sample."""
    states: tuple[TrackState, ...]
    """Sorted by id."""
    ended: tuple[int, ...]
    """The track ids that ended since the previous sample."""
    view: CameraView | None = None
    """The view of a fixed camera that has left its first one."""
    origin_deg: tuple[float, float] | None = None
    """As in `Pose`."""
    stabilized: bool = False
    """Whether the boxes are in the pixels of the camera's first view. It is not stored."""
    may_have_near_miss: bool = True
    """False where a replay knows that no near miss depends on this sample. It is not stored."""


def quantize_field(state_class: type[TrackState | EgoState], name: str, values: np.ndarray | float) -> np.ndarray:
    """Round `values` of the numeric field `name` of `state_class` as `TrackSampler` does."""
    names = [each for each in state_class._fields if each not in ("id", "label", "motion")]
    step = (_STATE_STEPS if state_class is TrackState else _EGO_STEPS)[names.index(name)]
    return np.rint(values / step) * step


def is_truncated(state: TrackState, sample: TrackSample) -> bool:
    """Return whether the box of `state` is within `BORDER_PX` of the image border of `sample`."""
    x1, y1, x2, y2 = state.box
    if sample.view and sample.stabilized:
        x1, y1, x2, y2 = transform_boxes(sample.view.image_from_reference, np.array([state.box]))[0].tolist()
    return min(x1, y1, sample.image_size[0] - x2, sample.image_size[1] - y2) <= BORDER_PX


def is_continuous(earlier: Stamp, later: Stamp) -> bool:
    """Return whether `earlier` and `later` are in the same segment and at most `MAX_GAP_S` apart."""
    return later.segment == earlier.segment and later.time_s - earlier.time_s <= MAX_GAP_S


class TrackSampler:
    """Decimates the committed frames of a run to track samples."""

    def __init__(self) -> None:
        self._sample_index: int | None = None
        self._cut = False
        self._ended: tuple[int, ...] = ()

    def update(self, frames: Iterable[TrackFrame]) -> Iterator[TrackSample]:
        for frame in frames:
            self._cut |= bool(frame.pose.cut)
            self._ended += tuple(map(int, frame.ended))
            if get_sample_index(frame.stamp.time_s) != self._sample_index:
                size, metric = frame.pose.camera.lens.image_size, bool(frame.ground.known)
                states, site = _make_states(frame), (CameraView.from_pose(frame.pose), frame.pose.origin_deg)
                sample = TrackSample(frame.stamp, size, _make_ego(frame), metric, self._cut, states, self._ended, *site)
                self._sample_index, self._cut, self._ended = get_sample_index(frame.stamp.time_s), False, ()
                yield sample


def _make_ego(frame: TrackFrame) -> EgoState:
    pose, yaw = frame.pose, math.radians(frame.pose.camera.yaw_deg)
    forward = pose.world_from_cam[:3, :3] @ (np.array([-math.sin(yaw), 0, math.cos(yaw)]) @ pose.camera.level_from_cam)
    x, z = pose.world_from_cam[0, 3], pose.world_from_cam[2, 3]
    motion = (pose.speed_mps, pose.speed_sigma_mps, pose.acceleration_mps2, frame.yaw_rate_dps, frame.pitch_rate_dps)
    values = np.array([x, z, math.atan2(forward[0], forward[2]), *motion, compute_max_speed_range_m(pose.camera)], float)
    return EgoState.from_numbers((np.rint(values / _EGO_STEPS) * _EGO_STEPS).tolist(), pose.motion)


def _make_states(frame: TrackFrame) -> tuple[TrackState, ...]:
    if not len(frame.ids):
        return ()
    geometry = (frame.boxes, frame.scores, frame.position_m[:, ::2], frame.velocity_mps[:, ::2])
    estimates = (frame.speed_mps, frame.speed_sigma_mps, frame.range_m, frame.range_sigma_m, frame.heading_rad)
    looming = (frame.ttc_s, frame.ttc_sigma_s, frame.closing_mps, frame.clearance_m)
    approach = [np.full(len(frame.ids), np.nan) if column is None else column for column in looming]
    values = np.column_stack((*geometry, *estimates, frame.size_m[:, :2], frame.parked, frame.observed, *approach))
    values[np.isinf(values)] = np.nan
    rows = (np.rint(values / _STATE_STEPS) * _STATE_STEPS).tolist()
    labelled_rows = zip(frame.ids.tolist(), frame.labels.tolist(), rows, frame.list_subclasses(), strict=True)
    states = (TrackState._make((track_id, label, *row, subclass, CLASSES)) for track_id, label, row, subclass in labelled_rows)
    return tuple(sorted(states))
