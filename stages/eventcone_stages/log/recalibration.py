"""Converts the stored tracks of a fixed camera to another calibration."""

import cmath
import math
from collections.abc import Iterable, Iterator
from itertools import batched, chain, pairwise

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.errors import UsageError
from eventcone_stages.events.camera_view import CameraView
from eventcone_stages.events.path_speed import MIN_MOVING_MPS
from eventcone_stages.geometry.adjustment import scale_focal_length
from eventcone_stages.geometry.camera_file import CameraFile, has_ground_plane
from eventcone_stages.geometry.speed_area import compute_max_speed_range_m
from eventcone_stages.log import relifting
from eventcone_stages.log.track_store import TrackBatch, TrackColumns, replace_calibration, unpack_columns

CHUNK_BATCH_COUNT = 12
"""This many batches are converted together, with one more on each side for the velocities at their ends."""


class Recalibration:
    """Converts one stream with images of `image_size` to `camera_file`, which describes the camera's first view."""

    def __init__(self, camera_file: CameraFile, image_size: tuple[int, int], classes: ClassRegistry) -> None:
        if camera_file.mount == "vehicle":
            raise UsageError("the camera file has mount: vehicle; only a fixed camera's tracks can be converted")
        resolved_file = camera_file.resolve_ground_points(image_size).model_copy(update={"mount": "fixed"})
        self.camera, self._classes = resolved_file.to_camera(image_size, "fixed"), classes
        if not has_ground_plane(self.camera):
            raise UsageError("the camera file has no ground plane: give height_m and pitch_deg, or ground_points")
        self.camera_file = resolved_file.with_camera(self.camera)
        """The complete description, as in a run's `camera.yaml`."""
        self.state_count = self.metric_state_count = 0
        self.moving_ids: set[int] = set()
        self.measured_ids: set[int] = set()
        """The tracks that have moved, and those that did so in the speed area."""
        self.world_from_cam = resolved_file.make_pose(self.camera)
        self._heading_rad = math.radians((resolved_file.heading_deg or 0.0) + self.camera.yaw_deg)

    def convert_batches(self, batches: Iterable[TrackBatch], description: str) -> Iterator[TrackBatch]:
        """Yield `batches` with the new metric values. An `InputError` for a corrupt one begins with `description`."""
        unpacked = ((batch, unpack_columns(batch.scenes, relifting.FIELD_NAMES, description)) for batch in batches)
        previous: tuple[tuple[TrackBatch, TrackColumns], ...] = ()
        for chunk, following in pairwise(chain(batched(unpacked, CHUNK_BATCH_COUNT, strict=False), [()])):
            blobs = [blob for _, blob in (*previous, *chunk, *following[:1])]
            values, start = self._estimate_states(blobs), sum(len(blob.run_indices) for _, blob in previous)
            for batch, blob in chunk:
                end = start + len(blob.run_indices)
                yield self._convert_batch(batch, blob, {name: column[start:end] for name, column in values.items()})
                start = end
            previous = chunk[-1:]

    def _estimate_states(self, blobs: list[TrackColumns]) -> dict[str, np.ndarray]:
        """Return the metric fields of the concatenated states of `blobs`, in world axes."""
        states = relifting.collect_boxes(blobs, self._classes)
        values = relifting.estimate_states(states, relifting.fit_stored_bodies(states, self.camera), self.camera)
        x_m, _, z_m = self.world_from_cam[:3, 3]
        for x_name, z_name, origin in (("x_m", "z_m", complex(z_m, x_m)), ("vx_mps", "vz_mps", 0j)):
            vectors = (values[z_name] + 1j * values[x_name]) * cmath.rect(1, self._heading_rad) + origin
            values |= {x_name: vectors.imag, z_name: vectors.real}
        values["heading_rad"] = _wrap_angle(values["heading_rad"] + self._heading_rad)
        inverse_order = np.argsort(states.order)
        return {name: column[inverse_order] for name, column in values.items()}

    def _convert_batch(self, batch: TrackBatch, blob: TrackColumns, values: dict[str, np.ndarray]) -> TrackBatch:
        is_metric, views = ~blob.is_lost, []
        max_range_m = np.full(len(is_metric), compute_max_speed_range_m(self.camera))
        headings_rad = np.full(len(is_metric), self._heading_rad)
        for start, end, view in blob.views:
            is_metric[start:end] &= view.is_known
            if view.is_known:
                view, max_range_m[start:end], headings_rad[start:end] = self._convert_view(view)
            views.append((start, end, view))
        ids = np.array([track_id for track_id, _, _ in blob.runs], int)[blob.run_indices]
        is_moving = values["speed_mps"] > MIN_MOVING_MPS + values["speed_sigma_mps"]
        self.moving_ids.update(ids[is_moving].tolist())
        self.measured_ids.update(ids[is_moving & (values["range_m"] <= max_range_m[blob.sample_indices])].tolist())
        self.state_count += len(ids)
        self.metric_state_count += int(np.isfinite(values["range_m"]).sum())
        x_m, _, z_m = self.world_from_cam[:3, 3]
        ego = {"x_m": x_m, "z_m": z_m, "heading_rad": _wrap_angle(headings_rad), "max_speed_range_m": max_range_m}
        scenes = replace_calibration(batch.scenes, values, ego, is_metric, views, self.camera_file.origin_deg)
        return batch._replace(scenes=scenes)

    def _convert_view(self, view: CameraView) -> tuple[CameraView, float, float]:
        """Return the known `view` for the new calibration, the range at which its speed area ends, and its heading."""
        matrix = self.camera.lens.matrix
        zoomed_rotation = np.linalg.solve(matrix, view.image_from_reference @ matrix)
        zoom_x, _, depth_scale = np.linalg.norm(zoomed_rotation, axis=1)
        projection = matrix @ zoomed_rotation @ np.linalg.inv(self.world_from_cam)[:3, [0, 2, 3]] / depth_scale
        max_range_m = compute_max_speed_range_m(scale_focal_length(self.camera, zoom_x / depth_scale))
        return view._replace(image_from_ground=tuple(projection.ravel().tolist())), max_range_m, math.atan2(*projection[2, :2])


def _wrap_angle(angles_rad: np.ndarray) -> np.ndarray:
    return (angles_rad + np.pi) % (2 * np.pi) - np.pi
