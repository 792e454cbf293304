"""Adds the time to collision and the camera's rotation to the committed frames of a tracker."""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.core.sample_rate import get_sample_index
from eventcone_stages.looming.approach import Appearance, Approach, ApproachFilter, Step
from eventcone_stages.looming.image_motion import ImageMotion, estimate_image_motion
from eventcone_stages.looming.patch_alignment import align_patch
from eventcone_stages.media.image import scale_to_pixel_count
from eventcone_stages.messages import Frame, TrackFrame

MAX_PIXELS = 480 * 270
"""The size of the analysed image: a car is about 20 pixels high at 25 m. The background is tracked at half its width."""
PYRAMID_LEVEL_COUNT = 4
MAX_STEP_S = 0.35
"""Over a longer interval an approaching object changes too much to be aligned."""
MAX_TRACK_COUNT = 6
"""Only the tracks with the tallest boxes are measured, which bounds the cost."""
MIN_HEIGHT_PX = 12
"""In the analysed image. The growth of a smaller object in one step is a fraction of a pixel."""
NEAR_DEPTH_M = 12.0
"""Within about three lengths, the two ends of a car grow at noticeably different rates."""
MAX_GROWTH_RATIO, BOX_TOLERANCE = 1.5, 0.01
"""How far the growths of a patch and of its box may differ: by this factor, plus this fraction of the size."""
BORDER_PX = 2.0
_NO_APPROACH = Approach(math.nan, math.nan, math.nan, math.nan)


class _Sample(NamedTuple):
    tracks: TrackFrame
    pyramid: list[np.ndarray]


class LoomingEstimator:
    """Call `add_image()` with every frame, and `measure_frame()` with every committed frame."""

    def __init__(self, classes: ClassRegistry) -> None:
        self._classes = classes
        self._images: dict[int, np.ndarray] = {}
        """By tick index: the sampled frames that are not yet committed."""
        self._sample_index: int | None = None
        self._previous: _Sample | None = None
        self._filters: dict[int, ApproachFilter] = {}
        self._approaches: dict[int, Approach | None] = {}
        self._rates_dps = (math.nan, math.nan)

    def add_image(self, frame: Frame) -> None:
        """Keep the image of `frame` until it is committed, if it is one of the ten a second that the rules sample."""
        sample_index = get_sample_index(frame.stamp.time_s)
        if frame.picture is not None and not frame.stamp.rate_assumed and sample_index != self._sample_index:
            self._sample_index = sample_index
            self._images[frame.stamp.index] = frame.picture.grey(scale_to_pixel_count(frame.size, MAX_PIXELS)).copy()

    def measure_frame(self, tracks: TrackFrame) -> TrackFrame:
        """Return `tracks` with the looming fields. Between samples they are extrapolated."""
        if (image := self._images.pop(tracks.stamp.index, None)) is not None:
            pyramid = [image]
            while len(pyramid) < PYRAMID_LEVEL_COUNT:
                pyramid.append(cv2.pyrDown(pyramid[-1]))
            previous, self._previous = self._previous, _Sample(tracks, pyramid)
            self._approaches, self._rates_dps = {}, (math.nan, math.nan)
            if previous:
                self._compare_samples(previous, self._previous)
        rows = [self._approaches.get(track_id) or _NO_APPROACH for track_id in tracks.ids.tolist()]
        contact_s, ttc_sigma_s, closing_mps, clearance_m = np.array(rows).reshape(-1, 4).T
        return replace(
            tracks,
            ttc_s=(contact_s - tracks.stamp.time_s).clip(0),
            ttc_sigma_s=ttc_sigma_s,
            closing_mps=closing_mps,
            clearance_m=clearance_m,
            yaw_rate_dps=self._rates_dps[0],
            pitch_rate_dps=self._rates_dps[1],
        )

    def _compare_samples(self, previous: _Sample, current: _Sample) -> None:
        tracks, stamp, earlier = current.tracks, current.tracks.stamp, previous.tracks
        step_s = stamp.time_s - earlier.stamp.time_s
        if step_s > MAX_STEP_S or stamp.segment != earlier.stamp.segment or min(current.pyramid[-1].shape) < 2:
            return
        motion = estimate_image_motion(previous.pyramid[1], current.pyramid[1], step_s, earlier.boxes, tracks.pose.camera)
        if motion:
            self._rates_dps = (math.degrees(motion.yaw_rad) / step_s, math.degrees(motion.pitch_rad) / step_s)
        self._filters = {key: each for key, each in self._filters.items() if not each.is_expired(stamp.time_s)}
        earlier_boxes = dict(zip(earlier.ids.tolist(), earlier.boxes, strict=True))
        for row in np.argsort(tracks.boxes[:, 1] - tracks.boxes[:, 3])[:MAX_TRACK_COUNT]:
            track_id, label = int(tracks.ids[row]), str(tracks.labels[row])
            if track_id in earlier_boxes and label in self._classes:
                boxes = np.array([earlier_boxes[track_id], tracks.boxes[row]])
                if result := self._measure_track(previous, current, boxes, int(row), motion or ImageMotion(0.0, 0.0)):
                    self._approaches[track_id] = self._filters.setdefault(track_id, ApproachFilter()).update(*result)

    def _measure_track(
        self, previous: _Sample, current: _Sample, boxes: np.ndarray, row: int, motion: ImageMotion
    ) -> tuple[Step, Appearance] | None:
        """Measure the track in `row` of `current` from its (2, 4) `boxes` in `previous` and `current`.

        A pedestrian's patch deforms, and any patch may fail to align. The boxes are then used, unless they are truncated.
        """
        tracks = current.tracks
        camera, time_s, object_class = tracks.pose.camera, tracks.stamp.time_s, self._classes[tracks.labels[row]]
        lens, centres, sides = camera.lens, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        pixel_size, is_rigid = lens.image_size[0] / current.pyramid[0].shape[1], object_class.motion == "driving"
        if not (sides > (1, MIN_HEIGHT_PX * pixel_size)).all():
            return None
        size_m = object_class.size_m if tracks.size_priors is None else tracks.size_priors[row, :3].tolist()
        (length_m, width_m, height_m), ratios = size_m, sides[1] / sides[0]
        depth_m = lens.fy * height_m / sides[1, 1]
        if is_rigid and (patch := align_patch(previous.pyramid, current.pyramid, *(boxes / pixel_size))):
            scale, centres[1, 0] = _reconcile_scales(patch.scale, ratios, depth_m), centres[0, 0] + patch.shift_x * pixel_size
        elif min(boxes[:, :2].min(), (lens.image_size - boxes[:, 2:]).min()) > BORDER_PX:
            scale = ratios.min() if is_rigid else ratios[1]
        else:
            return None
        start_x, end_x = lens.unproject(centres)[:, 0].tolist()
        # Yaw also magnifies an object that it moves towards the side of the image.
        scale /= motion.zoom * (1 - motion.yaw_rad * (start_x + end_x) / 2)
        drift = end_x / motion.zoom - start_x + motion.yaw_rad * (1 + start_x * end_x)
        bearing = end_x + math.tan(math.radians(camera.yaw_deg))
        step = Step(time_s, time_s - previous.tracks.stamp.time_s, scale, drift, motion.yaw_rad)
        return step, Appearance(depth_m, bearing, sides[1, 1] / pixel_size, sides[1, 0] / lens.fx, length_m, width_m)


def _reconcile_scales(patch_scale: float, box_ratios: np.ndarray, depth_m: float) -> float:
    """Return a vehicle's change of scale, from `patch_scale` and the `box_ratios` of its width and height.

    The few pixels of a distant patch can misalign, so its box must grow too. A near patch includes the vehicle's side,
    which grows more slowly than the nearest end that the box shows; but glare can inflate a box, so the patch must grow too.
    """
    if depth_m > NEAR_DEPTH_M:
        return min(patch_scale, 1 + MAX_GROWTH_RATIO * max(box_ratios.max() - 1, 0) + BOX_TOLERANCE)
    return max(patch_scale, min(box_ratios[1], 1 + MAX_GROWTH_RATIO * (patch_scale - 1)))
