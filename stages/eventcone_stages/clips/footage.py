"""Decodes a time span of a stream. Its track samples, which store a file and a playback position, give the time axis."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from eventcone_stages.clips.source_files import SourceFiles, SourceMissingError
from eventcone_stages.core.sample_rate import RATE_HZ
from eventcone_stages.media.probe import Recording
from eventcone_stages.media.timestamps import repair_timestamps
from eventcone_stages.messages import Frame, Picture, Stamp

TOLERANCE_S = 1e-3
"""The log rounds the times of events to this."""
_EXTRAPOLATION_S = 1e4


@dataclass(frozen=True)
class _Part:
    """The samples that lie in one file, whose frames end before the stream time `end_s`."""

    path: Path
    stamps: list[Stamp]
    end_s: float


class Footage:
    """The frames of `files` from `start_s` to `end_s`, which `stamps` cover. Construction verifies the files.

    A `margin_s` adds frames on both sides, as far as their files still exist.
    """

    def __init__(self, files: SourceFiles, stamps: Sequence[Stamp], start_s: float, end_s: float, margin_s: float = 0) -> None:
        self._files, self._start_s, self._end_s = files, start_s - margin_s, end_s + margin_s
        self._parts: list[_Part] = []
        groups = [list(group) for _, group in groupby(stamps, lambda stamp: stamp.source)]
        for group, following in pairwise([*groups, []]):
            first_s, next_s = group[0].time_s, following[0].time_s if following else math.inf
            if next_s > self._start_s and first_s - 1 / RATE_HZ < self._end_s:  # A file may begin between two samples.
                with nullcontext() if next_s > start_s and first_s < end_s else suppress(SourceMissingError):
                    self._parts.append(_Part(files.find_file(group[0].source), group, next_s))

    def read_frames(self) -> Generator[Frame]:
        """Yield the frame that is on display at `start_s`, and then each one before `end_s`."""
        displayed: Frame | None = None
        has_started = False
        with closing(self._decode_frames()) as frames:
            for frame in frames:
                if frame.stamp.time_s <= self._start_s + TOLERANCE_S or not (displayed or has_started):
                    displayed = frame
                    continue
                if displayed:
                    yield displayed
                displayed, has_started = None, True
                if frame.stamp.time_s >= self._end_s - TOLERANCE_S:
                    return
                yield frame
        if displayed:
            yield displayed
        elif not has_started:
            raise SourceMissingError(f"no frame of the source video can be decoded at {self._start_s:g} s")

    def _decode_frames(self) -> Generator[Frame]:
        """Yield frames from a key frame before `start_s` on, without those that a file repeats from its predecessor."""
        min_time_s, index = -math.inf, 0
        for part in self._parts:
            with closing(self._files.open_file(part.path)) as recording:
                for time_s, image in self._decode_part(part, recording):
                    if time_s >= part.end_s - TOLERANCE_S:
                        break
                    if time_s >= min_time_s:
                        picture = self._files.view.crop_image(image, self._files.frame_size)
                        yield Frame(Stamp(index, time_s), self._files.view.size, picture)
                        last_s, index = time_s, index + 1
            min_time_s = last_s + 0.5 / self._files.video["fps"] if index else min_time_s

    def _decode_part(self, part: _Part, recording: Recording) -> Iterator[tuple[float, Picture]]:
        time_scale = 1.0 if self._files.video.get("fps_origin", "file") == "file" else recording.fps / self._files.video["fps"]
        margins = np.array([-_EXTRAPOLATION_S, _EXTRAPOLATION_S])
        offsets_s, times_s = np.array([(stamp.offset_s, stamp.time_s) for stamp in part.stamps]).T
        offsets_s = np.insert(offsets_s, [0, len(offsets_s)], offsets_s[[0, -1]] + margins)
        times_s = np.insert(times_s, [0, len(times_s)], times_s[[0, -1]] + margins * time_scale)
        # After a timestamp reset, the stored positions are those of a decoder that began at the start of the file.
        can_seek = recording.has_monotonic_timestamps or self._files.video.get("segments", 1) == 1
        seek_s = float(np.interp(self._start_s, times_s, offsets_s)) - 1 / recording.fps if can_seek else 0.0
        images = recording.read_images(self._files.frame_size, min(max(seek_s, 0.0), recording.duration_s or 0.0))
        for offset_s, _, picture in repair_timestamps(images, 1 / recording.fps):
            yield float(np.interp(offset_s, offsets_s, times_s)), picture
