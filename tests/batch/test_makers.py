"""Cards and exports as makers lay them out."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from batch.fleet_helpers import FPS, read_scene_ids, run_fleet, write_clip
from eventcone.api import make_job
from eventcone.batch.naming import parse_camera, parse_mode
from eventcone.runs.job import Job
from eventcone_stages.log.reader import Log
from eventcone_stages.media.names import parse_clock_s
from eventcone_stages.media.naming_schemes import NAMING_SCHEMES, parse_clip_name
from eventcone_stages.media.probe import probe_clip

EXAMPLE_CLOCK_S = datetime(2030, 1, 31, 14, 25, 30, tzinfo=UTC).timestamp()


@pytest.fixture
def card(tmp_path):
    return tmp_path / "card"


@pytest.fixture
def run_card(card, tmp_path):
    """Write the clips that are named, with their index as the scene, and return the summary and the trips' scenes."""

    def write_and_run(*names):
        for scene_id, name in enumerate(names):
            write_clip(card / name, scene_id)
        return run_fleet(card, tmp_path / "out"), read_scene_ids(tmp_path / "out")

    return write_and_run


def get_skip_reasons(summary):
    return {Path(entry["clip"]).name: entry["reason"] for entry in summary["skipped"]}


@pytest.mark.parametrize("scheme", NAMING_SCHEMES, ids=lambda scheme: scheme.makers)
def test_example_matches_its_own_scheme_and_gives_the_start_time(scheme):
    path = Path("/media", scheme.example)
    assert parse_clip_name(path).scheme is scheme
    assert parse_clock_s(path) == (None if scheme.makers == "Garmin" else EXAMPLE_CLOCK_S)


@pytest.mark.parametrize(
    ("name", "camera", "mode"),
    [
        *((f"20300131_142530_{letter}R.mp4", "rear", "") for letter in "NEMOATBRXGDLYF"),
        ("20300131_142530_IF.mp4", "front", "parking"),
        ("20300131_142530_NO.mp4", "optional", ""),
        ("2030_0131_142530_012T.MP4", "telephoto", ""),
        ("20300131142530_000012PT.MP4", "telephoto", "parking"),
        ("Parking/2030_0131_142530_012F.MP4", "front", "parking"),
        ("20300131_142530_00012_T_C.MP4", "rear", "time-lapse"),
        ("Lapse/Back/LA20300131-142530-000012.MP4", "rear", "time-lapse"),
        ("motion_timelapse_rec/REC_2030_01_31_14_25_30_R.MP4", "rear", "parking"),
        ("DCIM/103PARKM/GRMN0012.MP4", "", "parking"),
        ("parking/0001.mp4", "", ""),
        ("2030-01/31/14/back/25.30.mp4", "back", ""),
        ("parking/D03_20300131142530.mp4", "ch3", ""),
        ("Back Yard_02_20300131142530.mp4", "ch2", ""),
        ("RecM02_20300131_142530_142600_6D28808_1A4681F.mp4", "", ""),
        ("rear_end_collision_001.mp4", "", ""),
        ("rear_cam_20300131_142530.mp4", "rear", ""),
    ],
)
def test_camera_and_mode_are_parsed_from_path(name, camera, mode):
    assert (parse_camera(Path(name)), parse_mode(Path(name))) == (camera, mode)


def test_blackvue_event_clips_join_their_cameras_trips(run_card):
    names = [f"Record/20300131_1425{part}{camera}.mp4" for camera in "FR" for part in ("00_N", "04_B", "08_N")]
    summary, scene_ids = run_card(*names)
    assert scene_ids == [[0, 1, 2], [3, 4, 5]]
    assert [trip["facing"] for trip in summary["trips"]] == ["front", "rear"]


@pytest.mark.parametrize(
    ("original_name", "copy_name"),
    [
        ("SentryClips/2030-01-31_14-25-07/2030-01-31_14-25-00-front.mp4", "SentryClips/2030-01-31_14-25-07/event.mp4"),
        ("20300131_142500_NF.mp4", "20300131_142500_NFS.mp4"),
        ("RecM02_20300131_142502_142506_6D28808_1A4.mp4", "RecS02_20300131_142500_142504_6D28808_2B.mp4"),
        ("NVR_ch1_main_20300131142500_20300131142504.mp4", "NVR_ch1_sub_20300131142500_20300131142504.mp4"),
    ],
)
def test_low_resolution_copy_is_skipped(run_card, original_name, copy_name):
    summary, scene_ids = run_card(original_name, copy_name)
    assert (scene_ids, summary["damage"]) == ([[0]], [])
    assert get_skip_reasons(summary)[Path(copy_name).name].startswith("a low-resolution copy")


def test_event_file_without_tesla_clips_beside_it_is_run(run_card):
    assert run_card("a/2030-01-31_14-25-00-front.mp4", "a/2030-02-01/event.mp4")[1] == [[0], [1]]


def test_telephoto_camera_is_named_and_not_run(run_card):
    summary, scene_ids = run_card("2030_0131_142500_001F.MP4", "2030_0131_142500_002T.MP4")
    assert (scene_ids, get_skip_reasons(summary)) == ([[0]], {"2030_0131_142500_002T.MP4": "from the telephoto camera"})


@pytest.mark.parametrize(
    ("parking_times", "next_time", "expected_seconds"),
    [
        (["2504"], "2544", [40]),
        (["2504", "2544", "2624"], "5959", [120]),
        (["2504"], "2759", [4]),
        (["2504", "2544"], "2759", [4, 4]),
    ],
    ids=["time-lapse", "last clip before a pause", "real time", "coincidence"],
)
def test_parking_clips_are_separate_trips_with_true_times(run_card, parking_times, next_time, expected_seconds):
    """The 8 frames of a clip last 40 s at 0.2 fps."""
    parking_names = [f"Movie/Parking/2030_0131_14{time}_002PF.MP4" for time in parking_times]
    summary, _ = run_card("Movie/2030_0131_142500_001F.MP4", *parking_names, f"Movie/2030_0131_14{next_time}_009F.MP4")
    assert [trip["video"]["seconds"] for trip in summary["trips"]] == [4, *expected_seconds, 4]
    assert summary["trips"][1]["name"] == "2030-01-31_14-25-04_front_parking"
    assert summary["trips"][1]["video"]["fps"] == (FPS if expected_seconds[0] == 4 else 0.2)


def test_time_lapse_of_unknown_rate_is_reported(run_card):
    summary, scene_ids = run_card("Normal/NO20300131-142500-000001F.MP4", "Lapse/LA20300131-142504-000002F.MP4")
    assert scene_ids == [[0]]
    assert "--fps" in summary["damage"][0]


@pytest.mark.parametrize(
    ("pattern", "channels"),
    [
        ("2030-{month}-{day}/{hour}/{channel}/{minute}.{second}.mp4", ("cabin", "front_door")),
        ("2030-{month}-{day}/00{channel[2]}/dav/{hour}/{hour}.{minute}.{second}-00.00.00[R][0@0][0].mp4", ("ch1", "ch2")),
        ("2030{month}{day}_{hour}{minute}{second}_{channel}.mp4", ("ch1", "ch2")),
        ("192.168.1.64_0{channel[2]}_2030{month}{day}{hour}{minute}{second}123.mp4", ("ch1", "ch2")),
    ],
)
def test_recorder_cameras_are_named_and_continue_across_midnight(run_card, tmp_path, pattern, channels):
    keys, times = ("month", "day", "hour", "minute", "second"), ("01 31 23 59 56", "02 01 00 00 00")
    fields = [dict(zip(keys, time.split(), strict=True)) for time in times]
    summary, scene_ids = run_card(*(pattern.format(channel=channel, **each) for channel in channels for each in fields))
    assert scene_ids == [[0, 1], [2, 3]]
    actual = [(trip["channel"], trip["facing"], trip["video"]["start_utc"][:19]) for trip in summary["trips"]]
    assert actual == [(channel, None, "2030-01-31T23:59:56") for channel in channels]
    with Log(tmp_path / "out") as log:
        assert sorted(stream["camera"] for stream in log.list_streams()) == list(channels)


def test_frigate_time_is_utc_in_any_time_zone(card):
    path = write_clip(card / "2030-01-31/14/porch/25.30.mp4", 0)
    assert probe_clip(path, time_zone="Asia/Tokyo").start_utc_s == EXAMPLE_CLOCK_S


def test_recorder_channel_is_not_a_facing():
    nodes = Job(trip="morning", facing="ch2").build_graph("dashcam").nodes
    assert (nodes["log"].stage.camera, nodes["events"].stage.facing) == ("ch2", "front")


@pytest.mark.parametrize(
    ("name", "settings", "facing"),
    [
        ("2030-01-31_14-25-00-back.mp4", {}, "rear"),
        ("Normal/Rear/FILE0001.MOV", {}, "rear"),
        ("2030-01-31_14-25-00-back.mp4", {"events.facing": "front"}, "front"),
        ("way-back/drive.mp4", {}, "front"),
        ("rear-end-2030.mp4", {}, "front"),
    ],
)
def test_single_file_takes_facing_from_its_name(card, name, settings, facing):
    job = make_job(write_clip(card / name, 0), {"settings": settings})
    assert job.build_graph("dashcam").nodes["events"].stage.facing == facing


def test_trip_of_version_0_1_with_unidentified_camera_is_not_counted_twice(run_card, tmp_path):
    run_card("20300131_142500_BR.mp4")
    record_path = next(tmp_path.glob("out/trips/*/trip.json"))
    clips = {key.removeprefix("rear"): size for key, size in json.loads(record_path.read_text())["clips"].items()}
    record_path.write_text(json.dumps({"version": 1, "camera": "", "clips": clips}))
    summary, scene_ids = run_card("20300131_142500_BR.mp4")
    assert (summary["trip_counts"], scene_ids) == ({"kept from before": 1}, [[0]])
