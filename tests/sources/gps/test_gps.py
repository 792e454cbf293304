"""A car that goes due north at 15 m/s from 10:00:00 UTC, in every kind of log."""

import struct
from datetime import UTC, datetime
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.errors import InputError
from eventcone_stages.sources.gps.files import read_track
from eventcone_stages.sources.gps.gpmf import parse_packets
from eventcone_stages.sources.gps.track import make_track
from media.video_helpers import make_images, read_video, write_video
from sources.gps.dashcam_records import METRES_PER_DEG, SPEED, START, get_latitude, get_time, make_gpx, make_nmea


def make_csv(header, row):
    return lambda seconds: "\n".join([header, *(row(s) for s in seconds)])


LOGS = {
    "a.gpx": make_gpx,
    "bom.gpx": lambda seconds: "\ufeff\r\n" + make_gpx(seconds).replace("\n", "\r\n"),
    "a.nmea": make_nmea,
    "prefixed.gps": lambda seconds: make_nmea(seconds, prefix="[1909130400000]"),
    "gga.txt": lambda seconds: make_nmea(seconds, "GGA").lower(),
    "iso.csv": make_csv("time,lat,lon", lambda s: f"{get_time(s, 2):%Y-%m-%dT%H:%M:%S}+02:00,{get_latitude(s)},-70.25"),
    "epoch.csv": make_csv(
        "Timestamp,Latitude,Longitude,Speed", lambda s: f"{get_time(s).timestamp() * 1e3},{get_latitude(s)},-70.25,54"
    ),
    "german.csv": make_csv(
        "Fahrt 1\n\nDate;Time;Latitude (°);Longitude (°);Speed (km/h)",
        lambda s: f"{get_time(s):%d.%m.%Y;%H:%M:%S};" + f"{-get_latitude(s):.7f} S;70.25 W;54.0".replace(".", ","),
    ),
    "us.csv": make_csv(
        "UTC,LAT,LNG,speed_mph", lambda s: f"{get_time(s):%m/%d/%Y %I:%M:%S %p},{get_latitude(s)},-70.25,33.554"
    ),
    "days.csv": make_csv("time,lat,lon", lambda s: f"{get_time(s).timestamp() / 86400 + 25569},{get_latitude(s)},-70.25"),
}


def write_log(directory, name, text):
    (directory / name).write_text(text, encoding="utf-8", newline="")
    return directory / name


def assert_expected_fix(fix, second):
    assert (fix.latitude_deg - get_latitude(second)) * METRES_PER_DEG == pytest.approx(0, abs=0.2)
    assert (fix.longitude_deg, fix.speed_mps) == pytest.approx((-70.25, SPEED), rel=2e-3)
    assert min(fix.course_deg, 360 - fix.course_deg) < 1


@pytest.mark.parametrize("name", LOGS)
def test_every_log_format_gives_the_same_track(tmp_path, name):
    track = read_track(write_log(tmp_path, name, LOGS[name](range(10))), [], START.timestamp() + 7200)
    assert track.start_s == pytest.approx(START.timestamp(), abs=0.01)
    assert_expected_fix(track.interpolate_fix(4.5), 4.5)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", LOGS["us.csv"](range(3)), 'a.csv:2: "07/01/2030" may have the day or the month first'),
        ("a.csv", "time,lat,lon\n2030-07-01 10:00,1,2", "a.csv:2: .* with its seconds"),
        ("a.csv", "time,lat,lon\n0,1,2\n1,3330.5,2", "a.csv:3: latitude must be in decimal degrees"),
        ("a.csv", "time,lat\n0,1", "no column for longitude"),
        ("a.gpx", '<gpx><trkpt lat="1" lon="2"/></gpx>', "no times"),
        ("a.gpx", "words", "not a GPX file"),
        ("a.nmea", "words", "no NMEA sentence"),
    ],
)
def test_unusable_log_raises_with_its_cause(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_track(write_log(tmp_path, name, text), [])


def test_truncated_gpx_and_corrupt_sentence_keep_the_other_fixes(tmp_path):
    warnings = []
    assert len(read_track(write_log(tmp_path, "a.gpx", make_gpx(range(10))[:-60]), warnings).times_s) == 9
    assert "broken off" in warnings[0]
    garbled = make_nmea(range(10)).replace("07015", "07915", 1)
    assert len(read_track(write_log(tmp_path, "a.nmea", garbled), []).times_s) == 9


def test_rows_with_no_position_are_moments_with_no_fix(tmp_path):
    text = LOGS["iso.csv"](range(6)).replace(str(get_latitude(1)), "n/a").replace(str(get_latitude(3)), "")
    assert read_track(write_log(tmp_path, "a.csv", text), []).times_s.tolist() == [0, 2, 4, 5]


def test_gaps_and_outliers_give_no_fix_and_no_spurious_speed():
    rows = [(s, get_latitude(s), -70.25, np.nan, np.nan) for s in [*range(10), *range(40, 50)]]
    rows[4] = (4, 10.0, 10.0, np.nan, np.nan)
    track = make_track(rows)
    assert track.interpolate_fix(25) is None and track.interpolate_fix(51) is None
    for second in (3.5, 4, 9, 40):
        assert_expected_fix(track.interpolate_fix(second), second)


@given(st.floats(0, 359), st.floats(1, 60), st.floats(-70, 70), st.sampled_from([0.0, 179.9999, -60.0]))
def test_speed_and_course_come_from_positions_anywhere(course, speed, north, east):
    step = speed / METRES_PER_DEG * np.array([np.cos(np.radians(course)), np.sin(np.radians(course))])
    positions = [(north + s * step[0], (east + s * step[1] / np.cos(np.radians(north)) + 180) % 360 - 180) for s in range(6)]
    fix = make_track([(s, *position, np.nan, np.nan) for s, position in enumerate(positions)]).interpolate_fix(2.5)
    assert fix.speed_mps == pytest.approx(speed, rel=1e-3)
    assert abs((fix.course_deg - course + 180) % 360 - 180) < 0.1


@pytest.mark.parametrize(
    ("clip", "log", "seconds", "options"),
    [
        ("drive.MP4", "DRIVE.GPX", range(7), {}),
        ("20300701_120000_NR.mp4", "20300701_120000_N.gpx", range(-20, 30), {}),
        ("20300701_120041.mp4", "20300701_120041.gpx", range(6), {}),
        ("20300701_153000.mp4", "20300701_153000.gpx", range(-1, 7), {}),
        ("20300701_120000.mp4", "my day.gpx", range(-4000, 4000, 2), {"time_zone": "Europe/Berlin"}),
        ("drive.mp4", "other.gpx", range(-9, 30), {"gps": "other.gpx", "start_time": "2030-07-01T10:00:00Z"}),
    ],
    ids=["no clock", "zone unknown", "clock drifts", "half-hour zone", "a day's log", "named"],
)
def test_sidecar_log_gives_position_and_utc(tmp_path, monkeypatch, clip, log, seconds, options):
    monkeypatch.chdir(tmp_path)
    write_log(tmp_path, log, make_gpx(seconds))
    frames, warnings, summary = read_video(write_video(tmp_path / clip, make_images(0, 60)), **options)
    assert_expected_fix(frames[35].stamp.fix, 3.5)
    assert frames[35].stamp.utc_s == pytest.approx(get_time(3.5).timestamp(), abs=1e-3)
    assert frames[35].stamp.utc_origin == ("option" if "start_time" in options else "gps")
    assert not warnings and not summary["time_zone_assumed"] and summary["gps"][0].endswith(log)


def test_a_late_first_fix_is_not_moved_to_the_clips_start(tmp_path):
    write_log(tmp_path, "20300701_120000.nmea", make_nmea(range(6, 11)))
    frames, _, _ = read_video(write_video(tmp_path / "20300701_120000.mp4", make_images(0, 100)))
    assert frames[20].stamp.fix is None
    assert_expected_fix(frames[80].stamp.fix, 8)


def test_each_clip_of_a_trip_brings_its_own_log(tmp_path):
    for first in (0, 3):
        write_log(tmp_path, f"20300701_12000{first}.nmea", make_nmea(range(first, first + 5)))
        write_video(tmp_path / f"20300701_12000{first}.mp4", make_images(10 * first, 10 * first + 40))
    frames, _, _ = read_video(sorted(tmp_path.glob("*.mp4")))
    for index in (5, 39, 40, 65):
        assert_expected_fix(frames[index].stamp.fix, index / 10)


def test_trip_with_a_late_fix_has_utc_from_its_first_frame(tmp_path):
    paths = [write_video(tmp_path / f"20300701_12000{s}.mp4", make_images(10 * s, 10 * s + 30)) for s in (0, 3)]
    write_log(tmp_path, "20300701_120003.nmea", make_nmea(range(3, 7)))
    frames, _, _ = read_video(paths)
    assert [f.stamp.utc_s - START.timestamp() for f in frames] == pytest.approx(np.arange(60) / 10, abs=1e-3)
    assert frames[0].stamp.fix is None and frames[0].stamp.utc_origin == "gps"


def test_unaligned_or_unreadable_log_is_reported_and_unused(tmp_path):
    path = write_video(tmp_path / "20300701_120000.mp4", make_images(0, 20))
    write_log(tmp_path, "20300701_120000.gpx", make_gpx(range(-8000, 8000, 5)))
    write_log(tmp_path, "20300701_120000.csv", "time,lat,lon\n0,north,2")
    write_log(tmp_path, "20300701_120000.txt", "frame,class,x1,y1,x2,y2,score")
    frames, warnings, _ = read_video(path)
    assert frames[5].stamp.fix is None
    assert len(warnings) == 2 and "set time_zone" in warnings[0] and ".csv:2" in warnings[1]
    with pytest.raises(InputError, match="cannot be read"):
        read_video(path, gps=tmp_path / "gone.gpx")


def pack_record(key, kind, data, size=None):
    size = size or min(len(data), 4)
    return struct.pack(">4scBH", key, kind, size, len(data) // size) + data + bytes(-len(data) % 4)


def pack_telemetry(second, version, fix=3):
    samples = [(round(get_latitude(second + n / 10) * 1e7), -702_500_000, 0, 15_000, 1500) for n in range(10)]
    if version == 5:
        records = [
            pack_record(b"GPSF", b"L", struct.pack(">I", fix)),
            pack_record(b"GPSU", b"U", f"{get_time(second):%y%m%d%H%M%S}.000".encode(), 16),
            pack_record(b"GPSP", b"S", struct.pack(">H", 150)),
            pack_record(b"SCAL", b"l", struct.pack(">5i", 10**7, 10**7, 1000, 1000, 100)),
            pack_record(b"GPS5", b"l", b"".join(struct.pack(">5i", *sample) for sample in samples), 20),
        ]
    else:
        days = (START - datetime(2000, 1, 1, tzinfo=UTC)).days
        rows = [struct.pack(">7i2H", *s, days, (36_000 + second) * 1000 + 100 * n, 150, fix) for n, s in enumerate(samples)]
        scales = struct.pack(">9i", 10**7, 10**7, 1000, 1000, 100, 1, 1000, 100, 1)
        records = [pack_record(b"SCAL", b"l", scales), pack_record(b"GPS9", b"?", b"".join(rows), 32)]
    other = pack_record(b"STRM", b"\0", pack_record(b"ACCL", b"s", bytes(18), 6))
    return pack_record(b"DEVC", b"\0", other + pack_record(b"STRM", b"\0", b"".join(records)))


@pytest.mark.parametrize("version", [5, 9])
def test_gopro_telemetry(version):
    packets = [(s, 1.0, pack_telemetry(s, version, fix=3 if s > 2 else 0)) for s in range(6)]
    track = parse_packets([*packets, (6, 1.0, pack_telemetry(6, version)[:-37])])
    assert track.start_s == START.timestamp() and track.interpolate_fix(0.5) is None
    assert_expected_fix(track.interpolate_fix(4.25), 4.25)


def test_gopro_telemetry_inside_a_video_overrules_its_local_clock(tmp_path):
    def add_telemetry(video):
        stream = video.container.add_data_stream("bin_data")
        stream.metadata["handler_name"], stream.time_base = "\tGoPro MET", Fraction(1, 1000)
        for second in range(3):
            packet = av.Packet(pack_telemetry(second, 5))
            packet.stream, packet.time_base = stream, Fraction(1, 1000)
            packet.pts, packet.dts, packet.duration = 1000 * second, 1000 * second, 1000
            video.container.mux(packet)

    local = {"creation_time": "2030-07-01T03:00:17Z"}
    frames, warnings, _ = read_video(
        write_video(tmp_path / "GX010001.MP4", make_images(0, 30), setup=add_telemetry, metadata=local)
    )
    assert_expected_fix(frames[15].stamp.fix, 1.5)
    assert (frames[0].stamp.utc_s, frames[0].stamp.utc_origin, warnings) == (START.timestamp(), "gps", [])
