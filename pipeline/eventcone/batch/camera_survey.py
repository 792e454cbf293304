"""The worker's part of a shared calibration: surveys some clips of one camera, and returns the best estimate."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from math import hypot
from pathlib import Path

from eventcone.runs.configuration import load_config
from eventcone.runs.job import Job, find_stages_by_type
from eventcone.runs.planning import make_plan
from eventcone.runs.session import Session
from eventcone.runs.survey import estimate_camera
from eventcone_stages.errors import InputError
from eventcone_stages.geometry.camera_file import MOUNT_PRIORS, CameraFile
from eventcone_stages.media.probe import probe_clip
from eventcone_stages.messages import TrackFrame
from eventcone_stages.sources.video.reader import read_frames

SURVEY_DURATION_S, SURVEY_FPS = 30.0, 15.0
"""The part of each clip that is surveyed, and the maximum frame rate."""
MIN_GPS_SPEED_MPS = 3.0
MAX_GPS_PROBE_COUNT = 50
TARGET_SCALE_SIGMA = 0.08
"""Of `get_scale_sigma`. Near the minimum that the estimator allows, so further clips are not surveyed."""


def survey_camera(job: Job, max_clip_count: int, stop_file: Path) -> CameraFile | None:
    """Return the best estimate from up to `max_clip_count` of `job.inputs`, which are in order of preference.

    Clips with GPS come first. The result is None if no clip shows a moving camera, or once `stop_file` exists.
    """
    paths = sorted(job.inputs[:MAX_GPS_PROBE_COUNT], key=lambda path: not _has_gps_speed(path, job.time_zone))
    estimates = []
    for path in paths[:max_clip_count]:
        with suppress(InputError):  # The trip reports a clip that cannot be read.
            estimates += _survey_clip(replace(job, inputs=(path,), survey=False), stop_file)
        if stop_file.exists():
            return None
        if any(get_scale_sigma(estimate) <= TARGET_SCALE_SIGMA for estimate in estimates):
            break
    return min(estimates, key=get_scale_sigma, default=None)


def estimates_own_motion(job: Job) -> bool:
    """Whether the graph of `job` is one that calibrates a vehicle's camera, if the camera moves."""
    return bool(find_stages_by_type(load_config(job.config or "dashcam"), "structure_from_motion"))


def get_scale_sigma(camera: CameraFile) -> float:
    """Return the relative sigma of focal length x height, to which ranges and speeds are proportional."""
    prior = MOUNT_PRIORS["vehicle"]
    height_sigma_m = prior.height_sigma_m if camera.height_sigma_m is None else camera.height_sigma_m
    focal_sigma = prior.focal_sigma if camera.focal_sigma is None else camera.focal_sigma
    return hypot(focal_sigma, height_sigma_m / (camera.height_m or prior.height_m))


def _survey_clip(job: Job, stop_file: Path) -> list[CameraFile]:
    plan = make_plan(job)
    if plan.camera.mount != "vehicle":
        return []
    source_names = find_stages_by_type(load_config(plan.config), "video")

    def run_bounded_pass(camera: CameraFile, **options: float | None) -> Generator[TrackFrame]:
        options["max_fps"] = options.get("max_fps") or SURVEY_FPS
        settings = {f"{name}.{option}": value for name in source_names for option, value in options.items()}
        session = Session(replace(job, config=plan.config, camera=camera, settings={**settings, **job.settings}), None)
        with closing(session.iterate_frames()) as frames:
            for tracks in frames:
                if tracks.stamp.time_s > SURVEY_DURATION_S or stop_file.exists():
                    return
                yield tracks

    return [estimate_camera(job.inputs[0], plan.camera, "vehicle", run_bounded_pass, True, plan.graph.classes)]


def _has_gps_speed(path: Path, time_zone: str | None) -> bool:
    """Whether GPS shows the vehicle moving in the middle of the surveyed part of the clip at `path`."""
    with suppress(InputError):
        start_s = min(probe_clip(path).duration_s or 0.0, SURVEY_DURATION_S) / 2
        with closing(read_frames(path, start_s=start_s, time_zone=time_zone)) as frames:
            return any(frame.stamp.fix and frame.stamp.fix.speed_mps >= MIN_GPS_SPEED_MPS for frame in islice(frames, 1))
    return False
