"""The `event_log` stage."""

import math
from collections import Counter
from pathlib import PurePath
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from eventcone_stages.contract import Run, Stage
from eventcone_stages.events.samples import TrackSampler
from eventcone_stages.events.stitched_tracks import MAX_SNAPSHOT_AGE_S
from eventcone_stages.log import search_index
from eventcone_stages.log.frame_buffer import FrameBuffer
from eventcone_stages.log.index_writer import IndexWriter
from eventcone_stages.log.media_files import STILL_FILE
from eventcone_stages.log.media_writer import EVENT_LATENCY_S, ROUTINE_EVENT_TYPES, MediaWriter
from eventcone_stages.log.reader import DRIVING_TYPES, SITE_TYPES
from eventcone_stages.log.schema import FILE_NAME
from eventcone_stages.log.still_writer import StillWriter
from eventcone_stages.log.track_summaries import TrackSummarizer
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.messages import Detections, Events, Frame, Stamp, Tracks
from eventcone_stages.parsing import normalize_name
from eventcone_stages.parsing.errors import format_unknown_name
from eventcone_stages.redaction.history import BLUR_WINDOW_S
from eventcone_stages.redaction.redactor import Redactor

EVENT_TYPES = (*DRIVING_TYPES, *SITE_TYPES)


def _validate_event_type(name: str) -> str:
    if normalize_name(name) not in (*EVENT_TYPES, "all", "none"):
        raise ValueError(format_unknown_name("event type", name, (*EVENT_TYPES, "all", "none")))
    return normalize_name(name)


EventTypes = tuple[Annotated[str, AfterValidator(_validate_event_type)], ...]


class EventLog(Stage):
    """Writes events, tracks and observed intervals to `events.db`, with snapshots and clips beside it."""

    writes_files: ClassVar[bool] = True

    camera: str = Field(default="camera", min_length=1)
    """The camera's name in the log."""
    stream: str | None = None
    """This recording's name, unique in a log; by default, that of its first file."""
    location_deg: tuple[Annotated[float, Field(ge=-90, le=90)], Annotated[float, Field(ge=-180, le=180)]] | None = None
    """Latitude and longitude of a fixed camera, for events that have no GPS fix."""
    snapshots: EventTypes = ("all",)
    """The types of event that get a snapshot, or `all`, or `none`."""
    clips: EventTypes = tuple(event_type for event_type in EVENT_TYPES if event_type not in ROUTINE_EVENT_TYPES)
    """The types that get a clip: by default, all but appeared, left, exited and moved."""
    lead_in_s: float = Field(default=4.0, ge=0, le=30)
    """How long before its event a clip starts."""
    tail_s: float = Field(default=2.0, ge=0, le=30)
    """How long after its event a clip ends."""
    reserve_mb: float = Field(default=200.0, ge=0)
    """Below this much free disk space, clips are no longer written, so that events still can be."""
    search: bool = True
    """Store each track's appearance in `search.db`, for `eventcone find`."""

    _session: _LogSession | None = None

    def get_exclusive_output(self) -> str:
        stream = f'the stream "{self.stream}"' if self.stream else "the input's stream"
        return f'{stream} in {FILE_NAME}, and its "in:" can name several stages that give events'

    def open(self, run: Run) -> None:
        self._session = _LogSession(self, run)

    def process(
        self,
        tracks: Tracks | None,
        frame: Frame | None = None,
        detections: Detections | None = None,
        events: Events | None = None,
    ) -> None:
        if session := self._session:
            session.update(frame, detections, tracks, events)

    def finish(self) -> None:
        if session := self._session:
            session.finish()

    def close(self) -> None:
        if session := self._session:
            self._session = None
            session.close()

    def summary(self) -> dict[str, Any]:
        session = self._session
        counts = {"events": dict(session.event_counts.most_common())} if session and session.event_counts else {}
        return counts | {"people_blurred": bool(session and session.redactor)}


class _LogSession:
    """The state of one run."""

    def __init__(self, options: EventLog, run: Run) -> None:
        assert run.out is not None
        self._options, self._run = options, run
        self._writer = LogWriter(run.out / FILE_NAME, write_ahead=not run.shared_output)
        self._sampler, self._buffer, self.event_counts = TrackSampler(), FrameBuffer(), Counter[str]()
        self.redactor = Redactor(run.classes) if run.blur_people else None
        self._media = MediaWriter(self._writer, self._buffer, self.redactor, options.reserve_mb * 1e6)
        # Retention deletes only the images of events, so a live camera saves no still.
        self._still = None if run.live_stream else StillWriter(run.out / STILL_FILE, self._buffer, self.redactor)
        self._saves_media = any(event_type != "none" for event_type in (*options.snapshots, *options.clips))
        self._newest_s = self._committed_s = -math.inf
        self._has_images = self._finished = False
        self._index: IndexWriter | None = None

    def update(self, frame: Frame | None, detections: Detections | None, tracks: Tracks | None, events: Events | None) -> None:
        samples = list(self._sampler.update(tracks.committed)) if tracks else []
        if not self._writer.has_stream:
            if frame is None and not samples:
                return
            self._begin_stream(frame.stamp if frame else samples[0].stamp)
        event_ids = self._writer.write(samples, events)
        if events and event_ids:
            self.event_counts.update(event.type for event in events.events)
        self._has_images |= frame is not None and frame.picture is not None
        if frame and (self._saves_media or self._index):
            self._buffer.add_frame(frame)
        if self._index:
            self._index.update(samples, self._buffer)
        self._committed_s = samples[-1].stamp.time_s if samples else self._committed_s
        if not (self._saves_media and self._has_images):
            self._buffer.evict_frames(self._committed_s, ())
            return
        if self.redactor:
            self.redactor.update(frame, detections, tracks)
        if frame:
            self._newest_s = frame.stamp.time_s
        for sample in samples:
            self._buffer.attach_boxes(sample)
        if events and event_ids:
            self._request_media(event_ids, events)
        if samples or event_ids:
            self._write_media(min(self._committed_s, self._newest_s - BLUR_WINDOW_S))
        self._trim_buffer(events.pending_s if events else ())

    def finish(self) -> None:
        self._write_media(math.inf)
        self._finished = True
        if lost_count := self._media.skipped_count + self._writer.evicted_count:
            self._run.damage.append(f"the disk is nearly full: {lost_count} clips and snapshots were discarded")

    def close(self) -> None:
        try:
            self._media.discard_clips()
            if self._index and (error := self._index.finish()):
                self._run.damage.append(f"some tracks are not searchable: {error}")
        finally:
            self._writer.close(self._finished)

    def _begin_stream(self, stamp: Stamp) -> None:
        latitude_deg, longitude_deg = self._options.location_deg or (None, None)
        metadata = {"latitude_deg": latitude_deg, "longitude_deg": longitude_deg, "blurred": self.redactor is not None}
        name = self._options.stream or PurePath(stamp.source).name or self._options.camera
        self._writer.begin_stream(name, self._options.camera, **metadata)
        if self._options.search:
            summarizer = TrackSummarizer(self._options.location_deg, self._run.classes, self._run.blur_people)
            path = self._writer.path.with_name(search_index.FILE_NAME)
            self._index = IndexWriter(path, name, summarizer, saves_thumbnails=bool(set(self._options.snapshots) - {"none"}))

    def _request_media(self, event_ids: list[int], events: Events) -> None:
        options, rules = self._options, events.rulebook.options if events.rulebook else {}
        self._media.geometries = {**rules.get("lines", {}), **rules.get("zones", {})}
        for event_id, event in zip(event_ids, events.events, strict=True):
            if event.type in options.snapshots or "all" in options.snapshots:
                self._media.request_snapshot(event_id, event)
            if event.type in options.clips or "all" in options.clips:
                self._media.request_clip(event_id, event, options.lead_in_s, options.tail_s)

    def _write_media(self, ready_s: float) -> None:
        self._media.write_pending(ready_s)
        if self._still:
            self._still.update(ready_s)

    def _trim_buffer(self, pending_s: tuple[float, ...]) -> None:
        lead_in_s, tail_s = self._options.lead_in_s, self._options.tail_s
        pending = [(time_s - lead_in_s, time_s + tail_s) for time_s in pending_s]
        self._buffer.compress_frames(self._committed_s - EVENT_LATENCY_S)
        self._buffer.evict_frames(self._committed_s - MAX_SNAPSHOT_AGE_S - lead_in_s, pending)
