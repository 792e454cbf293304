from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone.batch.clips import CardClip
from eventcone.batch.naming import parse_camera
from eventcone.batch.trips import join_trips
from eventcone.batch.vehicles import get_vehicle
from eventcone.runs.job import Job


def make_clip(name, clock_s=None, duration_s=60.0, size=(1920, 1080)):
    path = Path("/fleet", name)
    return CardClip(path, parse_camera(path), size, 1000, clock_s, duration_s, name, b"", (get_vehicle(path.parent),))


def get_stems(trips):
    return [[clip.path.stem for clip in trip] for trip in trips]


@pytest.mark.parametrize(
    ("name", "camera"),
    [
        ("DCIM/Movie/2030_0131_142530_001F.MP4", "front"),
        ("DCIM/Movie/2030_0131_142530_002R.MP4", "rear"),
        ("BlackVue/Record/20300131_142530_EF.mp4", "front"),
        ("BlackVue/Record/20300131_142530_PR.mp4", "rear"),
        ("cont_rec/REC_2030_01_31_14_25_30_R.MP4", "rear"),
        ("300131_142530_001_FH.MP4", "front"),
        ("Normal/NO20300131-142530-000012B.MP4", "rear"),
        ("20300131_142530_0012_N_A.MP4", "front"),
        ("20300131142530_000012_I.MP4", "cabin"),
        ("2030-01-31_14-25-30-back.mp4", "rear"),
        ("2030-01-31_14-25-30-left_repeater.mp4", "side"),
        ("rear_0001.mp4", "rear"),
        ("Video_R/FILE0001.MOV", "rear"),
        ("Normal/Front/FILE0001.MOV", "front"),
        ("FILE0001.MOV", ""),
        ("GH010123.MP4", ""),
        ("the way back.mp4", ""),
        ("junction-2b.mp4", ""),
    ],
)
def test_camera_is_parsed_from_path(name, camera):
    assert parse_camera(Path(name)) == camera


@given(
    st.lists(st.lists(st.tuples(st.integers(20, 300), st.integers(-5, 3)), min_size=1, max_size=5), max_size=4),
    st.sampled_from([("{}F", "{}R"), ("cam1/{}", "cam2/{}"), ("ch1_{}", "ch2_{}")]),
    st.randoms(),
)
def test_shuffled_clips_of_two_cameras_join_into_expected_trips(drives, patterns, random):
    expected, clock_s = [], 100_000
    for drive in drives:
        pair = [[], []]
        for duration_s, gap_s in drive:
            for trip, pattern in zip(pair, patterns, strict=True):
                trip.append(make_clip(f"{pattern.format(clock_s)}.mp4", clock_s, duration_s))
            clock_s += duration_s + gap_s
        expected, clock_s = expected + pair, clock_s + 20
    clips = [clip for trip in expected for clip in trip]
    random.shuffle(clips)
    assert join_trips(clips) == expected


def test_clips_without_timestamps_join_only_if_consecutive():
    clips = [make_clip(f"{name}.mp4") for name in ("clip10", "clip8", "clip9", "clip12", "holiday", "cam1", "cam2")]
    assert get_stems(join_trips(clips)) == [["cam1"], ["cam2"], ["clip8", "clip9", "clip10"], ["clip12"], ["holiday"]]


def test_gopro_chapters_with_equal_timestamps_join():
    clips = [make_clip("GH020123.MP4", 5), make_clip("GH010124.MP4", 9000), make_clip("GH010123.MP4", 5)]
    assert get_stems(join_trips(clips)) == [["GH010123", "GH020123"], ["GH010124"]]


def test_different_image_size_starts_new_trip():
    assert get_stems(join_trips([make_clip("a.mp4", 1), make_clip("b.mp4", 61, size=(1280, 720))])) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("first_path", "second_path", "trip_count"),
    [
        ("van1/{}", "van2/{}", 2),
        ("101/DCIM/Movie/{}", "102/DCIM/Movie/{}", 2),
        ("A/{}", "B/{}", 2),
        ("drive 1/{}", "drive 2/{}", 2),
        ("van1_{}", "van2_{}", 2),
        ("anna-{}", "bob-{}", 2),
        ("DCIM/Movie/{}", "DCIM/Movie/RO/{}", 1),
        ("DCIM/100MEDIA/{}", "DCIM/101MEDIA/{}", 1),
        ("cont_rec/REC_{}", "evt_rec/EVT_{}", 1),
        ("Normal/Front/NO{}", "Event/Front/EV{}", 1),
        ("2030-01-31/van1/{}", "2030-02-01/van1/{}", 1),
        ("van1/2030/01/31/{}", "van1/2030/02/01/{}", 1),
    ],
)
def test_consecutive_clips_join_only_within_one_vehicle(first_path, second_path, trip_count):
    first, second = first_path.format("20300131_235930_F.mp4"), second_path.format("20300201_000030_F.mp4")
    assert len(join_trips([make_clip(first, 1), make_clip(second, 61)])) == trip_count


def test_rear_trip_sets_log_stream_camera_and_facing():
    vertices = Job(trip="morning", facing="rear").build_graph("dashcam").nodes
    assert (vertices["log"].stage.stream, vertices["log"].stage.camera) == ("morning", "rear")
    assert vertices["events"].stage.facing == "rear"
