"""Finds the GPS records inside a clip, and selects the parser for them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite, nan
from pathlib import Path
from typing import BinaryIO

import numpy as np

from eventcone_stages.errors import InputError
from eventcone_stages.sources.gps import containers, gpmf
from eventcone_stages.sources.gps.containers import Box, read_bytes
from eventcone_stages.sources.gps.makers import blackvue, ligogps, novatek, seventy_mai, sigmastar, thinkware, vueroid
from eventcone_stages.sources.gps.nmea import parse_rmc_sentences
from eventcone_stages.sources.gps.records import Record, UnsupportedFormatError, make_clip_track
from eventcone_stages.sources.gps.track import GpsTrack, make_track
from eventcone_stages.sources.gps.velocity import MPS_PER_UNIT

_KNOTS, _KMH = MPS_PER_UNIT["knots"], MPS_PER_UNIT["km/h"]
_BLOCK_BYTES = 256
"""Of a `freeGPS ` block, whose remainder is padding."""
_MAX_GAP_BYTES = 1 << 17
"""Read from each range between two samples: two of the largest blocks."""
_SAMPLE_BYTES = range(32, 2048)
"""Of a GPS sample in an `ssmd` track. Smaller ones are an accelerometer's of unknown scale, and larger ones thumbnails."""
_UNSUPPORTED_BOXES = {b"gps0": "Ambarella gps0 box", b"GPS ": "70mai Pro GPS box", b"gdat": "Nextbase gdat box"}
_UNSUPPORTED_TRACKS = {
    b"camm": "camm track",
    b"RVMI": "RegistratorViewer RVMI track",
    b"gpmd": "gpmd track that is not GoPro's",
}


@dataclass(frozen=True)
class _Layout:
    parse: Callable[[bytes], Record | None]
    mps_per_unit: float
    is_utc: bool = False
    infer_unit: bool = False
    is_unreliable: Callable[[Sequence[Record]], bool] = lambda _: False


_LIGO_LINE = _Layout(ligogps.parse_line, _KMH, infer_unit=True)
_BLOCK_LAYOUTS = (_Layout(seventy_mai.parse_block, nan), _Layout(novatek.parse_block, _KNOTS))
_TS_LAYOUTS = (_LIGO_LINE, _Layout(novatek.parse_record, _KNOTS))


def read_embedded_track(path: Path, duration_s: float, near_s: float | None = None) -> GpsTrack | None:
    """Return the track inside the clip at `path`, which plays for `duration_s`; None if it has no records.

    `near_s`, its approximate UTC time, completes partial dates. Records that no parser decodes raise
    `UnsupportedFormatError`. The track may have no fix.
    """
    try:
        with path.open("rb") as file:
            return _ClipReader(path, file, duration_s, near_s).read_track()
    except OSError as error:
        raise InputError(f"{path}: its GPS cannot be read: {error.strerror}") from None


@dataclass
class _ClipReader:
    path: Path
    file: BinaryIO
    duration_s: float
    near_s: float | None

    def __post_init__(self) -> None:
        self._byte_count = self.path.stat().st_size
        self._unsupported_formats: list[str] = []

    def read_track(self) -> GpsTrack | None:
        is_ts = read_bytes(self.file, 0, 3 * containers.TS_PACKET_BYTES)[:: containers.TS_PACKET_BYTES] == b"GGG"
        best = None
        for track in filter(None, [self._read_ts()] if is_ts else self._read_mp4()):
            if len(track.times_s):
                return track
            best = best or track
        if best is None and self._unsupported_formats:
            raise UnsupportedFormatError(f"{self.path}: its GPS format is not supported: {self._unsupported_formats[0]}")
        return best

    def _read_ts(self) -> GpsTrack | None:
        payloads = list(containers.read_private_payloads(self.file))
        if plain := [
            payload for payload in payloads if not payload.startswith(ligogps.SIGNATURE) or ligogps.parse_line(payload)
        ]:
            return self._parse_payloads(plain, _TS_LAYOUTS, "MPEG-TS private stream")
        return self._parse_payloads(payloads, (), "obfuscated LigoGPS stream")

    def _read_mp4(self) -> Iterator[GpsTrack | None]:
        boxes = list(Box(self.file, b"", 0, self._byte_count).iterate_children())
        if not (movie := next((box for box in boxes if box.name == b"moov"), None)):
            return
        self._unsupported_formats += [_UNSUPPORTED_BOXES[box.name] for box in boxes if box.name in _UNSUPPORTED_BOXES]
        tracks = (box for box in movie.iterate_children() if box.name == b"trak")
        yield from (self._read_data_track(track, index) for index, track in enumerate(tracks))
        yield self._read_trailer(max(box.stop for box in boxes if box.name in (b"moov", b"mdat")))
        yield self._parse_payloads(self._read_blocks(movie, boxes), _BLOCK_LAYOUTS, "freeGPS blocks of an unknown layout")
        yield from (self._read_blackvue_box(box) for box in boxes if box.name == b"free")

    def _read_blocks(self, movie: Box, boxes: list[Box]) -> list[bytes]:
        """Return the `freeGPS ` blocks from the index in `movie`, else the top-level `boxes`, else between the samples."""
        index = movie.read_descendant(b"gps ")[8:]  # the position and size of each block
        positions = np.frombuffer(index, ">u4", len(index) // 4)[::2].tolist()
        blocks = [next(_split_blocks(read_bytes(self.file, position, _BLOCK_BYTES)), b"") for position in positions]
        if any(blocks):
            return blocks
        if blocks := [block for box in boxes if box.name == b"free" for block in _split_blocks(box.read_content(_BLOCK_BYTES))]:
            return blocks
        media = max((box for box in boxes if box.name == b"mdat"), key=lambda box: box.stop - box.start, default=None)
        sample_bytes = sum(containers.count_sample_bytes(box) for box in movie.iterate_children() if box.name == b"trak")
        if media is None or media.stop - media.start - sample_bytes < _BLOCK_BYTES:
            return []
        ranges = containers.find_unindexed_ranges(self.path, media)
        gaps = (read_bytes(self.file, start, min(stop - start, _MAX_GAP_BYTES)) for start, stop in ranges)
        return [block for gap in gaps for block in _split_blocks(gap)]

    def _read_trailer(self, start: int) -> GpsTrack | None:
        trailer = read_bytes(self.file, max(start, self._byte_count - containers.MAX_READ_BYTES), containers.MAX_READ_BYTES)
        return self._parse_payloads(ligogps.split_trailer(trailer), [_LIGO_LINE], "obfuscated LigoGPS trailer")

    def _read_blackvue_box(self, box: Box) -> GpsTrack | None:
        log, acceleration = box.read_descendant(b"gps "), blackvue.parse_accelerations(box.read_descendant(b"3gf "))
        if records := parse_rmc_sentences(log):
            track = make_clip_track(records, None, self.duration_s, _KNOTS, is_utc=True)
            return replace(track, acceleration=acceleration)
        if log.strip(b"\0\r\n ") and b"$G" not in log:
            self._unsupported_formats.append("gps box that is not NMEA")
        return replace(make_track([], dated=False), acceleration=acceleration) if acceleration else None

    def _read_data_track(self, track: Box, stream_index: int) -> GpsTrack | None:
        handler = track.read_descendant(b"mdia", b"hdlr")
        sample_format = track.read_descendant(b"mdia", b"minf", b"stbl", b"stsd")[12:16]
        if gpmf.HANDLER_NAME.encode() in handler:
            return gpmf.read_gpmf(self.path)
        if sample_format == b"ssmd":
            parse_sigmastar = partial(sigmastar.parse_sample, near_s=self.near_s)
            layouts = [
                _Layout(ligogps.parse_packed_sample, _KNOTS, infer_unit=True),
                _Layout(parse_sigmastar, _KMH, is_utc=True, is_unreliable=sigmastar.is_signal_weak),
            ]
        elif handler[8:12] == b"tvxt":
            layouts = [_Layout(vueroid.parse_sample, _KMH)]
        elif sample_format in (b"tx3g", b"text"):
            layouts = [_Layout(thinkware.parse_cue, _KNOTS, is_utc=True)]
        else:
            self._unsupported_formats += [_UNSUPPORTED_TRACKS[sample_format]] if sample_format in _UNSUPPORTED_TRACKS else []
            return None
        packets = containers.read_packets(self.path, lambda stream: stream.index == stream_index)
        samples = {time_s: sample for time_s, _, sample in packets if len(sample) in _SAMPLE_BYTES or b"PNDM" in sample[:8]}
        name = f"{sample_format.decode('latin-1')} track of an unknown layout"
        if sample_format in (b"tx3g", b"text"):  # other subtitles are for people
            name = "Garmin PNDM track" if any(b"PNDM" in sample[:8] for sample in samples.values()) else ""
        return self._parse_payloads(list(samples.values()), layouts, name, list(samples))

    def _parse_payloads(
        self, payloads: list[bytes], layouts: Sequence[_Layout], format_name: str, offsets_s: list[float] | None = None
    ) -> GpsTrack | None:
        """Parse `payloads` with the one of `layouts` that decodes the most. If none does, record `format_name`."""
        candidates = [(layout, [layout.parse(payload) if payload else None for payload in payloads]) for layout in layouts]
        layout, parsed = max(candidates, key=lambda candidate: _count_records(candidate[1]), default=(None, []))
        if layout is None or not any(parsed):
            self._unsupported_formats += [format_name] if format_name and any(map(any, payloads)) else []
            return None
        records = [record or Record() for record in parsed]
        if layout.is_unreliable(records):
            raise InputError(f"{self.path}: its GPS signal is so weak that the receiver may report motion while parked")
        return make_clip_track(records, offsets_s, self.duration_s, layout.mps_per_unit, layout.is_utc, layout.infer_unit)


def _split_blocks(data: bytes) -> Iterator[bytes]:
    """Yield the `freeGPS ` blocks in `data`, each from its signature on."""
    return ((novatek.SIGNATURE + block)[:_BLOCK_BYTES] for block in data.split(novatek.SIGNATURE)[1:])


def _count_records(records: Sequence[Record | None]) -> tuple[int, int]:
    """Return how many `records` have a position, and how many were decoded."""
    return sum(isfinite(record.latitude_deg) for record in records if record), sum(map(bool, records))
