"""Renders and encodes one time span of a stream."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from eventcone_stages.clips.footage import Footage
from eventcone_stages.clips.source_files import SourceFiles, SourceMissingError
from eventcone_stages.clips.stored_tracks import StoredTracks
from eventcone_stages.core.files import write_atomically
from eventcone_stages.errors import UsageError
from eventcone_stages.log.reader import Log
from eventcone_stages.media.drawing import draw_track_marks
from eventcone_stages.media.image import Size
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.messages import Stamp
from eventcone_stages.redaction.history import BLUR_WINDOW_S

MAX_CLIP_S = 600.0
"""The longest clip. Redaction takes several times the length of the video."""

ProgressCallback = Callable[[float], None]


class Span:
    """`start_s` to `end_s` of `stream`. `stamps` locate it in `files`, and default to those of the track samples."""

    def __init__(
        self, log: Log, stream: str, files: SourceFiles, start_s: float, end_s: float, stamps: Sequence[Stamp] = ()
    ) -> None:
        recorded_s = files.video["seconds"]
        if not 0 <= start_s < min(end_s, recorded_s):
            raise UsageError(f"{stream}: {start_s:g} to {end_s:g} s is not a time span within its {recorded_s:g} s")
        self._files, self._start_s, self._end_s = files, start_s, min(end_s, recorded_s)
        if (length_s := self._end_s - start_s) > MAX_CLIP_S:
            raise UsageError(f"{stream}: the clip would last {length_s:.0f} s, and the limit is {MAX_CLIP_S:g} s")
        self._tracks = StoredTracks(log, stream, start_s - BLUR_WINDOW_S, self._end_s + BLUR_WINDOW_S)
        self._stamps = stamps or [sample.stamp for sample in self._tracks.samples]
        if not self._stamps:
            raise SourceMissingError(f"{stream}: the log has no tracks near {start_s:g} s, which locate its video")

    def render_frames(
        self, redact: bool, marks: Mapping[int, int], max_size: Size | None
    ) -> Generator[tuple[float, np.ndarray]]:
        """Yield each frame's time and image. `marks` has the id to show for each marked track."""
        footage, full_size = Footage(self._files, self._stamps, self._start_s, self._end_s), self._files.view.size
        scale = min(1.0, *np.divide(max_size or full_size, full_size).tolist())
        width, height = (side if scale == 1 else max(round(side * scale / 2) * 2, 2) for side in full_size)
        with ExitStack() as stack:
            if redact:
                from eventcone_stages.clips.redacted_frames import FrameRedactor

                context = Footage(self._files, self._stamps, self._start_s, self._end_s, BLUR_WINDOW_S)
                redactor = FrameRedactor(stack.enter_context(closing(context.read_frames())), self._tracks)
            for frame in stack.enter_context(closing(footage.read_frames())):
                assert frame.picture is not None
                time_s, bgr = frame.stamp.time_s, frame.picture.bgr((width, height))
                bgr = redactor.redact_image(bgr, time_s) if redact else bgr.copy()
                if marks and self._tracks.samples:
                    boxes = [(s.box, marks[s.id]) for s in self._tracks.interpolate_states(time_s) if s.id in marks]
                    draw_track_marks(bgr, boxes, width / self._tracks.samples[0].image_size[0], max(round(height / 400), 1))
                yield time_s, bgr

    def write_video(
        self, path: Path, redact: bool, marks: Mapping[int, int], max_size: Size | None, on_progress: ProgressCallback | None
    ) -> None:
        report_progress = on_progress or (lambda _: None)
        crf, preset = (25, "ultrafast") if max_size else (20, "veryfast")
        with write_atomically(path, sync=max_size is None) as temporary_path, ExitStack() as stack:
            writer = None
            for time_s, bgr in stack.enter_context(closing(self.render_frames(redact, marks, max_size))):
                if writer is None:
                    size, fps, time_s = (bgr.shape[1], bgr.shape[0]), self._files.video["fps"], self._start_s
                    writer = stack.enter_context(VideoWriter(temporary_path, size, fps, crf, preset, keep_gaps=True))
                writer.write(bgr, time_s)
                report_progress((time_s - self._start_s) / (self._end_s - self._start_s))
            report_progress(1.0)
