"""Shares the focal length and height that one trip reveals with the other trips of the same camera.

The estimate depends only on the card's clips and on the trips that earlier runs finished, never on the order in which
workers finish. Each trip's record stores it, so a resumed run continues with the same one.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import sqrt
from pathlib import Path
from typing import Any

from eventcone.batch.camera_survey import (
    SURVEY_DURATION_S,
    TARGET_SCALE_SIGMA,
    estimates_own_motion,
    get_scale_sigma,
    survey_camera,
)
from eventcone.batch.record import SharedCameraRecord, TripRecord
from eventcone.batch.trips import Trip, sum_duration_s
from eventcone.runs.job import Job
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import MOUNT_PRIORS, CameraFile, Quantity, read_camera_file

SURVEY_FRACTION, SURVEY_CLIP_COUNT_RANGE = 0.05, (3, 12)
"""The fraction of a camera's new video that is surveyed, and the limits on the number of clips."""
SIGMA_FACTOR = sqrt(2)
"""A trip fuses the shared estimate with its own cues, which may have the same errors or be the very same frames.
Halving the shared information keeps it from being counted twice."""
_SHARED_KEYS: dict[Quantity, tuple[str, ...]] = {
    "focal": ("image_size", "fx", "fy", "cx", "cy", "distortion", "fisheye", "focal_sigma"),
    "height": ("height_m", "height_sigma_m"),
}
"""The keys of each quantity, ending in its sigma. Angles are not shared: they change whenever the camera is touched."""


@dataclass
class SharedCamera:
    """One camera of one vehicle, at one image size."""

    trips: list[Trip] = field(default_factory=list)
    _estimates: list[CameraFile] = field(default_factory=list)
    _survey: Future[CameraFile | None] | None = None

    @cached_property
    def digest(self) -> str:
        """Identifies the camera's clips on the card."""
        content_ids = sorted(clip.content_id for trip in self.trips for clip in trip)
        return hashlib.sha256(repr(content_ids).encode()).hexdigest()[:32]

    def start_survey(
        self, job: Job, missing: list[Trip], records: Iterable[TripRecord], executor: Executor, stop_file: Path
    ) -> None:
        """Collect the estimates of the finished `records`, and survey the `missing` trips unless these suffice."""
        camera = job.load_camera_file()
        is_given = all(camera.get_origin(quantity) == "given" for quantity in _SHARED_KEYS)
        if is_given or not job.survey or camera.mount == "fixed" or not estimates_own_motion(job):
            return
        content_ids, digest = {clip.content_id for trip in self.trips for clip in trip}, self.digest
        for record in records:
            if any(content["id"] in content_ids for content in record.contents.values()) and record.is_finished():
                if record.shared_camera and record.shared_camera["digest"] == digest:
                    self._estimates = [CameraFile(**values) for values in record.shared_camera["estimates"]]
                    return
                with suppress(UsageError):  # Its graph wrote no camera file.
                    if (estimate := read_camera_file(record.directory / "camera.yaml")).mount == "vehicle":
                        self._estimates.append(estimate)
        if len(missing) > 1 and all(get_scale_sigma(estimate) > TARGET_SCALE_SIGMA for estimate in self._estimates):
            min_count, max_count = SURVEY_CLIP_COUNT_RANGE
            clip_count = int(SURVEY_FRACTION * sum(map(sum_duration_s, missing)) / SURVEY_DURATION_S)
            survey_job = replace(job, inputs=_rank_clips(missing))
            self._survey = executor.submit(survey_camera, survey_job, min(max(clip_count, min_count), max_count), stop_file)

    @property
    def is_surveying(self) -> bool:
        """Whether `get_estimate` waits for a worker."""
        return self._survey is not None

    def get_estimate(self) -> CameraFile | None:
        """Return the best estimate. If the survey failed, the trips run without it and report the cause themselves."""
        survey = self._survey and not self._survey.exception() and self._survey.result()
        return min([*self._estimates, *([survey] if survey else [])], key=get_scale_sigma, default=None)

    def make_record(self) -> SharedCameraRecord:
        """Return the estimate as `trip.json` stores it."""
        estimate = self.get_estimate()
        return {"digest": self.digest, "estimates": [estimate.model_dump(mode="json")] if estimate else []}


def group_by_camera(trips: Iterable[Trip]) -> dict[object, SharedCamera]:
    """Return the cameras of the drives among `trips`, by `get_camera_key`."""
    cameras: dict[object, SharedCamera] = defaultdict(SharedCamera)
    for trip in trips:
        if key := get_camera_key(trip):
            cameras[key].trips.append(trip)
    return dict(cameras)


def get_camera_key(trip: Trip) -> object:
    """Return a key that is equal for the trips of one camera, or None if `trip` is not a drive that has a video file."""
    clip = trip[0]
    return None if clip.mode or clip.is_recorder or clip.path.is_dir() else (clip.camera_id, clip.size)


def apply_estimate(camera: CameraFile, estimate: CameraFile) -> CameraFile:
    """Return `camera` with the quantities that `estimate` has estimated, as the prior for a trip's own estimate."""
    prior = MOUNT_PRIORS["vehicle"]
    for quantity, max_sigma in zip(_SHARED_KEYS, (prior.focal_sigma, prior.height_sigma_m), strict=True):
        values: dict[str, Any] = {key: getattr(estimate, key) for key in _SHARED_KEYS[quantity]}
        sigma_key = _SHARED_KEYS[quantity][-1]
        if camera.get_origin(quantity) != "given" and estimate.get_origin(quantity) == "estimated" and values[sigma_key]:
            values[sigma_key] = min(SIGMA_FACTOR * values[sigma_key], max_sigma)
            values |= {"fov_deg": None} if quantity == "focal" else {}
            camera = camera.model_copy(update=values | {"origins": camera.origins | {quantity: "estimated"}})
    return camera


def _rank_clips(trips: list[Trip]) -> tuple[Path, ...]:
    """Return one clip of each of `trips`, longest trip first, then further ones.

    Turns are commonest near the ends of a trip, but its first clip often starts stationary and without a GPS fix.
    """
    trips = sorted(trips, key=sum_duration_s, reverse=True)
    return tuple(dict.fromkeys(trip[index % len(trip)].path for index, trip in product((1, -2, 0, 2, -3), trips)))
