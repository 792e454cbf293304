"""Stale fixes, wrong clocks and time-lapses, in logs of any format."""

from math import nan

import av
import numpy as np
import pytest

from eventcone_stages.media.probe import probe_clip
from eventcone_stages.sources.gps.files import read_track
from eventcone_stages.sources.gps.track import make_track
from eventcone_stages.sources.video.geotagging import FrameGeotagger
from media.video_helpers import make_images, read_video, write_video
from sources.gps.dashcam_records import (
    CLIP_NAME,
    FORMATS,
    METRES_PER_DEG,
    SPEED,
    START,
    get_latitude,
    make_gpx,
    make_nmea,
    write_clip,
)


def make_rows(distances_m, speeds_mps=nan, step_s=1.0):
    columns = np.arange(len(distances_m)) * step_s, 50 + np.array(distances_m) / METRES_PER_DEG, 10, speeds_mps, nan
    return np.column_stack(np.broadcast_arrays(*columns))


def get_speeds_mps(track, times_s):
    return [fix and fix.speed_mps for fix in map(track.interpolate_fix, times_s)]


@pytest.mark.parametrize("speed_mps", [5, 30])
@pytest.mark.parametrize("stale_count", [1, 3])
@pytest.mark.parametrize("fault", ["no speed", "repeated speed", "zero speed", "0, 0"])
def test_stale_fixes_do_not_change_the_speed(speed_mps, stale_count, fault):
    rows, stale = make_rows(speed_mps * np.arange(10), nan if fault == "no speed" else speed_mps), slice(4, 4 + stale_count)
    rows[stale, 1:3] = 0 if fault == "0, 0" else rows[3, 1:3]
    rows[stale, 3] *= fault != "zero speed"
    assert get_speeds_mps(make_track(rows), np.arange(0, 9, 0.25)) == pytest.approx([speed_mps] * 36, rel=0.01)


@pytest.mark.parametrize(
    ("distances_m", "expected_mps"),
    [
        ([0, 30, 60, *[60] * 20, 690, 720], [30, None, 30]),
        ([0, 30, 60, *[60] * 22], [30, None, None]),
        ([*[-900] * 20, 0, 30, 60, 90, 120], [None, None, 30]),
    ],
    ids=["tunnel", "until the end", "position from the last power-off"],
)
def test_long_stale_interval_has_no_fix(distances_m, expected_mps):
    assert get_speeds_mps(make_track(make_rows(distances_m)), (1, 12, 24)) == [
        speed and pytest.approx(speed, rel=0.01) for speed in expected_mps
    ]


@pytest.mark.parametrize(
    ("distances_m", "speeds_mps"),
    [
        ([0, 12, 19, 21, *[21] * 10, 22, 26, 33], nan),
        ([0, 3, 4, *[4] * 20, 14, 20], nan),
        ([0, 25, 50, 61, *[61] * 12], [25, 25, 25, *[0] * 13]),
    ],
    ids=["hard stop", "receiver holds its position", "collision"],
)
def test_real_stop_is_not_stale(distances_m, speeds_mps):
    assert get_speeds_mps(make_track(make_rows(distances_m, speeds_mps)), (6, 8, 10)) == [0, 0, 0]


def test_fixes_held_in_a_faster_log_give_a_constant_speed():
    track = make_track(make_rows(30 * (np.arange(80) // 10), step_s=0.1))
    assert get_speeds_mps(track, np.arange(1, 7, 0.1)) == pytest.approx([30] * 60, rel=0.01)


def test_gap_with_a_change_of_speed_is_not_interpolated():
    rows = make_rows([0, 30, 60, nan, nan, nan, 140, 150], [30, 30, 30, nan, nan, nan, 10, 10])
    assert make_track(rows).interpolate_fix(4) is None


def test_default_date_before_the_first_fix_is_not_the_start():
    rows = [(946_684_800 + s, 0, 0, 0, 0) for s in range(5)]
    rows += [(START.timestamp() + s, get_latitude(s), 10, SPEED, 0) for s in range(5)]
    assert make_track(rows).start_s == START.timestamp()


def test_log_with_no_valid_checksum_is_read(tmp_path):
    (path := tmp_path / "a.nmea").write_text(make_nmea(range(6)).replace("07015", "07115"))
    assert read_track(path, []).longitude_deg.tolist() == [-71.25] * 6


def test_local_time_stored_as_utc_is_read_in_time_zone(tmp_path):
    (tmp_path / f"{CLIP_NAME}.gpx").write_text(make_gpx(range(4), hours=2))
    frames, _, _ = read_video(write_clip(tmp_path / f"{CLIP_NAME}.mp4", 3), time_zone="Europe/Berlin")
    assert frames[0].stamp.utc_s == START.timestamp()
    assert frames[10].stamp.fix.latitude_deg == pytest.approx(get_latitude(1), abs=1e-7)


def test_log_that_equals_the_creation_time_stays_utc(tmp_path):
    (tmp_path / "drive.gpx").write_text(make_gpx(range(4)))
    path = write_video(tmp_path / "drive.mp4", make_images(0, 30), metadata={"creation_time": "2030-07-01T10:00:00Z"})
    assert read_video(path, time_zone="Europe/Berlin")[0][0].stamp.utc_s == START.timestamp()


def find_time_scale(path):
    warnings = []
    return FrameGeotagger(warnings).find_time_scale(probe_clip(path)), warnings


@pytest.mark.parametrize(
    ("name", "is_inferred"), [("novatek", True), ("ligogps trailer", True), ("mivue", True), ("thinkware", False)]
)
def test_time_lapse_factor_comes_from_the_log(tmp_path, name, is_inferred):
    scale, warnings = find_time_scale(FORMATS[name].write_drive(tmp_path, range(10), 2))
    assert scale == pytest.approx(5)
    assert ["time-lapse of 2 frames a second" in warning for warning in warnings] == [True] * is_inferred


def add_audio(video):
    stream = video.container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 16_000), np.float32), "fltp", "mono")
    frame.sample_rate = 8000
    video.container.mux(stream.encode(frame) + stream.encode())


@pytest.mark.parametrize("cause", ["audio", "next clip", "earlier start", "no clock"])
def test_longer_log_is_no_time_lapse_with_other_evidence(tmp_path, cause):
    path = tmp_path / ("drive.mp4" if cause == "no clock" else f"{CLIP_NAME}.mp4")
    write_video(path, make_images(0, 40), setup=add_audio if cause == "audio" else None)
    path.with_suffix(".gpx").write_text(make_gpx(range(-10, 10) if cause == "earlier start" else range(20)))
    if cause == "next clip":
        (tmp_path / "20300701_120004.mp4").touch()
    assert find_time_scale(path) == (1, [])


@pytest.mark.parametrize(("options", "first_s"), [({}, 0), ({"start_s": 2}, 2), ({"fps": 2}, 0)])
def test_time_lapse_frames_get_real_times(tmp_path, options, first_s):
    (tmp_path / f"{CLIP_NAME}.gpx").write_text(make_gpx(range(11)))
    frames, _, summary = read_video(write_clip(tmp_path / f"{CLIP_NAME}.mp4", 2), **options)
    times_s = np.arange(first_s, 10, 0.5)
    assert [frame.stamp.time_s + first_s for frame in frames] == pytest.approx(times_s)
    assert [frame.stamp.fix.latitude_deg for frame in frames] == pytest.approx(get_latitude(times_s), abs=1e-6)
    assert (summary["fps"], summary["fps_origin"]) == (2, "given" if "fps" in options else "gps")
