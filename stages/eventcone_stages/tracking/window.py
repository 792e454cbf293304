"""The space-time volume: the observations of the last few seconds, with the camera of each frame."""

import numpy as np

from eventcone_stages.core.jit import compiled
from eventcone_stages.core.object_classes import DEFAULT_SIZE_M, ClassRegistry
from eventcone_stages.lifting.truncation import compute_iou
from eventcone_stages.messages import Objects
from eventcone_stages.tracking.motion_models import get_process_noise
from eventcone_stages.tracking.records import (
    FRAME_DTYPE,
    MAX_LABELS,
    MAX_SUBCLASSES,
    NONE,
    OBSERVATION_DTYPE,
    SLOTS,
    SUBCLASS_DTYPE,
    Record,
    ensure_capacity,
)

ROTATION_SIGMA_RAD = {"fixed": 0.0, "still": 0.001, "moving": 0.004, "lost": 0.05}
"""The drift of the camera's orientation from its estimated pose in one second."""
LOST_SIGMA_MPS = 3.0
"""The sigma of the camera's velocity while its pose is lost."""
GROUND_SLOPE = 0.04
"""The typical slope of a road or path relative to the world's horizontal plane."""
INITIAL_LOW, INITIAL_HIGH = 0.5, 0.6
"""The initial score range, which detections widen."""
INITIAL_JITTER = 0.03
"""A detector's assumed jitter before it has been measured."""
NARROW_FRACTION, NARROW_LOG_ODDS, MAX_SHAPE_PENALTY = 0.9, 10.0, 2.0
"""A vehicle's box below this fraction of the narrowest typical one loses log odds at this rate, up to this limit. Such a
box is usually a bush, a sign, a motorcycle or a part of a vehicle; a confidently detected tall van still starts a track."""
JITTER_SAMPLES = 300
"""The number of boxes over which the jitter is averaged."""


class Window:
    """The frames of ticks `oldest` to `now`, and the class labels observed so far."""

    def __init__(self, span_s: float, registry: ClassRegistry) -> None:
        self.registry = registry
        self.frames = np.zeros(SLOTS, FRAME_DTYPE)
        self.table = np.zeros((SLOTS, 16), OBSERVATION_DTYPE)
        self.oldest, self.now = 0, -1
        self.labels: dict[str, int] = {}
        self.messages: list[Objects] = []
        self._span_s = span_s
        self.scales = np.tile([INITIAL_LOW, INITIAL_HIGH, INITIAL_JITTER, INITIAL_JITTER, 0], (MAX_LABELS + 1, 1))
        """Per class group: the minimum and maximum score, the width and height jitter, and its sample count."""
        self.classes = np.zeros((MAX_LABELS, 5))
        """The `SizePrior` of each label."""
        self.subclasses = np.zeros(0, SUBCLASS_DTYPE)
        """The registry's subclasses, from the first object that has probabilities for them."""
        self._pass_count = self._lost_count = 0

    def get_message(self, tick: int) -> Objects:
        """Return the input message of `tick`, which must be in the window."""
        return self.messages[tick - self.oldest]

    def clear_frames(self) -> None:
        """Remove all frames."""
        self.oldest = self.now + 1
        self.messages.clear()

    def add(self, objects: Objects, world_from_cam: np.ndarray, motion: str, keep: int) -> None:
        """Append `objects` as the newest frame, and evict expired frames before tick `keep`."""
        time_s, camera, lens = objects.stamp.time_s, objects.ground.camera, objects.pose.camera.lens
        step_s = round(time_s - self.messages[-1].stamp.time_s, 5) if self.messages else 0.0
        self.now += 1
        self.messages.append(objects)
        while len(self.messages) > SLOTS or (self.oldest < keep and time_s - self.messages[0].stamp.time_s > self._span_s):
            self.oldest += 1
            del self.messages[0]
        self._pass_count += objects.looked
        self._lost_count += motion == "lost"
        ego_sigma_mps = LOST_SIGMA_MPS if motion == "lost" else min(objects.pose.speed_sigma_mps, LOST_SIGMA_MPS) / 2
        slope = GROUND_SLOPE + (np.radians(camera.pitch_sigma_deg) if motion == "fixed" else 0.0)
        self.frames[self.now % SLOTS] = (
            *(
                time_s,
                step_s,
                get_process_noise(step_s),
                objects.looked,
                self._pass_count,
                len(objects),
                world_from_cam[:3],
                0.0,
            ),
            *(
                (lens.fx, lens.fy, lens.cx, lens.cy),
                lens.image_size,
                motion == "fixed",
                ROTATION_SIGMA_RAD[motion] * step_s**0.5,
                ego_sigma_mps,
                slope,
            ),
            *(abs(objects.pose.speed_mps), self._lost_count),
        )
        update_projections(self.frames, self.now, self.now)
        if len(objects):
            self._store_objects(objects)

    def _store_objects(self, objects: Objects) -> None:
        self.table = ensure_capacity(self.table, len(objects))
        labels = objects.labels.tolist()
        base_labels = [self.registry.get_base_label(label) for label in labels]
        indices = [  # The label, its group for association, and the class that it votes for unless it is a rider.
            [self._register_label(n) for n in (label, base, base if label == self.registry.rider_label else label)]
            for label, base in zip(labels, base_labels, strict=True)
        ]
        rider_probs, subclass_probs = self._get_rider_probs(objects, labels), self._get_subclass_probs(objects)
        colours = _NO_COLOURS if objects.colours is None else objects.colours
        _fill_row(
            *(self.frames, self.table, self.now, self.scales, self.classes, np.array(indices), objects.boxes, objects.scores),
            *(objects.driving, objects.size_m, objects.size_spread, objects.offset_m, objects.offset_noise),
            *(objects.smallness, objects.heading_rad, objects.clipped_edges, objects.cut_edges, colours, rider_probs),
            subclass_probs,
        )

    def _register_label(self, label: str) -> int:
        if label not in self.labels:
            if len(self.labels) == MAX_LABELS:
                raise ValueError(f"the tracker follows at most {MAX_LABELS} classes")
            self.classes[len(self.labels)] = self.registry.get_prior(label)
            self.labels[label] = len(self.labels)
        return self.labels[label]

    def _get_subclass_probs(self, objects: Objects) -> np.ndarray:
        """Return the (N, K) probabilities of the rows of `subclasses`; K is 0 if `objects` has none."""
        if objects.subclass_probabilities is None:
            return np.zeros((len(objects), 0))
        table = self.registry.subclass_table
        if not len(self.subclasses):
            if len(table.names) > MAX_SUBCLASSES:
                raise ValueError(f"the classes have {len(table.names)} subclasses, but the limit is {MAX_SUBCLASSES}")
            indices = map(self._register_label, table.labels.tolist())
            self.subclasses = np.array(list(zip(indices, table.driving, table.priors, strict=True)), SUBCLASS_DTYPE)
        return table.align_probabilities(objects.subclass_probabilities, objects.subclass_names)

    def _get_rider_probs(self, objects: Objects, labels: list[str]) -> np.ndarray:
        """Return each object's rider probability. The rider label is registered at the first nonzero probability."""
        if (rider := self.registry.rider_label) is None:
            return np.zeros(len(labels))
        spec, probs = self.registry[rider], [label == rider for label in labels] if objects.riding is None else objects.riding
        rider_probs = np.array([label in (rider, spec.confused_with) for label in labels], float) * probs
        if len(self.labels) < MAX_LABELS and rider_probs.any():
            self._register_label(rider)
        return rider_probs


_NO_COLOURS = np.empty((0, 0), np.float32)
_NO_COLOURS.flags.writeable = False


@compiled
def update_projections(frames: np.ndarray, first: int, last: int) -> None:
    """Compute the projection matrices of ticks `first` to `last` from their poses and lenses."""
    for tick in range(first, last + 1):
        frame = frames[tick % SLOTS]
        pose, matrix = frame.world_from_cam, frame.projection
        for i in range(3):
            matrix[i, 3] = 0.0
            for k in range(3):
                matrix[i, k] = pose[k, 2] if i == 2 else frame.lens[i] * pose[k, i] + frame.lens[i + 2] * pose[k, 2]
                matrix[i, 3] -= matrix[i, k] * pose[k, 3]


@compiled
def _fill_row(
    frames: np.ndarray,
    table: np.ndarray,
    now: int,
    scales: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    driving: np.ndarray,
    sizes_m: np.ndarray,
    spreads: np.ndarray,
    offsets_m: np.ndarray,
    noise: np.ndarray,
    inverse_scale: np.ndarray,
    headings_rad: np.ndarray,
    truncated: np.ndarray,
    occluded: np.ndarray,
    colours: np.ndarray,
    rider_probs: np.ndarray,
    subclass_probs: np.ndarray,
) -> None:
    """Copy one frame's columns into its row of `table`, sorted by x. `labels` has each label and its base class.

    Detectors differ in their score ranges, so an observation's confidence is its score normalized between the minimum
    and the maximum score of its class group so far.
    """
    row, centres = table[now % SLOTS], np.empty(len(boxes))
    for n in range(len(boxes)):
        centres[n] = (max(boxes[n, 0], 0.0) + min(boxes[n, 2], frames[now % SLOTS].image_size[0])) / 2
        group = 0 if driving[n] else labels[n, 1] + 1
        scales[group, 0], scales[group, 1] = min(scales[group, 0], scores[n]), max(scales[group, 1], scores[n])
    for n in range(len(boxes)):
        rank = 0
        for m in range(len(boxes)):
            rank += centres[m] < centres[n] or (centres[m] == centres[n] and m < n)
        obs, group = row[rank], 0 if driving[n] else labels[n, 1] + 1
        obs.source_index, obs.label, obs.class_group, obs.centre_x, obs.score = (n, labels[n, 0], group, centres[n], scores[n])
        obs.confidence = (scores[n] - scales[group, 0]) / (scales[group, 1] - scales[group, 0])
        obs.heading_rad, obs.base_class, obs.rider_prob = headings_rad[n], labels[n, 2], rider_probs[n]
        obs.match_count, obs.best_llr, obs.pool_index, obs.identity_index = 0, -np.inf, NONE, NONE
        for k in range(4):
            obs.box[k], obs.truncated[k], obs.occluded[k] = boxes[n, k], truncated[n, k], occluded[n, k]
        for k in range(3):
            obs.size_m[k] = DEFAULT_SIZE_M[k] if np.isnan(spreads[n]) else sizes_m[n, k]
            obs.offset_m[k], obs.inverse_scale[k] = offsets_m[n, k], inverse_scale[n, k]
            if not subclass_probs.shape[1]:  # The size is then that of the class, which lifting may define differently.
                classes[labels[n, 0], k], classes[labels[n, 0], 3] = obs.size_m[k], spreads[n]
        for k in range(MAX_SUBCLASSES):
            obs.subclass_probs[k] = subclass_probs[n, k] if k < subclass_probs.shape[1] else 0.0
        for k in range(2):
            obs.jitter[k], obs.offset_noise[k] = scales[group, 2 + k], noise[n, k]
        total = 0.0
        for b in range(colours.shape[1]):
            obs.colours[b] = colours[n, b]
            total += colours[n, b]
        obs.has_colours = total > 0
        if driving[n] and not np.isnan(spreads[n]):
            odds_ratio = np.exp(-_compute_shape_penalty(obs, frames[now % SLOTS]))
            obs.confidence *= odds_ratio / (1 - obs.confidence * (1 - odds_ratio))
    _pair_overlaps(row, len(boxes))


@compiled
def _compute_shape_penalty(obs: Record, frame: Record) -> float:
    """Return the log odds against the vehicle `obs` from a box that is narrower than a vehicle seen end-on from `frame`."""
    if obs.occluded[0] or obs.occluded[2]:
        return 0.0
    drop_m, distance_m2 = 0.0, 0.0
    for k in range(3):
        drop_m, distance_m2 = drop_m + frame.world_from_cam[1, k] * obs.offset_m[k], distance_m2 + obs.offset_m[k] ** 2
    depression_rad = min(np.arcsin(abs(drop_m) / np.sqrt(distance_m2)) + max(frame.slope - GROUND_SLOPE, 0.0), np.pi / 2)
    height_m = obs.size_m[2] * np.cos(depression_rad) + obs.size_m[0] * np.sin(depression_rad)
    fraction = (obs.box[2] - obs.box[0]) / (obs.box[3] - obs.box[1]) * height_m / obs.size_m[1]
    return min(max(NARROW_FRACTION - fraction, 0.0) * NARROW_LOG_ODDS, MAX_SHAPE_PENALTY)


@compiled
def _pair_overlaps(row: np.ndarray, row_count: int) -> None:
    """Pair the observations of `row` whose footprints overlap."""
    for n in range(row_count):
        row[n].overlap_index, row[n].overlap = NONE, 0.1
    for n in range(row_count):
        for m in range(n + 1, row_count):
            if row[m].centre_x > row[n].box[2]:
                break
            fraction = _compute_overlap(row[n], row[m]) if row[n].class_group == row[m].class_group else 0.0
            if fraction > max(row[n].overlap, row[m].overlap):
                for index, other in ((n, m), (m, n)):
                    if row[index].overlap_index != NONE:
                        row[row[index].overlap_index].overlap_index, row[row[index].overlap_index].overlap = NONE, 0.1
                    row[index].overlap_index, row[index].overlap = other, fraction


@compiled
def _compute_overlap(first: Record, second: Record) -> float:
    """Return the footprint overlap of `first` and `second`, from 0 to 1, softened by their depth uncertainty."""
    iou = compute_iou(first.box, second.box)
    if iou < 0.3:
        return 0.0
    depth_m = (first.offset_m[2] + second.offset_m[2]) / 2
    length_m2 = (first.size_m[0] / 2) ** 2
    variance_m2 = (first.offset_noise[1] ** 2 + second.offset_noise[1] ** 2) * depth_m**2
    distance2 = (first.offset_m[2] - second.offset_m[2]) ** 2 / (length_m2 + variance_m2)
    lateral_m = (first.offset_m[0] / first.offset_m[2] - second.offset_m[0] / second.offset_m[2]) * depth_m
    distance2 += (lateral_m / (first.size_m[1] / 3)) ** 2
    return np.exp(-distance2 / 2) * (length_m2 / (length_m2 + variance_m2)) ** 0.25


@compiled
def update_jitter(pool: np.ndarray, count: int, table: np.ndarray, oldest: int, now: int, scales: np.ndarray) -> None:
    """Update the detector's jitter in `scales` from second differences of box sizes along the selected trajectories."""
    for h in range(count):
        track, scale = pool[h], scales[pool[h].class_group]
        if not track.selected or track.last != now:
            continue
        width = height = 0.0
        box_count = 0
        for tick in range(now, max(track.first, oldest) - 1, -1):
            if track.rows[tick % SLOTS] != NONE and box_count < 3:
                box, factor = table[tick % SLOTS, track.rows[tick % SLOTS]].box, -2 if box_count == 1 else 1
                width, height = width + factor * np.log(box[2] - box[0]), height + factor * np.log(box[3] - box[1])
                box_count += 1
        if box_count == 3:
            scale[4] = min(scale[4] + 1, JITTER_SAMPLES)
            for k, difference in ((2, width), (3, height)):
                sample = min(abs(difference) * np.sqrt(np.pi / 12), 3 * scale[k] + 0.002)
                scale[k] += (sample - scale[k]) / (scale[4] + 5)
