"""A few frames from all over a recording, for a survey before the run."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain, dropwhile, islice
from pathlib import Path

from eventcone_stages.core.cpu import count_usable_cores
from eventcone_stages.media.probe import Recording, open_recording
from eventcone_stages.media.timestamps import repair_timestamps
from eventcone_stages.media.views import View, find_views
from eventcone_stages.messages import Frame, Stamp

MIN_SEEK_S = 4.0
"""Nearer than about a key frame's distance, decoding on is cheaper than seeking."""
RAW_STREAM_SPACING_S = 2.0
"""A raw stream has no known length and cannot seek, so its bursts come from its start, this far apart."""


def choose_survey_thread_count() -> int:
    """Return the number of decoder threads. Decoding is most of the work when so few frames are processed."""
    return min(count_usable_cores(), 4)


def sample_bursts(
    path: Path | str, count: int, length: int = 1, step: int = 1, fps: float | None = None, stream: int | None = None
) -> Iterator[list[Frame]]:
    """Yield up to `count` evenly spread bursts from `path`, of `length` frames that are `step` frames apart.

    Bursts never overlap. Distant ones start on the preceding key frame, so little is decoded needlessly. Times count
    from the start of the recording, and indices are estimated from them.
    """
    with closing(open_recording(Path(path), stream, fps, choose_survey_thread_count())) as recording:
        view = find_views(recording, stream)[0]
        span_s = (length * step) / recording.fps
        range_s = max(recording.duration_s - span_s, 0) if recording.duration_s else RAW_STREAM_SPACING_S * (count - 1)
        frames, last_offset_s = _read_frames(recording, view, 0.0, fps), -1.0
        for burst_index in range(count):
            target_s = range_s * burst_index / max(count - 1, 1)
            if recording.seekable and target_s - max(last_offset_s, 0) > MIN_SEEK_S:
                frames, target_s = _read_frames(recording, view, target_s, fps), target_s - MIN_SEEK_S
            frames = _skip_until(frames, max(target_s - 0.5 / recording.fps, last_offset_s + 1e-6))
            burst = list(islice(frames, 0, (length - 1) * step + 1, step))
            if not burst or (len(burst) < length and burst_index):
                return
            last_offset_s = burst[-1].stamp.offset_s
            yield burst


def _skip_until(frames: Iterator[Frame], offset_s: float) -> Iterator[Frame]:
    return chain(islice(dropwhile(lambda frame: frame.stamp.offset_s < offset_s, frames), 1), frames)


def _read_frames(recording: Recording, view: View, start_s: float, fps: float | None) -> Iterator[Frame]:
    segment = 0
    for offset_s, jumped, image in repair_timestamps(recording.read_images(recording.size, start_s), 1 / recording.fps):
        segment += jumped
        time_s = offset_s * recording.fps / (fps or recording.fps)
        stamp = Stamp(round(offset_s * recording.fps), time_s, segment, str(recording.path), offset_s)
        yield Frame(stamp, view.size, view.crop_image(image, recording.size))
