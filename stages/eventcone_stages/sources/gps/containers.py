"""Reads the parts of an MP4 or MPEG-TS file that are not video or audio, without decoding it."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.stream import Discard, Stream

from eventcone_stages.media.decoder import open_container

MAX_READ_BYTES = 4 << 20
"""For one box or trailer: eight hours of records at one a second."""
MAX_BOX_COUNT = 100_000
TS_PACKET_BYTES = 188
TS_PROBE_BYTES = 16 << 20
"""Two seconds of 4K video. A camera with GPS writes a record each second."""
_PRIVATE_STREAM_START = b"\0\0\1\xbf"


@dataclass(frozen=True)
class Box:
    """An MP4 box of `file`, whose content is the bytes from `start` to `stop`."""

    file: BinaryIO
    name: bytes
    start: int
    stop: int

    def read_content(self, max_bytes: int = MAX_READ_BYTES) -> bytes:
        """Return the content, up to `max_bytes`."""
        return read_bytes(self.file, self.start, min(self.stop - self.start, max_bytes))

    def iterate_children(self) -> Iterator[Box]:
        """Yield the boxes in the content, up to the first invalid header or movie fragment."""
        position = self.start
        for _ in range(MAX_BOX_COUNT):
            size, name, large_size = struct.unpack(">I4sQ", read_bytes(self.file, position, 16).ljust(16, b"\0"))
            size, header_size = (large_size, 16) if size == 1 else (size, 8)
            if size < header_size or position + header_size > self.stop or name == b"moof":
                return
            yield Box(self.file, name, position + header_size, min(position + size, self.stop))
            position = min(position + size, self.stop)

    def read_descendant(self, *names: bytes) -> bytes:
        """Return the content of the first box at the path `names`; empty if there is none."""
        if not names:
            return self.read_content()
        return next((box.read_descendant(*names[1:]) for box in self.iterate_children() if box.name == names[0]), b"")


def read_bytes(file: BinaryIO, position: int, byte_count: int) -> bytes:
    """Return up to `byte_count` bytes of `file` from `position`."""
    file.seek(position)
    return file.read(byte_count)


def count_sample_bytes(track: Box) -> int:
    """Return the total size of the samples of a `trak` box."""
    table = track.read_descendant(b"mdia", b"minf", b"stbl", b"stsz").ljust(12, b"\0")
    common_size, count = struct.unpack_from(">4x2I", table)
    return common_size * count or int(np.frombuffer(table, ">u4", len(table) // 4)[3:].sum())


def find_unindexed_ranges(path: Path, media: Box) -> list[tuple[int, int]]:
    """Return the (start, stop) byte ranges in the `mdat` box `media` of the MP4 at `path` that belong to no sample."""
    with open_container(path) as container:
        samples = [(entry.pos, entry.pos + entry.size) for stream in container.streams for entry in stream.index_entries]
    bounds = [(0, media.start), *sorted(sample for sample in samples if media.start <= sample[0] < media.stop), (media.stop, 0)]
    return [(start, stop) for (_, start), (stop, _) in pairwise(bounds) if start < stop]


def read_packets(path: Path, is_selected: Callable[[Stream], bool]) -> Iterator[tuple[float, float, bytes]]:
    """Yield (time, duration, bytes) from the first stream that `is_selected`. The video's decoder reports corruption."""
    with suppress(av.FFmpegError), open_container(path) as container:
        selected = list(islice(filter(is_selected, container.streams), 1))
        for stream in container.streams:
            stream.discard = Discard.default if stream in selected else Discard.all
        for packet in container.demux(*selected) if selected else ():
            if packet.size and packet.pts is not None:
                tick_s = float(packet.time_base)
                yield packet.pts * tick_s, (packet.duration or 0) * tick_s, bytes(packet)


def read_private_payloads(file: BinaryIO) -> Iterator[bytes]:
    """Yield the start of each private_stream_2 payload in an MPEG-TS `file`, if one is within `TS_PROBE_BYTES`.

    The program map may omit this stream and the format has no index, so the file is read sequentially.
    """
    file.seek(0)
    has_payload = False
    while (has_payload or file.tell() < TS_PROBE_BYTES) and (chunk := file.read(TS_PACKET_BYTES << 12)):
        packets = np.frombuffer(chunk, np.uint8, len(chunk) - len(chunk) % TS_PACKET_BYTES).reshape(-1, TS_PACKET_BYTES)
        for packet in map(bytes, packets[packets[:, 1] & 0x40 != 0]):  # those that start a payload
            payload = packet[5 + packet[4] if packet[3] & 0x20 else 4 :]  # after the adaptation field
            if payload.startswith(_PRIVATE_STREAM_START):
                has_payload = True
                yield payload[6:]
