"""The quality of a live camera's last few minutes."""

from collections import deque
from dataclasses import replace
from typing import Any

from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import TrackFrame
from eventcone_stages.output.live_view import TickOutputs
from eventcone_stages.output.quality import QualityMeter
from eventcone_stages.sources.live.stream import LiveFrame

WINDOW_S = 300.0
"""A new meter starts at this interval, and the older of two reports, so a verdict covers one to two windows."""
ASSESSMENT_INTERVAL_S = 5.0


class RecentQuality:
    """Call `update` with the ticks of one interval between outages. Any thread may read `quality`."""

    def __init__(self, camera_file: CameraFile) -> None:
        self.quality: dict[str, Any] | None = None
        """The `verdict` and `reasons`; None for the first `ASSESSMENT_INTERVAL_S`."""
        self._camera_file, self._meters = camera_file, deque([QualityMeter(camera_file)], maxlen=2)
        self._idle_counts: deque[tuple[int, int]] = deque(maxlen=1000)
        """The index and `idle_count` of each uncommitted frame."""
        self._previous: TrackFrame | None = None
        self._window_start_s = self._assessed_s = 0.0

    def update(self, outputs: TickOutputs) -> None:
        if frame := outputs.frame:
            self._idle_counts.append((frame.stamp.index, frame.idle_count if isinstance(frame, LiveFrame) else 0))
            for meter in self._meters:
                meter.add_image(frame)
        for tracks in outputs.tracks.committed if outputs.tracks else ():
            self._add_tracks(tracks)

    def _add_tracks(self, tracks: TrackFrame) -> None:
        """Repeat `tracks` for each idle frame before it, since skipping those is not a low frame rate."""
        time_s, idle_count = tracks.stamp.time_s, 0
        while self._idle_counts and self._idle_counts[0][0] <= tracks.stamp.index:
            idle_count = self._idle_counts.popleft()[1]
        if self._previous is None:
            self._previous, self._window_start_s, self._assessed_s = tracks, time_s, time_s
        step_s, self._previous = (time_s - self._previous.stamp.time_s) / (idle_count + 1), tracks
        repeats = [replace(tracks, stamp=replace(tracks.stamp, time_s=time_s - k * step_s)) for k in range(idle_count, 0, -1)]
        for meter in self._meters:
            for frame in (*repeats, tracks):
                meter.update(frame)
        if time_s - self._assessed_s >= ASSESSMENT_INTERVAL_S:
            quality = self._meters[0].assess_quality({"status": "done", "damage": []})
            self.quality, self._assessed_s = {key: quality[key] for key in ("verdict", "reasons")}, time_s
        if time_s - self._window_start_s >= WINDOW_S:
            self._meters.append(QualityMeter(self._camera_file))
            self._window_start_s = time_s
