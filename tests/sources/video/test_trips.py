from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from eventcone_stages.errors import InputError
from eventcone_stages.media.names import parse_clock_s
from eventcone_stages.media.probe import probe_clip
from eventcone_stages.sources.video.stage import Video
from media.video_helpers import find_image_index, get_times_s, make_image, make_images, read_video, truncate_file, write_video


def parse_utc_s(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def write_clips(directory, spans, names=None, **options):
    names = names or [f"clip{n}" for n in range(len(spans))]
    return [write_video(directory / f"{n}.mp4", make_images(*span), **options) for n, span in zip(names, spans, strict=True)]


def assert_one_stream(frames, count):
    assert [find_image_index(frame) for frame in frames] == [frame.stamp.index for frame in frames] == list(range(count))
    assert get_times_s(frames) == pytest.approx(np.arange(count) / 10)
    assert frames[-1].stamp.segment == 0


@pytest.mark.parametrize("overlap", [0, 1, 2, 10, 13, 29])
def test_repeated_frames_at_the_cuts_are_dropped(tmp_path, overlap):
    paths = write_clips(tmp_path, [(0, 35), (35 - overlap, 70), (70 - overlap, 90)], crf="28")
    frames, warnings, summary = read_video(paths)
    assert_one_stream(frames, 90)
    assert (frames[35].stamp.source, frames[35].stamp.offset_s) == (str(paths[1]), pytest.approx(overlap / 10))
    assert summary["repeated_frames"] == 2 * overlap and not warnings


def test_overlap_is_found_from_one_small_moving_object(tmp_path):
    scenes = [make_image(0) for _ in range(50)]
    for number, scene in enumerate(scenes):
        scene[40:56, 2 * number : 2 * number + 6] = 0
    frames, _, _ = read_video(
        [write_video(tmp_path / "a.mp4", scenes[:30], crf="26"), write_video(tmp_path / "b.mp4", scenes[23:])]
    )
    assert len(frames) == 50 and frames[-1].stamp.segment == 0


def test_static_scene_uses_the_clocks_for_the_overlap(tmp_path):
    paths = [write_video(tmp_path / f"20300101_12000{s}.mp4", [make_image(0)] * 30, crf="0") for s in (0, 2, 4)]
    frames, _, _ = read_video(paths)
    assert get_times_s(frames) == pytest.approx(np.arange(70) / 10)


def test_frames_lost_at_a_cut_start_a_new_segment(tmp_path):
    slow = [np.roll(make_image(0), -n, axis=1) for n in range(60)]
    paths = [write_video(tmp_path / "20300101_120000.mp4", slow[:30]), write_video(tmp_path / "20300101_120004.mp4", slow[40:])]
    frames, _, _ = read_video(paths)
    assert (frames[30].stamp.time_s, frames[30].stamp.segment) == (pytest.approx(4), 1)


def test_corrupt_clip_is_reported_and_leaves_a_gap(tmp_path):
    names = [f"2030_0101_1200{s:02}_F" for s in (0, 3, 6, 9)]
    paths = write_clips(tmp_path, [(0, 30), (30, 60), (60, 90), (90, 120)], names)
    truncate_file(paths[1])
    frames, warnings, _ = read_video(paths)
    assert [find_image_index(frame) for frame in frames] == [*range(30), *range(60, 120)]
    assert get_times_s(frames) == pytest.approx([find_image_index(frame) / 10 for frame in frames])
    assert [frame.stamp.segment for frame in frames] == [0] * 30 + [1] * 60
    assert frames[-1].stamp.utc_s == pytest.approx(parse_utc_s("2030-01-01 12:00:11.9"), abs=1e-3)
    assert len(warnings) == 1 and names[1] in warnings[0]


def test_trip_with_no_readable_clip_names_every_clip(tmp_path):
    (tmp_path / "a.mp4").touch()
    with pytest.raises(InputError, match=r"(?s)a\.mp4: the file is empty.*b\.mp4: there is no such"):
        read_video([tmp_path / "a.mp4", tmp_path / "b.mp4"])


def test_start_and_duration_reach_across_clips(tmp_path):
    frames, _, _ = read_video(write_clips(tmp_path, [(0, 20), (20, 40), (40, 60)]), start_s=3.5, duration_s=1)
    assert [find_image_index(frame) for frame in frames] == list(range(35, 45))


def test_chapters_with_one_creation_time_are_continuous(tmp_path):
    paths = write_clips(tmp_path, [(0, 40), (40, 80)], metadata={"creation_time": "2030-01-01T12:00:00Z"})
    frames, _, _ = read_video(paths)
    assert_one_stream(frames, 80)
    assert frames[-1].stamp.utc_s - parse_utc_s("2030-01-01 12:00") == pytest.approx(7.9)


@pytest.mark.parametrize(
    ("names", "zone", "start"),
    [
        (["20300331_015958", "20300331_030000"], "Europe/Berlin", "2030-03-31 00:59:58"),
        (["20300331_015958", "20300331_030000"], None, "2030-03-31 01:59:58"),
        (["20301027_025958", "20301027_020000"], "Europe/Berlin", "2030-10-27 00:59:58"),
    ],
)
def test_trip_is_continuous_across_daylight_saving(tmp_path, names, zone, start):
    frames, _, _ = read_video(write_clips(tmp_path, [(0, 20), (20, 40)], names), time_zone=zone)
    assert_one_stream(frames, 40)
    assert [frame.stamp.utc_s - parse_utc_s(start) for frame in frames] == pytest.approx(get_times_s(frames), abs=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "20300131_142530_NF",
        "2030_0131_142530_001F",
        "20300131142530_000012",
        "2030-01-31_14-25-30-front",
        "VID_20300131_142530123",
        "NO20300131-142530-000123F",
        "FILE300131-142530F",
        "Video 2030-01-31 at 14.25.30",
        "ch01_2030-01-31T14:25:30",
    ],
)
def test_times_in_names(name):
    assert parse_clock_s(Path(f"{name}.mp4")) == parse_utc_s("2030-01-31 14:25:30")


@pytest.mark.parametrize("name", ["GX010042", "20301331_142530", "2011_09_26_drive_0001", "0000000123"])
def test_names_with_no_time(name):
    assert parse_clock_s(Path(f"{name}.mp4")) is None


@pytest.mark.parametrize(
    ("name", "created", "zone", "start", "origin"),
    [
        ("a", "2030-07-01T12:00:00Z", "europe/berlin", "2030-07-01 10:00", "metadata"),
        ("a", "2030-01-01T12:00:00Z", "Europe/Berlin", "2030-01-01 11:00", "metadata"),
        ("20300701_120000", "2030-07-01T12:00:01Z", "UTC-5", "2030-07-01 17:00", "file name"),
        ("20300701_120000", "2030-07-01T06:30:01Z", None, "2030-07-01 06:30", "metadata"),
        ("20300701_120000", "2031-02-03T04:05:06Z", "+05:30", "2030-07-01 06:30", "file name"),
        ("a", "1970-01-01T00:00:09Z", None, None, ""),
    ],
)
def test_start_time_and_its_origin(tmp_path, name, created, zone, start, origin):
    clip = probe_clip(write_clips(tmp_path, [(0, 5)], [name], metadata={"creation_time": created})[0], time_zone=zone)
    assert (clip.start_utc_s, clip.utc_origin) == (start and parse_utc_s(start), origin)


def test_start_time_option_overrides_the_files(tmp_path):
    path = write_clips(tmp_path, [(0, 20)], ["20200101_000000"])[0]
    frames, _, summary = read_video(path, start_time="2030-07-01 12:00", time_zone="Europe/Berlin", start_s=1)
    assert (frames[0].stamp.utc_s, frames[0].stamp.utc_origin) == (parse_utc_s("2030-07-01 10:00:01"), "option")
    assert not summary["time_zone_assumed"] and read_video(path)[2]["time_zone_assumed"]


def test_a_misspelt_zone_gets_a_suggestion():
    with pytest.raises(ValidationError, match="Europe/Berlin"):
        Video(time_zone="Europe/Berln")
