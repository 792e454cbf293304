"""Writes each camera's records around a small clip. The drive goes due north at 15 m/s from 10:00:00 UTC."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import partial, reduce
from operator import xor

import av

from media.video_helpers import FPS, make_images, write_video

START = datetime(2030, 7, 1, 10, tzinfo=UTC)
SPEED = 15.0
KNOTS = SPEED * 3600 / 1852
LONGITUDE = -70.25
METRES_PER_DEG = 111_194.9
ZONE_HOURS = 2
CLIP_NAME = "20300701_120000"
CARD_CLIP_NAME = "NO20300701-120000-000001F.MP4"
BUMP_SECOND, BUMP_G = 4, 0.75


def get_latitude(second):
    return -33.5 + SPEED * second / METRES_PER_DEG


def get_time(second, hours=0):
    return START + timedelta(hours=hours, seconds=second)


def get_minutes(second):
    """The latitude as ddmm.mmmm, south."""
    return 3300 + (-get_latitude(second) - 33) * 60


def get_acceleration(second, counts_per_g=1):
    return [counts_per_g * value for value in (BUMP_G * (second == BUMP_SECOND), 1, 0)]


def make_gpx(seconds, hours=0):
    points = "".join(
        f'<trkpt lat="{get_latitude(s):.8f}" lon="-70.25"><time>{get_time(s, hours):%Y-%m-%dT%H:%M:%SZ}</time></trkpt>\n'
        for s in seconds
    )
    return f'<?xml version="1.0"?>\n<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>{points}</trkseg></trk></gpx>'


def make_nmea(seconds, kind="RMC", prefix=""):
    lines = []
    for s in seconds:
        position = f"{get_minutes(s):.6f},S,07015.000000,W"
        rest = f"A,{position},{KNOTS:.3f},0.0,010730,,,A" if kind == "RMC" else f"{position},1,08,0.9,5,M,,M,,"
        body = f"GN{kind},{get_time(s):%H%M%S}.00,{rest}"
        lines.append(f"{prefix}${body}*{reduce(xor, body.encode()):02X}\n")
    return "".join(lines)


def pack_box(name, content):
    return struct.pack(">I4s", len(content) + 8, name) + content


def pack_block(content):
    return pack_box(b"free", (b"freeGPS " + content).ljust(256, b"\0"))


def pack_novatek_record(second, hours=0, has_fix=True):
    time = get_time(second, hours)
    fix = (b"ASW", get_minutes(second), 7015, KNOTS, 0) if has_fix else (b"V00", 0, 0, 0, 0)
    return struct.pack("<6I3sx4f", time.hour, time.minute, time.second, time.year - 2000, time.month, time.day, *fix)


def pack_novatek(second, padding=36, **options):
    return pack_block(b"L".ljust(padding, b"\0") + pack_novatek_record(second, **options))


def pack_vantrue(second):
    return pack_block(
        struct.pack("<16xc63x3i", b"A", *map(round, get_acceleration(second, 1000))) + make_nmea([second]).encode()
    )


def pack_70mai_block(second):
    position = round(get_latitude(second) * 1e7), round(LONGITUDE * 1e7)
    return pack_block(struct.pack("<H2xHH10xc4i", 493, 3, 493, b"A", *position, 0, 45))


def format_ligo_line(second, speed=SPEED * 3.6):
    position = f"S:{-get_latitude(second):.6f} W:070.250000"
    acceleration = "x:{:.2f} y:{:.2f} z:{:.2f}".format(*get_acceleration(second))
    return f"{get_time(second, ZONE_HOURS):%Y/%m/%d %H:%M:%S} {position} {speed:.2f} km/h {acceleration} A:0.0 H:17.0".encode()


def pack_ligo_slot(second):
    return (struct.pack(">I", second) + format_ligo_line(second)).ljust(132, b"\0")


def pack_ligo_sample(second):
    """Each group of four characters moves some bits to its control byte, and omits one space."""
    line, packed = bytes(4) + format_ligo_line(second, KNOTS) + b"   ", b""
    for group in re.findall(b"(?s)....", line):
        modes = {0: (0x40, 0, 1, 6, 24), 1: (0x60, 3, 0, 4, 24), 2: (0x80, 3, 12, 0, 16), 3: (0xA0, 1, 6, 24, 0)}
        mode, *masks = modes.get(group.find(b" "), (0xC0, 1, 2, 12, 16))
        stored = [(character ^ 0x20, mask) for character, mask in zip(group, masks, strict=True) if mask]
        packed += bytes([mode | sum(value & mask for value, mask in stored), *(value & ~mask for value, mask in stored)])
    return (
        bytes(32) + b"\0\x98SKIPLIGOGPSINFO\0\0\0\0\5\5\0\0\0####" + struct.pack("<I", len(packed)) + packed.ljust(132, b"\0")
    )


def pack_thinkware(second):
    counts = ",".join(f"{count:03.0f}" for count in get_acceleration(second, 128))
    cue = f"gsensori,4,512,{counts};{make_nmea([second])[1:]};CAR,0,0,0,0.0,0".encode()
    return struct.pack(">H", len(cue)) + cue


def pack_sigmastar(second, has_fix=True):
    time = get_time(second)
    fix = (get_latitude(second), LONGITUDE, 54, 0x057E) if has_fix else (4294967295, 4294967295, 0xFFFF, 0x047E)
    return struct.pack("<2d4x2H5B11x", *fix, time.day, time.hour, time.minute, time.second, 0)


def pack_vueroid(second):
    clock_s = int(get_time(second, ZONE_HOURS).timestamp())
    return struct.pack("<40x3f4x3fI", *get_acceleration(second), 54, get_minutes(second), 7015, clock_s)


def pack_blackvue_accelerations(seconds):
    samples = (struct.pack(">I3h", 1000 * s, *map(round, get_acceleration(s, 128))) for s in seconds)
    return b"".join(samples) + b"\xff" * 10 + bytes(35)


def format_blackvue_line(second):
    return make_nmea([second], prefix=f"[{get_time(second, ZONE_HOURS).timestamp() * 1000:.0f}]").encode()


def format_mivue_lines(second):
    return (make_nmea([second]) + "$GSENSORD,{:.3f},{:.3f},{:.3f}\n".format(*get_acceleration(second))).encode()


def format_escort_line(second):
    acceleration = "{:.2f},{:.2f},{:.2f}".format(*get_acceleration(second, 1.5))
    return f"A,{get_time(second):%d%m%y,%H%M%S},{get_minutes(second):.5f},S,7015.0000,W,54.00,{acceleration};\n".encode()


def format_70mai_line(second, name=CARD_CLIP_NAME):
    acceleration = "{:.0f},{:.0f},{:.0f}".format(*get_acceleration(second, 100))
    fix = f"A,{get_latitude(second):.6f},-70.25,0,1500"
    return f"{get_time(second, -8).timestamp():.0f},{fix},{acceleration},{name},0,0,0\n".encode()


def write_clip(path, duration_s):
    return write_video(path, make_images(0, round(duration_s * FPS)))


def write_track(path, payloads, duration_s, handler=b"meta", sample_format=b"ssmd"):
    """Write a clip with `payloads` as the evenly spaced samples of a second track."""

    def add_samples(video):
        stream = video.container.add_data_stream("bin_data")
        stream.metadata["handler_name"] = "Telemetry"
        stream.time_base, step_ms = Fraction(1, 1000), round(1000 * duration_s / len(payloads))
        for index, payload in enumerate(payloads):
            packet = av.Packet(payload)
            packet.stream, packet.time_base = stream, Fraction(1, 1000)
            packet.pts, packet.dts, packet.duration = step_ms * index, step_ms * index, step_ms
            video.container.mux(packet)

    data = write_video(
        path, make_images(0, round(duration_s * FPS)), setup=add_samples, muxer={"max_interleave_delta": "0"}
    ).read_bytes()
    start = data.rindex(b"trak")
    track = re.sub(rb"(?s)(hdlr.{8})meta", rb"\g<1>" + handler, data[start:], count=1).replace(b"gpmd", sample_format)
    path.write_bytes(data[:start] + track)
    return path


def write_blocks(path, payloads, duration_s, has_index=True):
    """Write a clip with `payloads` between its frames, in no track."""
    data = write_track(path, payloads, duration_s).read_bytes()
    with av.open(path) as container:
        entries = b"".join(struct.pack(">2I", entry.pos, entry.size) for entry in container.streams[1].index_entries)
    movie_start = data.rindex(b"moov") - 4
    movie = b"skip".join(data[movie_start + 8 :].rsplit(b"trak", 1))
    index = pack_box(b"gps ", struct.pack(">2I", 0x101, len(payloads)) + entries) if has_index else b""
    path.write_bytes(data[:movie_start] + pack_box(b"moov", movie + index))
    return path


def write_appended(path, payloads, duration_s, wrap=lambda data: data):
    path.write_bytes(write_clip(path, duration_s).read_bytes() + wrap(b"".join(payloads)))
    return path


def wrap_ligo_trailer(slots):
    obfuscated = b"SKIPLIGOGPSINFO\0\0\0\0\5\xff\xff\0\0" + b"####i".ljust(132, b"\0") * 3
    return bytes(50) + obfuscated + b"****\0\0k\4\0\0\0\0SKIPLIGOGPSINFO     \0\0\0\x08" + slots + b"####\0\0\0\0"


def wrap_blackvue_box(log):
    children = pack_box(b"cprt", b"camera") + pack_box(b"gps ", log + bytes(99))
    return pack_box(b"free", children + pack_box(b"3gf ", pack_blackvue_accelerations(range(8))))


def write_ts(path, payloads, duration_s):
    """Write a clip with each of `payloads` in a private stream that the program map does not list."""
    packets = re.findall(b"(?s).{188}", write_clip(path, duration_s).read_bytes())
    step = len(packets) // len(payloads)
    for index, payload in reversed(list(enumerate(payloads))):
        stuffing = b"\x19\x40".ljust(26, b"\xff")
        packets.insert(3 + index * step, b"GC\0\x30" + stuffing + b"\0\0\1\xbf\0\x98" + payload.ljust(152, b"\0"))
    path.write_bytes(b"".join(packets))
    return path


def write_sidecar(path, payloads, duration_s, suffix, header=b""):
    path.with_suffix(suffix).write_bytes(header + b"".join(payloads))
    return write_clip(path, duration_s)


def write_blackvue_sidecars(path, payloads, duration_s):
    path.with_suffix(".3gf").write_bytes(pack_blackvue_accelerations(range(8)))
    return write_sidecar(path, payloads, duration_s, ".gps")


def write_70mai_card(path, payloads, duration_s):
    (directory := path.parent / "Normal/Front").mkdir(parents=True)
    (path.parent / "GPSData000001.txt").write_bytes(b"$V02\n" + b"".join(payloads))
    return write_clip(directory / CARD_CLIP_NAME, duration_s)


@dataclass(frozen=True)
class CameraFormat:
    pack_record: Callable
    write: Callable
    has_accelerometer: bool = False
    suffix: str = ".mp4"

    def write_drive(self, directory, seconds=range(8), duration_s=8):
        return self.write(directory / (CLIP_NAME + self.suffix), [self.pack_record(s) for s in seconds], duration_s)


FORMATS = {
    "novatek": CameraFormat(pack_novatek, write_blocks),
    "novatek without index": CameraFormat(pack_novatek, partial(write_blocks, has_index=False)),
    "novatek top level": CameraFormat(pack_novatek, write_appended),
    "novatek ts": CameraFormat(partial(pack_novatek_record, hours=ZONE_HOURS), write_ts, suffix=".ts"),
    "viofo": CameraFormat(partial(pack_novatek, padding=4, hours=ZONE_HOURS), write_blocks),
    "vantrue": CameraFormat(pack_vantrue, write_blocks, True),
    "70mai blocks": CameraFormat(pack_70mai_block, write_blocks),
    "70mai card": CameraFormat(format_70mai_line, write_70mai_card, True),
    "blackvue box": CameraFormat(format_blackvue_line, partial(write_appended, wrap=wrap_blackvue_box), True),
    "blackvue sidecars": CameraFormat(format_blackvue_line, write_blackvue_sidecars, True),
    "thinkware": CameraFormat(pack_thinkware, partial(write_track, handler=b"sbtl", sample_format=b"tx3g"), True),
    "ligogps trailer": CameraFormat(pack_ligo_slot, partial(write_appended, wrap=wrap_ligo_trailer), True),
    "ligogps track": CameraFormat(pack_ligo_sample, write_track, True),
    "ligogps ts": CameraFormat(lambda second: b"normal:" + format_ligo_line(second), write_ts, True, ".ts"),
    "sigmastar": CameraFormat(pack_sigmastar, write_track),
    "vueroid": CameraFormat(pack_vueroid, partial(write_track, handler=b"tvxt", sample_format=b"mp4s"), True),
    "escort": CameraFormat(format_escort_line, partial(write_sidecar, suffix=".map"), True),
    "mivue": CameraFormat(format_mivue_lines, partial(write_sidecar, suffix=".NMEA"), True),
}
