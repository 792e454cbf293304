"""Composes one preview image: the annotated frame and the map, side by side."""

import cv2
import numpy as np

from eventcone_stages.core.units import METRIC, Units
from eventcone_stages.media import drawing
from eventcone_stages.messages import TrackFrame
from eventcone_stages.preview.birdseye import BirdsEyeRenderer
from eventcone_stages.preview.layout import TrackLayout, TrajectoryBuffer
from eventcone_stages.preview.overlay import draw_tracks

MIN_HEIGHT_PX = 360
"""A smaller image is upscaled, or the labels would cover it."""
MAP_ASPECT_RATIO = 0.7
"""The map's width divided by its height."""


class PreviewComposer:
    """Draws the frames of one stream in order, scaled from `frame_size` to at most `max_pixels`."""

    def __init__(self, frame_size: tuple[int, int], max_pixels: int, trail_s: float, units: Units = METRIC) -> None:
        width, height = frame_size
        scale = min(max(MIN_HEIGHT_PX / height, 1), (max_pixels / (width * height)) ** 0.5)
        width, height = max(2 * round(width * scale / 2), 2), max(2 * round(height * scale / 2), 2)
        map_width = 2 * round(MAP_ASPECT_RATIO * min(max(height, MIN_HEIGHT_PX), max(width, MIN_HEIGHT_PX)) / 2)
        self.image_size = width, height
        """The (width, height) that `draw_frame` expects of `bgr`."""
        self.size = width + map_width, max(height, MIN_HEIGHT_PX // 2)
        """The (width, height) of the composed image."""
        self._canvas = np.zeros((self.size[1], self.size[0], 3), np.uint8)
        self._map, self._trajectories = BirdsEyeRenderer((map_width, self.size[1]), units.length), TrajectoryBuffer(trail_s)
        self._units = units

    def draw_frame(self, bgr: np.ndarray | None, tracks: TrackFrame) -> np.ndarray:
        """Return `tracks` drawn on `bgr`, or on a blank image if it is None. The next call reuses the buffer."""
        width, height = self.image_size
        view, panel = self._canvas[:height, :width], self._canvas[:, width:]
        if bgr is None:
            cv2.rectangle(view, (0, 0, width, height), (60, 54, 50), cv2.FILLED)
        else:
            view[:] = bgr
        layout, trajectories = TrackLayout.from_tracks(tracks), self._trajectories.update(tracks)
        self._map.draw_map(panel, tracks, layout, trajectories, bgr)
        draw_tracks(view, tracks, trails=trajectories, layout=layout, units=self._units)
        drawing.draw_caption(panel, _format_status(tracks, self._units), (0, 0))
        return self._canvas


def _format_status(tracks: TrackFrame, units: Units) -> str:
    pose = tracks.pose
    minutes, tenths = divmod(round(10 * tracks.stamp.time_s), 600)
    parts = [f"{minutes}:{tenths / 10:04.1f}", f"{len(tracks)} tracked"]
    if pose.motion == "lost":
        parts.append("view lost")
    elif pose.motion != "fixed" and tracks.ground.known:
        parts.append(f"own {units.speed.format_value(abs(pose.speed_mps))}" if pose.has_speed else "own speed unknown")
    return "  ·  ".join(parts)
