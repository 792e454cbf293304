"""The records of dashcams, inside and beside their clips."""

import struct
from functools import partial

import numpy as np
import pytest

from eventcone_stages.errors import InputError
from eventcone_stages.media.probe import probe_clip
from eventcone_stages.sources.gps import containers, embedded
from eventcone_stages.sources.gps.finder import TrackFinder
from eventcone_stages.sources.gps.makers import blackvue
from media.video_helpers import read_video
from sources.gps import dashcam_records as records
from sources.gps.dashcam_records import CLIP_NAME, FORMATS, METRES_PER_DEG, SPEED, START, get_latitude

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_on_route(fix, second):
    assert (fix.latitude_deg - get_latitude(second)) * METRES_PER_DEG == pytest.approx(0, abs=0.5)
    assert (fix.longitude_deg, fix.speed_mps) == pytest.approx((records.LONGITUDE, SPEED), rel=5e-3)


@pytest.mark.parametrize("name", FORMATS)
def test_format_gives_fix_utc_and_acceleration(tmp_path, name):
    frames, warnings, summary = read_video(FORMATS[name].write_drive(tmp_path), time_zone="Europe/Berlin")
    for index in (0, 35, 70):
        assert_on_route(frames[index].stamp.fix, index / 10)
    assert frames[0].stamp.utc_s == pytest.approx(START.timestamp(), abs=1e-3)
    assert not warnings and len(summary["gps"]) == 1
    accelerations_g = [frames[index].stamp.acceleration_g for index in (34, 36, 44, 46)]
    expected_g = pytest.approx([0, records.BUMP_G, records.BUMP_G, 0], abs=0.01)
    assert accelerations_g == (expected_g if FORMATS[name].has_accelerometer else [None] * 4)


@pytest.mark.parametrize(("name", "hours"), [("novatek", 0), ("sigmastar", 0), ("viofo", 2), ("vueroid", 2)])
def test_without_time_zone_a_local_clock_is_reported_as_assumed(tmp_path, name, hours):
    frames, _, summary = read_video(FORMATS[name].write_drive(tmp_path))
    assert frames[0].stamp.utc_s == pytest.approx(records.get_time(0, hours).timestamp(), abs=1e-3)
    assert summary["time_zone_assumed"] == bool(hours)


def test_cold_start_gives_utc_for_all_later_clips_with_a_local_clock(tmp_path):
    cold = [records.pack_novatek(s, 4, hours=2 * (s >= 3), has_fix=s >= 3) for s in range(6)]
    later = [records.pack_novatek(s, 4, hours=2) for s in range(60, 63)]
    paths = [records.write_blocks(tmp_path / f"{CLIP_NAME}.mp4", cold, 6)]
    frames, _, summary = read_video([*paths, records.write_blocks(tmp_path / "20300701_120100.mp4", later, 3)])
    assert frames[10].stamp.fix is None and not summary["time_zone_assumed"]
    assert_on_route(frames[40].stamp.fix, 4)
    assert [frames[index].stamp.utc_s - START.timestamp() for index in (0, 60)] == pytest.approx([0, 60], abs=1e-3)


def test_clock_that_stalls_after_the_first_fix_does_not_move_the_start(tmp_path):
    blocks = [records.pack_novatek(min(s, 5), has_fix=s >= 4) for s in range(8)]
    frames, _, _ = read_video(records.write_blocks(tmp_path / "drive.mp4", blocks, 8))
    assert frames[0].stamp.utc_s == START.timestamp()
    assert_on_route(frames[45].stamp.fix, 4.5)


def test_first_clip_without_a_fix_takes_utc_from_the_next(tmp_path):
    paths = [
        records.write_blocks(
            tmp_path / f"20300701_12000{first}.mp4", [records.pack_novatek(first + s, has_fix=first > 0) for s in range(3)], 3
        )
        for first in (0, 3)
    ]
    frames, warnings, _ = read_video(paths)
    assert (frames[0].stamp.utc_s, frames[0].stamp.fix, warnings) == (START.timestamp(), None, [])


def test_records_that_begin_with_the_first_fix_are_aligned_by_the_clock(tmp_path):
    frames, _, _ = read_video(FORMATS["blackvue box"].write_drive(tmp_path, range(7, 12), 12))
    assert frames[30].stamp.fix is None and frames[40].stamp.acceleration_g == records.BUMP_G
    assert_on_route(frames[90].stamp.fix, 9)


def test_fixes_before_the_receiver_clock_synchronizes_are_discarded(tmp_path):
    samples = [records.pack_sigmastar(s + 100 * (s < 3)) for s in range(12)]
    frames, _, _ = read_video(records.write_track(tmp_path / f"{CLIP_NAME}.mp4", samples, 12))
    assert frames[10].stamp.fix is None and frames[0].stamp.utc_s == START.timestamp()
    assert_on_route(frames[50].stamp.fix, 5)


def test_weak_sigmastar_signal_is_reported_and_unused(tmp_path):
    samples = [records.pack_sigmastar(s, has_fix=s % 2) for s in range(30)]
    frames, warnings, _ = read_video(records.write_track(tmp_path / f"{CLIP_NAME}.mp4", samples, 30))
    assert not any(frame.stamp.fix for frame in frames) and "signal is so weak" in warnings[0]


def test_blocks_repeated_for_each_frame_give_a_constant_speed(tmp_path):
    blocks = [records.pack_70mai_block(index // 10) for index in range(60)]
    frames, _, _ = read_video(records.write_blocks(tmp_path / "drive.mp4", blocks, 6))
    for index in range(50):
        assert_on_route(frames[index].stamp.fix, index / 10)


@pytest.mark.parametrize(("name", "first_second"), [("NO20300701-120023-000001B", 0), ("EV20300701-120029-000003F", 6)])
def test_70mai_cut_corrects_a_camera_clock_that_is_23_s_fast(tmp_path, name, first_second):
    names = {0: "NO20300701-120023-000001F.MP4", 1: "NO20300701-120031-000002F.MP4"}
    records.write_70mai_card(tmp_path / "clip", [records.format_70mai_line(s, names[s // 8]) for s in range(4, 16)], 1)
    frames, _, _ = read_video(records.write_clip(tmp_path / "Normal" / f"{name}.MP4", 8))
    assert_on_route(frames[60].stamp.fix, first_second + 6)
    assert frames[0].stamp.utc_s == records.get_time(first_second).timestamp()


def test_accelerometer_needs_no_fix(tmp_path):
    (tmp_path / f"{CLIP_NAME}_N.3gf").write_bytes(records.pack_blackvue_accelerations(range(6)))
    frames, _, _ = read_video(records.write_clip(tmp_path / f"{CLIP_NAME}_NF.mp4", 8))
    assert [(frames[index].stamp.fix, frames[index].stamp.acceleration_g) for index in (40, 70)] == [(None, 0.75), (None, None)]
    assert blackvue.parse_accelerations(struct.pack(">I3h", 0, 128, 0, 0) * 9) is None


UNKNOWN = bytes(range(1, 121))


@pytest.mark.parametrize(
    ("write", "payload", "expected_name"),
    [
        (records.write_blocks, records.pack_block(UNKNOWN), "freeGPS blocks of an unknown layout"),
        (records.write_track, UNKNOWN, "ssmd track of an unknown layout"),
        (partial(records.write_track, sample_format=b"gpmd"), UNKNOWN, "gpmd track"),
        (partial(records.write_track, handler=b"sbtl", sample_format=b"tx3g"), b"\0\x14PNDM" + bytes(16), "Garmin"),
        (records.write_appended, records.pack_box(b"gps0", UNKNOWN), "gps0 box"),
        (records.write_appended, b"\0\0\0\0SKIPLIGOGPSINFO" + bytes(9) + b"####" + UNKNOWN * 2, "obfuscated LigoGPS"),
        (partial(records.write_sidecar, suffix=".txt", header=b"$V03\n"), b"1,2\n", "70mai $V03"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_format_is_named_once_a_trip(tmp_path, write, payload, expected_name):
    paths = [write(tmp_path / f"{name}.mp4", [payload] * 2, 2) for name in "ab"]
    frames, warnings, _ = read_video(paths)
    assert len(warnings) == 1 and expected_name in warnings[0] and frames[0].stamp.fix is None
    paths[0].with_suffix(".gpx").write_text(records.make_gpx(range(3)))
    assert read_video(paths[0])[1] == []


@pytest.mark.parametrize(
    ("write", "payload"),
    [
        (records.write_blocks, records.pack_block(b"")),
        (records.write_track, b"\xff\xd8" * 2000),
        (partial(records.write_track, handler=b"sbtl", sample_format=b"tx3g"), b"\0\x28" + b"A caption " * 4),
    ],
    ids=["blank blocks", "thumbnail track", "subtitles"],
)
def test_data_that_is_not_gps_gives_no_warning(tmp_path, write, payload):
    frames, warnings, _ = read_video(write(tmp_path / "drive.mp4", [payload] * 2, 2))
    assert (frames[0].stamp.fix, warnings) == (None, [])


def test_media_data_is_not_read(tmp_path, monkeypatch):
    path = FORMATS["novatek"].write_drive(tmp_path)
    with path.open("ab") as file:
        file.write(struct.pack(">I4sQ", 1, b"mdat", 5 << 30))
        file.truncate(file.tell() - 16 + (5 << 30))  # sparse
    byte_counts, read_bytes = [], containers.read_bytes

    def count_bytes(*arguments):
        byte_counts.append(len(data := read_bytes(*arguments)))
        return data

    for module in (containers, embedded):
        monkeypatch.setattr(module, "read_bytes", count_bytes)
    assert len(embedded.read_embedded_track(path, 8).times_s) == 8
    assert 0 < sum(byte_counts) < 20_000


def corrupt_bytes(data, random):
    """Overwrite single bytes, or a range with zeros, ones or noise."""
    corrupted = np.frombuffer(data, np.uint8).copy()
    if random.random() < 0.5:
        indices = random.choice(np.flatnonzero(corrupted), random.integers(1, 4))
        corrupted[indices] ^= 1 << random.integers(8, size=len(indices), dtype=np.uint8)
    else:
        first, stop = np.sort(random.integers(len(data) + 1, size=2))
        corrupted[first:stop] = (0, 255, random.integers(256, size=stop - first))[random.integers(3)]
    return corrupted.tobytes()


@pytest.mark.parametrize("name", FORMATS)
def test_corrupt_record_costs_only_that_record(tmp_path, name):
    random, camera = np.random.default_rng(0), FORMATS[name]
    clip = probe_clip(camera.write_drive(tmp_path, range(12), 12), time_zone="+02:00")
    log_path = TrackFinder([]).find_track(clip, clip.start, 12)[1]
    original = log_path.read_bytes()
    for second in random.integers(12, size=40).tolist():
        record = camera.pack_record(second)
        header_size = 8 if name == "novatek top level" else 0  # the size of a box is the only link to the next
        log_path.write_bytes(original.replace(record[header_size:], corrupt_bytes(record[header_size:], random)))
        warnings = []
        track, _, offset_s = TrackFinder(warnings).find_track(clip, clip.start, 12)
        others = [other for other in range(12) if abs(other - second) > (name == "70mai blocks")]  # it has no speed field
        for other in others:
            assert_on_route(track.interpolate_fix(other + offset_s), other)
        assert not warnings


@pytest.mark.parametrize("name", ["novatek", "novatek without index", "novatek ts", "blackvue box", "thinkware", "vueroid"])
def test_corrupt_container_gives_a_track_or_an_input_error(tmp_path, name):
    random, path = np.random.default_rng(0), FORMATS[name].write_drive(tmp_path)
    original, track_count = path.read_bytes(), 0
    for _ in range(60):
        start = random.integers(max(original.rfind(b"moov"), 0), len(original) - 16)
        path.write_bytes(
            original[:start] + corrupt_bytes(original[start : start + 15] + b"\1", random) + original[start + 16 :]
        )
        try:
            track = embedded.read_embedded_track(path, 8, START.timestamp())
        except InputError as error:
            assert str(path) in str(error)
        else:
            track_count += track is not None and np.isfinite(track.speed_mps).all()
    assert track_count > 20
