"""Writes one stream's tracks into the search index during a run."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from eventcone_stages.errors import InputError
from eventcone_stages.events.samples import TrackSample
from eventcone_stages.log.frame_buffer import FrameBuffer
from eventcone_stages.log.search_index import IndexedTrack, open_index, write_tracks
from eventcone_stages.log.track_summaries import TrackSummarizer
from eventcone_stages.log.writer import get_clock_s

logger = logging.getLogger(__name__)

COMMIT_INTERVAL_S = 10.0
"""In stream time, as for the log's tracks. A track that has lasted this long is written before it ends."""
LOCK_TIMEOUT_S, CLOSING_TIMEOUT_S = 0.05, 20.0
"""A search holds the lock while it reads. Until the stream ends, a commit is postponed so that no camera waits."""
MAX_PENDING_TRACKS = 10_000
"""While commits fail, older tracks are dropped."""


class IndexWriter:
    """Adds the rows of `summarizer` to `stream` in the index at `path`. A failure to write never stops the run."""

    def __init__(self, path: Path, stream: str, summarizer: TrackSummarizer, saves_thumbnails: bool) -> None:
        self._path, self._summarizer, self._saves_thumbnails = path, summarizer, saves_thumbnails
        self._stream = stream.encode(errors="replace").decode()  # As the log stores a file name that is not UTF-8.
        self._pending = deque[IndexedTrack](maxlen=MAX_PENDING_TRACKS)
        self._commit_s = -math.inf
        self._failure_count = 0

    def update(self, samples: Sequence[TrackSample], frames: FrameBuffer) -> None:
        for sample in samples:
            self._summarizer.update(sample, frames.find_nearest(sample.stamp.time_s, tolerance_s=0))
        self._pending.extend(self._summarizer.pop_ended())
        if samples and samples[-1].stamp.time_s - self._commit_s >= COMMIT_INTERVAL_S:
            self._commit_s = samples[-1].stamp.time_s
            error = self._commit_tracks(get_clock_s(samples[-1].stamp) - COMMIT_INTERVAL_S, LOCK_TIMEOUT_S)
            self._failure_count = self._failure_count + 1 if error else 0
            if self._failure_count == 6:  # For a minute, so it is not a search that holds the lock.
                logger.warning("new tracks are not searchable: %s", error)

    def finish(self) -> InputError | None:
        """Write all remaining tracks, and return the error if that fails."""
        return self._commit_tracks(math.inf, CLOSING_TIMEOUT_S)

    def _commit_tracks(self, started_before_s: float, timeout_s: float) -> InputError | None:
        tracks = [*self._pending, *self._summarizer.list_open(started_before_s)]
        try:
            with open_index(self._path, create=True, timeout_s=timeout_s) as db:
                write_tracks(
                    db, self._stream, tracks if self._saves_thumbnails else [t._replace(thumbnail=None) for t in tracks]
                )
        except InputError as error:
            return error
        self._pending.clear()
        return None
