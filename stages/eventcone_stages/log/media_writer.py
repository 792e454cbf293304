"""Snapshots and clips of events. They are written after their events, and are deleted first on a full disk."""

import errno
import math
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from eventcone_stages.core.sample_rate import RATE_HZ
from eventcone_stages.log.frame_buffer import JPEG_PARAMS, BufferedFrame, FrameBuffer, Size
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.media.drawing import draw_track_marks
from eventcone_stages.media.image import scale_to_pixel_count
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.messages.events import Box, Event
from eventcone_stages.redaction.redactor import Redactor

MAX_CLIP_S = 60.0
"""Events in close succession share a clip of up to this length, so that a busy scene is encoded only once."""
EVENT_LATENCY_S = 1.0
"""Most events are reported within this time of their occurrence."""
CLIP_PIXELS = 640 * 400
"""A clip shows the motion, and the larger snapshot the detail. Encoding time grows with the pixel count."""
ROUTINE_EVENT_TYPES = ("appeared", "left", "exited", "moved")
ROUTINE_PIXELS = 420 * 240
"""Every track causes these events, so their snapshots are small, and their clips would cover the whole recording."""
SNAPSHOT_RESERVE_FRACTION = 0.25
"""Snapshots are small and have priority, so they are written until free space is this fraction of the reserve."""
SNAPSHOT_LINE_PX = 2
GEOMETRY_BGR = (255, 220, 60)


@dataclass
class _Clip:
    path: Path
    start_s: float
    end_s: float
    keep_open_s: float
    """It is encoded and closed this late, for an event whose lead-in would overlap it and needs its object marked."""
    event_times_s: dict[int, float] = field(default_factory=dict)
    """The times of the clip's events, by event id."""
    marks: list[tuple[float, float, dict[int, int]]] = field(default_factory=list)
    """For each event: the start and the end of its part of the clip, and its `get_event_marks`."""
    video: VideoWriter | None = None
    first_s: float = math.nan
    last_s: float = -math.inf
    """The times of the first and the latest frame written."""

    def can_include(self, start_s: float, time_s: float, end_s: float) -> bool:
        """Return whether an event at `time_s` fits, with at least half of its lead-in still to be marked and encoded."""
        is_overlapping = self.start_s <= start_s <= self.end_s
        return is_overlapping and end_s - self.start_s <= MAX_CLIP_S and self.last_s < (start_s + time_s) / 2

    def select_marks(self, frame: BufferedFrame) -> list[tuple[Box, int | None]]:
        """Return the box and the id to show of each track in `frame` that is marked at its time."""
        active = (marks for start_s, end_s, marks in self.marks if start_s <= frame.time_s <= end_s)
        shown_ids = {track: shown_id for marks in active for track, shown_id in marks.items()}
        return [(box, shown_ids[track]) for track, box in frame.boxes.items() if track in shown_ids]


def get_event_marks(track: int | None, other_track: int | None, measurements: Mapping[str, float]) -> dict[int, int]:
    """Return the id to show for each track of an event. An earlier track of its object shows the event's `track`."""
    pairs = ((measurements.get("first_track"), track), (track, track), (other_track, other_track))
    return {int(marked): shown_id for marked, shown_id in pairs if marked is not None and shown_id is not None}


class MediaWriter:
    """Queues requests for snapshots and clips, and writes them as their frames become ready."""

    def __init__(self, writer: LogWriter, buffer: FrameBuffer, redactor: Redactor | None, reserve_bytes: float) -> None:
        self._writer, self._buffer, self._redactor, self._reserve_bytes = writer, buffer, redactor, reserve_bytes
        self._snapshots: list[tuple[int, Event]] = []
        self._clips: list[_Clip] = []
        self.geometries: Mapping[str, Any] = {}
        """The rules' lines and zones by name, as in `Rulebook.options`, to draw."""
        self.skipped_count = 0
        """The number of snapshots and clips omitted for lack of disk space."""

    def request_snapshot(self, event_id: int, event: Event) -> None:
        self._snapshots.append((event_id, event))

    def request_clip(self, event_id: int, event: Event, lead_in_s: float, tail_s: float) -> None:
        time_s = _get_display_time_s(event)
        start_s, end_s = time_s - lead_in_s, time_s + tail_s
        if (clip := next((each for each in self._clips if each.can_include(start_s, time_s, end_s)), None)) is None:
            clip = _Clip(self._make_path("clips", event_id, event, "mp4"), start_s, end_s, lead_in_s + EVENT_LATENCY_S)
            self._clips.append(clip)
        clip.end_s, clip.event_times_s[event_id] = max(clip.end_s, end_s), time_s
        clip.marks.append((start_s, end_s, get_event_marks(event.track, event.other_track, event.measurements)))

    def write_pending(self, ready_s: float = math.inf) -> None:
        """Write the requested media up to the time `ready_s`; by default, all of it."""
        due = [request for request in self._snapshots if _get_display_time_s(request[1]) <= ready_s]
        self._snapshots = [request for request in self._snapshots if _get_display_time_s(request[1]) > ready_s]
        for event_id, event in due:
            self._write_snapshot(event_id, event)
        for clip in list(self._clips):
            try:
                self._extend_clip(clip, ready_s)
            except OSError as error:
                self._discard_clip(clip)
                self._handle_write_error(error)

    def discard_clips(self) -> None:
        """Discard the open clips and their partial files."""
        for clip in list(self._clips):
            self._discard_clip(clip)

    def _write_snapshot(self, event_id: int, event: Event) -> None:
        if (frame := self._buffer.find_nearest(_get_display_time_s(event))) is None:
            return
        path = self._make_path("snapshots", event_id, event, "jpg")
        size = scale_to_pixel_count(frame.size, ROUTINE_PIXELS) if event.type in ROUTINE_EVENT_TYPES else frame.size
        marks = list(zip(event.boxes, chain([event.track, event.other_track], repeat(None)), strict=False))
        try:
            self._prepare_directory(path, SNAPSHOT_RESERVE_FRACTION)
            bgr = self._render_frame(frame, size, marks, [event.zone], SNAPSHOT_LINE_PX)
            path.write_bytes(cv2.imencode(".jpg", bgr, JPEG_PARAMS)[1].tobytes())
        except OSError as error:
            path.unlink(missing_ok=True)
            self._handle_write_error(error)
        else:
            self._writer.attach_media("snapshot", path, {event_id: 0.0})

    def _extend_clip(self, clip: _Clip, ready_s: float) -> None:
        next_s = max(math.nextafter(clip.last_s, math.inf), clip.start_s)
        for frame in self._buffer.get_frames(next_s, min(clip.end_s, ready_s - clip.keep_open_s)):
            size = scale_to_pixel_count(frame.size, CLIP_PIXELS)
            if clip.video is None:
                self._prepare_directory(clip.path, 1.0)
                clip.video = VideoWriter(
                    _get_partial_path(clip.path), size, RATE_HZ, crf=28, preset="ultrafast", keep_gaps=True
                )
                clip.first_s = frame.time_s
            clip.video.write(self._render_frame(frame, size, clip.select_marks(frame), self.geometries), frame.time_s)
            clip.last_s = frame.time_s
        if ready_s < clip.end_s + clip.keep_open_s:
            return
        if clip.video:
            clip.video.close()
            _get_partial_path(clip.path).replace(clip.path)
            offsets_s = {event_id: max(time_s - clip.first_s, 0.0) for event_id, time_s in clip.event_times_s.items()}
            self._writer.attach_media("clip", clip.path, offsets_s)
        self._clips.remove(clip)

    def _discard_clip(self, clip: _Clip) -> None:
        self._clips.remove(clip)
        if clip.video:
            with suppress(OSError):
                clip.video.close()
        _get_partial_path(clip.path).unlink(missing_ok=True)

    def _render_frame(
        self, frame: BufferedFrame, size: Size, marks: Sequence[tuple[Box, int | None]], names: Iterable[str], line_px: int = 1
    ) -> np.ndarray:
        bgr = frame.to_redacted_bgr(size, self._redactor)
        scale = size[0] / self._buffer.frame_width
        for geometry in (self.geometries[name] for name in names if name in self.geometries):
            if geometry["units"] == "fractions":
                points = np.array(geometry["points"]) * size
                points = frame.view.to_image(points / scale) * scale if frame.view else points
                if np.isfinite(points).all():
                    cv2.polylines(bgr, [np.rint(points).astype(np.int32)], True, GEOMETRY_BGR, 1, cv2.LINE_AA)
        draw_track_marks(bgr, marks, scale, line_px)
        return bgr

    def _make_path(self, directory: str, event_id: int, event: Event, suffix: str) -> Path:
        """Each directory holds 1000 events, which keeps listing fast with weeks of data."""
        event_type = "".join(filter(str.isidentifier, event.type))
        return self._writer.path.parent / directory / f"{event_id // 1000:04d}" / f"{event_id:07d}-{event_type}.{suffix}"

    def _prepare_directory(self, path: Path, reserve_fraction: float) -> None:
        if shutil.disk_usage(self._writer.path.parent).free < reserve_fraction * self._reserve_bytes:
            raise OSError(errno.ENOSPC, "the remaining disk space (reserve_mb) is reserved for events")
        path.parent.mkdir(parents=True, exist_ok=True)

    def _handle_write_error(self, error: OSError) -> None:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise error
        self.skipped_count += 1


def _get_display_time_s(event: Event) -> float:
    return event.stamp.time_s if event.shown_s is None else event.shown_s


def _get_partial_path(path: Path) -> Path:
    return path.with_suffix(".part")
