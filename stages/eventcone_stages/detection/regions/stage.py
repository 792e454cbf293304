"""The `search_regions` stage."""

import numpy as np

from eventcone_stages.contract import Run, Stage
from eventcone_stages.detection.regions.search_rows import compute_search_rows
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.messages import GroundPlane, Pose, Regions, Tracks

ROW_HYSTERESIS = 0.1
"""The search rows shrink only by more than this fraction of the height, as each change rescales the detector input."""


class SearchRegions(Stage):
    """Tells the detector where to search: the rows over the ground plane, and the predicted boxes of tracks."""

    _rows: tuple[float, float] = (0.0, 1.0)
    _cache: tuple[Camera | None, np.ndarray | None, tuple[float, float]] | None = None

    def open(self, run: Run) -> None:
        self._rows = (0.0, 1.0)

    def process(self, ground: GroundPlane, pose: Pose | None = None, tracks: Tracks | None = None) -> Regions:
        scene_mask = pose.scene_mask if pose else None
        camera = ground.camera if ground.known else None
        if self._cache is None or self._cache[0] is not camera or self._cache[1] is not scene_mask:
            self._cache = camera, scene_mask, compute_search_rows(camera, scene_mask)
        top, bottom = self._cache[2]
        last_top, last_bottom = self._rows
        self._rows = (
            last_top if 0 <= top - last_top < ROW_HYSTERESIS else top,
            last_bottom if 0 <= last_bottom - bottom < ROW_HYSTERESIS else bottom,
        )
        boxes, labels = np.zeros((0, 4)), np.zeros(0, str)
        if tracks and tracks.current is not None:
            elapsed_s = ground.stamp.time_s - tracks.current.stamp.time_s
            boxes, labels = tracks.expected_boxes + elapsed_s * tracks.expected_flow, tracks.expected_labels
        moving = pose is not None and pose.motion == "moving"
        return Regions(ground if ground.known else None, self._rows, boxes, labels, scene_mask, moving)
