"""Decides from a sample of a recording's frames whether its camera is on a vehicle."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from eventcone_stages.calibration.camera_motion import DIFFERENT_VIEW, SAME_VIEW, match_views
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.media.probe import probe_clip
from eventcone_stages.messages import Frame
from eventcone_stages.sfm.road_flow import MIN_INTERVAL_S, ONE_SIDED_RATE, RoadFlow
from eventcone_stages.sfm.view import View
from eventcone_stages.sources.video.sampling import sample_bursts

VIEW_INTERVAL_S, MIN_SHARED_VIEW = 300.0, 0.3
"""A camera is fixed if single frames at this interval, with the first and the last, share this fraction of their view."""
BURST_INTERVAL_S, BURST_S = 15.0, 0.85
MIN_BURST_COUNT, MAX_SAMPLE_COUNT = 6, 24
"""So a drive is found between long stops if it lasts 15 s and a twentieth of the recording."""
MIN_TEXTURED_FRACTION = 0.3
"""In a darker view, what changes may be only the lights of passing traffic."""
MIN_FLOW_CONFIDENCE = 0.5
MAX_DRIFT_RATIO = 0.35
"""Raindrops are static within a burst, but match less than this fraction as well in the next. A fixed view lasts."""
FLOW_VOTES, DECISIVE_VOTES = 2, 3
"""A burst in which the road flows has two votes for a vehicle, and one in which only the whole view changes has one."""


def choose_preset(path: Path, camera: CameraFile, fps: float | None = None, stream: int | None = None) -> str:
    """Return "dashcam" if the camera of the recording at `path` travels, and "surveillance" if it at most rotates."""
    if camera.ground_points or camera.position_m:
        return "surveillance"
    clip = probe_clip(path, stream)
    view = View(CameraFile().to_camera(clip.size, "vehicle").lens)
    count = min(2 + int((clip.duration_s or 0) / VIEW_INTERVAL_S), MAX_SAMPLE_COUNT)
    images = (_get_image(frame, view) for (frame,) in sample_bursts(path, count, fps=fps, stream=stream))
    if clip.duration_s and all(match_views(*pair).fraction > MIN_SHARED_VIEW for pair in pairwise(images)):
        return "surveillance"
    step = math.ceil(MIN_INTERVAL_S * (fps or clip.fps))
    length = max(1 + round(BURST_S * (fps or clip.fps) / step), 2)
    count = min(max(int((clip.duration_s or 0) / BURST_INTERVAL_S), MIN_BURST_COUNT), MAX_SAMPLE_COUNT)
    bursts = sample_bursts(path, count, length, step, fps, stream)
    return "dashcam" if _has_travelled(bursts, view) else "surveillance"


def _has_travelled(bursts: Iterator[list[Frame]], view: View) -> bool:
    votes = static_count = drifting_count = 0
    previous = static_image = None
    previous_s, has_slow_flow = 0.0, False
    for burst in bursts:
        first, last = _get_image(burst[0], view), _get_image(burst[-1], view)
        within, textured_fraction = match_views(first, last)
        across, previous = within if previous is None else match_views(previous, first).fraction, first
        interval_s, previous_s = burst[0].stamp.time_s - previous_s, burst[0].stamp.time_s
        rate, confidence = _measure_flow(burst, view) if min(within, across) < SAME_VIEW else (0.0, 0.0)
        # Traffic flows past a fixed camera too, so only a fast approach outweighs a view that is partly static.
        if confidence > MIN_FLOW_CONFIDENCE and (rate > ONE_SIDED_RATE or max(within, across) < DIFFERENT_VIEW):
            votes += FLOW_VOTES
        elif max(within, across) < DIFFERENT_VIEW and textured_fraction > MIN_TEXTURED_FRACTION:
            votes += 1
        elif across < MAX_DRIFT_RATIO * within and interval_s < 2 * BURST_INTERVAL_S:
            drifting_count, has_slow_flow = drifting_count + 1, has_slow_flow or rate > 0
        elif within > DIFFERENT_VIEW:
            if votes and static_image is not None and match_views(static_image, first).fraction > SAME_VIEW:
                votes = 0  # The view has returned, so a passing vehicle had filled it.
            static_image, static_count = first, static_count + 1
        if votes >= DECISIVE_VOTES and static_image is None:
            return True
    return votes > min(static_count, 1) or (has_slow_flow and drifting_count > max(static_count, 2))


def _measure_flow(burst: list[Frame], view: View) -> tuple[float, float]:
    """Return the road's rate in heights per second, which is 0 if it is not evident, and the confidence in it."""
    flow, mask = RoadFlow(), np.ones(view.size[::-1], np.uint8)
    for frame in burst:
        flow.update(_get_image(frame, view), frame.stamp.time_s, mask, view.matrix)
    return (flow.filter.rate, flow.filter.confidence) if flow.filter.rate else (0.0, 0.0)


def _get_image(frame: Frame, view: View) -> np.ndarray:
    assert frame.picture is not None
    return np.ascontiguousarray(frame.picture.grey(view.size))
