"""A first pass over the video, which estimates the parameters that the camera file omits."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.geometry.adjustment import get_sigmas
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import KEYS, CameraFile, Mount, has_ground_plane
from eventcone_stages.media.probe import probe_clip
from eventcone_stages.messages import TrackFrame
from eventcone_stages.sources.video.sampling import sample_bursts

if TYPE_CHECKING:
    from eventcone_stages.calibration.fixed_camera import FixedCamera

SurveyPass = Callable[..., Generator[TrackFrame]]
"""Runs the user's graph with a camera file and an optional `max_fps` or `start_s`, and yields each frame's tracks."""

FIXED_CAMERA_FPS = 4.0
"""Sufficient to track cars and people that pass a fixed camera."""
MAX_DURATION_S = {"fixed": 40.0, "vehicle": 8.0}
"""The maximum video duration of the survey, by mount. The run itself continues to refine the estimate."""
EXHAUSTIVE_FACTOR = 15
"""Multiplies `MAX_DURATION_S` for `eventcone calibrate`, and for a survey without images, which is cheap."""
MIN_OBSERVATION_S, TARGET_HEIGHT_SIGMA = 12.0, 0.11
"""A fixed camera's survey ends after this time at this relative height sigma, about the minimum that cars allow."""
MIN_TRACK_COUNT = 6
"""With fewer tracks, one unusual vehicle sets the scale, so the survey continues."""
WINDOW_S, MIN_WINDOW_S = 10.0, 3.0
"""After `MAX_DURATION_S` it continues in windows of this duration, which are spread over the recording."""
WINDOW_ID_OFFSET = 10**6
"""Keeps the track ids of different windows apart."""
MIN_TRAVEL_M, TARGET_SIGMAS = 8.0, (0.1, 0.07)
"""A vehicle's survey ends after this distance at these relative sigmas of the focal length and the height."""
MOTION_TIMEOUT_S = 2.0
"""A vehicle's survey also ends after this time if the vehicle has not moved."""
RETRY_FRACTIONS = (0.5, 0.8)
"""It then starts again at these fractions of the recording."""


def estimate_camera(
    path: Path | None,
    camera: CameraFile,
    mount: Mount,
    run_pass: SurveyPass,
    exhaustive: bool = False,
    classes: ClassRegistry = CLASSES,
) -> CameraFile:
    """Return `camera` with the parameters that `run_pass` could estimate. `path` is None if there are no images.

    An `exhaustive` survey does not stop when the estimate reaches the target sigmas.
    """
    if all(camera.get_origin(name) != "assumed" for name in KEYS if name != "roll") and not exhaustive:
        return camera
    limit_s = MAX_DURATION_S[mount] * (EXHAUSTIVE_FACTOR if exhaustive or path is None else 1)

    @contextmanager
    def open_pass(**options: float | None) -> Iterator[Iterator[TrackFrame]]:
        with closing(run_pass(camera, **options)) as frames:
            yield takewhile(lambda tracks: tracks.stamp.time_s < limit_s, frames)

    if mount == "fixed":
        with open_pass(max_fps=FIXED_CAMERA_FPS * (1 + exhaustive)) as frames:
            estimator, end_s = _survey_fixed(frames, exhaustive, classes)
        if estimator and path:
            _survey_recording(estimator, path, end_s, None if exhaustive else partial(run_pass, camera))
        elif estimator:
            estimator.refit_camera()
        estimate = estimator and estimator.camera
        return camera.with_camera(estimate) if estimate else camera
    with open_pass() as frames:
        estimate, has_moved = _survey_vehicle(frames, exhaustive)
    duration_s = 0.0 if has_moved or exhaustive or path is None else probe_clip(path).duration_s or 0.0
    for fraction in RETRY_FRACTIONS if duration_s > MAX_DURATION_S[mount] else ():
        with open_pass(start_s=fraction * duration_s) as frames:
            later_estimate, has_moved = _survey_vehicle(frames, exhaustive)
        if has_moved:
            estimate = later_estimate
            break
    return camera.with_camera(estimate) if estimate else camera


def _survey_fixed(frames: Iterator[TrackFrame], exhaustive: bool, classes: ClassRegistry) -> tuple[FixedCamera | None, float]:
    """Collect `frames` for a final fit, since the graph's own stage refits only periodically. Also return their end offset."""
    from eventcone_stages.calibration.fixed_camera import FixedCamera
    from eventcone_stages.calibration.turning_camera import transform_tracks

    estimator, end_s = None, 0.0
    for tracks in frames:
        if tracks.pose.cut:
            break  # Later frames have a different camera from the start of the run.
        estimator = estimator or FixedCamera(tracks.pose.camera, classes)
        estimator.add_tracks(transform_tracks(tracks, tracks.pose.reference_from_image))
        converged = _has_converged(tracks.pose.camera, (1.0, TARGET_HEIGHT_SIGMA)) and tracks.stamp.time_s > MIN_OBSERVATION_S
        end_s = tracks.stamp.offset_s
        if converged and estimator.track_count >= MIN_TRACK_COUNT and not exhaustive:
            break
    return estimator, end_s


def _survey_recording(estimator: FixedCamera, path: Path, end_s: float, run_pass: SurveyPass | None) -> None:
    """Fit `estimator` with the background of the whole recording at `path`, and if it needs them, with tracks after `end_s`."""
    offsets_s = _sample_background(estimator, path)
    estimator.refit_camera()
    for index, offset_s in enumerate(offsets_s):
        has_converged = _has_converged(estimator.camera, (1.0, TARGET_HEIGHT_SIGMA))
        if run_pass is None or (has_converged and estimator.track_count >= MIN_TRACK_COUNT):
            break
        start_s = max(offset_s - WINDOW_S, end_s)
        if offset_s - start_s < MIN_WINDOW_S:
            continue
        end_s = offset_s
        with closing(run_pass(max_fps=FIXED_CAMERA_FPS, start_s=start_s)) as frames:
            for tracks in frames:
                # A pass on recorded detections ignores `start_s`.
                if tracks.pose.cut or tracks.pose.turning or not start_s - 1 <= tracks.stamp.offset_s <= end_s:
                    break
                stamp = replace(tracks.stamp, time_s=tracks.stamp.time_s + start_s)
                estimator.add_tracks(replace(tracks, stamp=stamp, ids=tracks.ids + index * WINDOW_ID_OFFSET))
        estimator.refit_camera()


def _sample_background(estimator: FixedCamera, path: Path) -> list[float]:
    """Give `estimator` the sampled frames of `path` that show its first view, and return their offsets.

    No frame outlives the call, because one holds all of its decoder's buffers.
    """
    from eventcone_stages.calibration.background import FRAME_COUNT, is_same_view

    first, offsets_s = None, []
    for (frame,) in sample_bursts(path, FRAME_COUNT):
        if first is None or is_same_view(first, frame):
            first = first or frame
            estimator.background.add_frame(frame, force=True)
            offsets_s.append(frame.stamp.offset_s)
    return offsets_s


def _survey_vehicle(frames: Iterator[TrackFrame], exhaustive: bool) -> tuple[Camera | None, bool]:
    """Return the last estimate in `frames`, and whether the vehicle moved."""
    camera, travelled_m, last_s = None, 0.0, 0.0
    for tracks in frames:
        pose, time_s = tracks.pose, tracks.stamp.time_s
        camera, travelled_m, last_s = pose.camera, travelled_m + abs(pose.speed_mps) * (time_s - last_s), time_s
        is_stationary = time_s > MOTION_TIMEOUT_S and travelled_m < 1
        # A camera that seems to reverse may face the rear, which takes a longer distance to show.
        has_converged = travelled_m > MIN_TRAVEL_M and pose.speed_mps >= 0 and _has_converged(camera, TARGET_SIGMAS)
        if not exhaustive and (is_stationary or has_converged):
            break
    return camera, travelled_m >= 1


def _has_converged(camera: Camera, max_sigmas: tuple[float, float]) -> bool:
    return has_ground_plane(camera) and bool((get_sigmas(camera)[:2] <= max_sigmas).all())
