"""Evidence for road and pavement from where tracks travel under a fixed camera."""

import numpy as np

from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.messages import TrackFrame
from eventcone_stages.messages.scene import PAVEMENT, ROAD

MIN_DISPLACEMENT = 0.3
"""A track is counted again after it moves this fraction of its box height, so static false positives never count."""
FOOTPRINT_FRACTION = 0.3
"""The lower part of a box that is taken as ground."""
HALF_WEIGHT_COUNT = 4.0
"""At this many footprints in a cell, the tracks have the same weight as the image."""
HALF_LIFE_S = 3600.0


class TravelMap:
    """Counts the footprints of moving vehicles and pedestrians on a grid of `grid_size` (columns, rows)."""

    def __init__(self, grid_size: tuple[int, int], classes: ClassRegistry) -> None:
        self._grid_size, self._classes = np.array(grid_size), classes
        self._vehicle_counts, self._pedestrian_counts = self._counts = np.zeros((2, *grid_size[::-1]), np.float32)
        self._positions: dict[int, tuple[float, float]] = {}
        """The bottom centre at which each track was last counted."""

    def add_tracks(self, tracks: TrackFrame) -> None:
        """Count the footprint of each of `tracks` that has moved. Riders use both surfaces, and are skipped."""
        scale_x, scale_y = (self._grid_size / tracks.pose.camera.lens.image_size).tolist()
        rows = zip(tracks.ids.tolist(), tracks.labels.tolist(), tracks.boxes.clip(0).tolist(), strict=True)
        for track_id, label, (left, top, right, bottom) in rows:
            x, height = (left + right) / 2, bottom - top
            previous_x, previous_y = self._positions.setdefault(track_id, (x, bottom))
            if abs(x - previous_x) + abs(bottom - previous_y) > MIN_DISPLACEMENT * height:
                self._positions[track_id] = x, bottom
                footprint = np.s_[
                    int((bottom - FOOTPRINT_FRACTION * height) * scale_y) : int(bottom * scale_y) + 1,
                    int(left * scale_x) : int(right * scale_x) + 1,
                ]
                group = self._classes.get_group(label)
                if group == "vehicle":
                    self._vehicle_counts[footprint] += 1
                elif group == "person" and self._classes[label].motion == "walking":
                    self._pedestrian_counts[footprint] += 1
        for track_id in tracks.ended:
            self._positions.pop(track_id, None)

    def decay_counts(self, elapsed_s: float) -> None:
        """Reduce the counts by `HALF_LIFE_S` over `elapsed_s`."""
        self._counts *= 0.5 ** (elapsed_s / HALF_LIFE_S)

    def refine_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the (rows, columns, labels) `probabilities`, moved to road under vehicles and to pavement under pedestrians.

        Pedestrians cross roads, so they leave the probability of road unchanged.
        """
        vehicle_weight, pedestrian_weight = self._counts / (self._counts + HALF_WEIGHT_COUNT)
        refined = probabilities * (1 - pedestrian_weight[..., None])
        refined[..., PAVEMENT] += pedestrian_weight * (1 - probabilities[..., ROAD])
        refined[..., ROAD] = probabilities[..., ROAD]
        refined *= 1 - vehicle_weight[..., None]
        refined[..., ROAD] += vehicle_weight
        return refined
