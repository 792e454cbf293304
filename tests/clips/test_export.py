import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

import eventcone
from clips.clip_helpers import CROSSING_S, STREAM, get_scripted_box, write_run
from eventcone_stages import clips
from eventcone_stages.errors import UsageError
from eventcone_stages.log.reader import Log, Query
from log.log_helpers import read_stored_events
from log.test_media_writer import STRIPES, decode_clip, has_label, measure_detail
from media.video_helpers import compute_mean_difference, make_images, write_video
from release.cli_helpers import run_cli
from sources.video.test_exports import make_view

RELEASED_RUN = Path(__file__).parents[1] / "release/fixtures/v1/fixed"


def write_plain(directory, name="a.mp4"):
    return write_video(directory / name, make_images(0, 80), metadata={"location": "+52.5200+013.4050/", "title": "Van 7"})


def write_trip(directory):
    return [write_video(directory / f"{first}.mp4", make_images(first, end)) for first, end in ((0, 35), (25, 80))]


def write_rotated(directory):
    stored = [np.rot90(image, -1) for image in make_images(0, 60)]
    return write_video(directory / "a.mp4", stored, setup=lambda stream: stream.set_display_rotation(90))


def write_with_gap(directory):
    return write_video(directory / "a.mp4", make_images(0, 40), [k / 10 + 3 * (k >= 15) for k in range(40)])


def write_with_timestamp_reset(directory):
    parts = [write_video(directory / "a.ts", make_images(*span)).read_bytes() for span in ((0, 10), (10, 70))]
    (directory / "a.ts").write_bytes(b"".join(parts))
    return directory / "a.ts"


def write_images(directory):
    (directory / "images").mkdir()
    for number, image in enumerate(make_images(0, 40)):
        cv2.imwrite(directory / f"images/{number:03}.bmp", image)
    return directory / "images"


def write_stacked(directory):
    return write_video(directory / "a.mp4", np.concatenate([make_view(0), make_view(1)], axis=1))


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    start = {"start_time": "2030-07-01T10:00:00Z"}
    write_run(directory / "out", write_plain(directory), **start)
    return directory / "out"


def get_crossing(directory):
    [event] = read_stored_events(directory, Query(types=["crossed"]))
    return event


@pytest.mark.parametrize(
    ("write_source", "options"),
    [
        (write_plain, {"start_s": 1.5, "fps": 16}),
        (write_plain, {"max_fps": 4}),
        (write_trip, {}),
        (write_rotated, {}),
        (write_with_gap, {}),
        (write_with_timestamp_reset, {}),
        (write_images, {"fps": 7}),
        (write_stacked, {"view": 1, "fps": 3}),
    ],
)
def test_clip_shows_the_frames_of_the_run_at_their_times(tmp_path, write_source, options):
    frames, start_s, end_s = write_run(tmp_path / "out", write_source(tmp_path), **options), 1.23, 4.75
    with Log(tmp_path / "out") as log:
        clips.export_clip(log, STREAM, start_s, end_s, tmp_path / "clip.mp4", redact=False)
        still = clips.read_source_frame(log, STREAM, frames[-3].stamp.time_s, redact=False)
    assert np.array_equal(still, frames[-3].picture.bgr())
    actual = {round(start_s + time_s, 3): bgr for time_s, bgr in decode_clip(tmp_path / "clip.mp4")}
    expected = {round(f.stamp.time_s, 3): f.picture.bgr() for f in frames if start_s < f.stamp.time_s < end_s}
    if "max_fps" not in options:  # Otherwise the clip also has the frames that the run skipped.
        expected[start_s] = [f for f in frames if f.stamp.time_s <= start_s][-1].picture.bgr()
        assert actual.keys() == expected.keys()
    for time_s, bgr in expected.items():
        assert min(expected.values(), key=partial(compute_mean_difference, actual[time_s])) is bgr


def test_event_clip_marks_its_track_and_drops_the_metadata(run_directory, tmp_path):
    event = get_crossing(run_directory)
    run_cli("clip", run_directory, "--event", event["id"], "--no-redact", "--out", tmp_path / "clip.mp4")
    frames = decode_clip(tmp_path / "clip.mp4")
    assert len(frames) == 60 and event["time_s"] == pytest.approx(CROSSING_S, abs=0.11)
    assert all(has_label(bgr, get_scripted_box(event["time_s"] - 4 + time_s), 1) for time_s, bgr in frames)
    with av.open(tmp_path / "clip.mp4") as container:
        assert len(container.streams) == 1 and not {"location", "title"} & container.metadata.keys()


def test_time_span_accepts_local_times_and_a_size_limit(run_directory, tmp_path):
    span = {"since": "2030-07-01 12:00:06", "until": 100, "time_zone": "Europe/Berlin"}
    frames = decode_clip(eventcone.clip(run_directory, out=tmp_path / "span.mp4", redact=False, **span).path)
    assert len(frames) == 20 and compute_mean_difference(frames[0][1], make_images(60, 61)[0]) < 5
    with Log(run_directory) as log:
        clips.export_clip(log, STREAM, 0, 0.3, tmp_path / "small.mp4", redact=False, max_size=(96, 48))
    assert decode_clip(tmp_path / "small.mp4")[0][1].shape == (48, 64, 3)


def test_clip_is_redacted_by_default(tmp_path):
    """The log's pedestrian is hidden, although the detector cannot see one in the stripes."""
    write_run(tmp_path / "out", write_video(tmp_path / "a.mp4", [np.dstack([STRIPES[:96, :128]] * 3)] * 3))
    for redact, options in ((True, ()), (False, ("--no-redact",))):
        run_cli("clip", tmp_path / "out", "--since", 0, "--out", tmp_path / f"{redact}.mp4", *options)
        details = [measure_detail(bgr, get_scripted_box(time_s)) for time_s, bgr in decode_clip(tmp_path / f"{redact}.mp4")]
        assert [detail < 10 for detail in details] == [redact] * 3


def test_cancelled_export_leaves_no_file(run_directory, tmp_path):
    def cancel_halfway(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with Log(run_directory) as log, pytest.raises(KeyboardInterrupt):
        clips.export_clip(log, STREAM, 0, 2, tmp_path / "clip.mp4", redact=False, on_progress=cancel_halfway)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({}, "either --event"),
        ({"event": 1, "since": 0}, "either --event"),
        ({"event": 99}, "no event 99"),
        ({"event": "1"}, "expected the id"),
        ({"stream": "recordin"}, "recording"),
        ({"since": 9}, "within its 8 s"),
        ({"since": 3, "until": 2}, "not a time span"),
        ({"since": "nan"}, "not a time span"),
        ({"since": "noon"}, "--since: cannot read"),
        ({"since": 0}, "the limit is 5 s"),
        ({"since": 0, "redact": None}, "redact: expected True or False"),
        ({"since": 0, "out": "clip.avi"}, "end the name in .mp4"),
        ({"since": 0, "out": "existing.mp4"}, "exists"),
    ],
)
def test_invalid_arguments_raise_usage_error(run_directory, tmp_path, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(clips.span, "MAX_CLIP_S", 5)
    Path("existing.mp4").write_text("kept")
    with pytest.raises(UsageError, match=expected_message):
        eventcone.clip(run_directory, **{"out": "clip.mp4"} | arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_moved_and_changed_sources_are_named(tmp_path, monkeypatch):
    (card := tmp_path / "card").mkdir()
    monkeypatch.chdir(card)
    write_run(tmp_path / "out", write_trip(Path()))
    monkeypatch.chdir(tmp_path / "out")
    (tmp_path / "archive/2030").mkdir(parents=True)
    with Log(tmp_path / "out") as log:
        (card / "25.mp4").rename(tmp_path / "archive/2030/25.mp4")
        clips.export_clip(log, STREAM, 0, 3, tmp_path / "first.mp4", redact=False)
        with pytest.raises(clips.SourceMissingError, match=r"card/25\.mp4: the source video has gone.*--source"):
            clips.export_clip(log, STREAM, 3, 4, tmp_path / "both.mp4", redact=False)
        clips.export_clip(log, STREAM, 3, 4, tmp_path / "both.mp4", redact=False, source=tmp_path / "archive")
        assert len(decode_clip(tmp_path / "both.mp4")) == 10 and clips.has_source(log, STREAM)
        write_video(card / "0.mp4", make_images(100, 135))
        with pytest.raises(clips.SourceMissingError, match=r"card/0\.mp4: .* has changed"):
            clips.read_source_frame(log, STREAM, 1, redact=False)
        assert not clips.has_source(log, STREAM)


def test_live_camera_uses_its_stored_clip(tmp_path):
    source = write_plain(tmp_path)
    write_run(tmp_path / "out", source, lambda stamp: replace(stamp, utc_s=2e9 + stamp.time_s, utc_origin="clock"))
    event = get_crossing(tmp_path / "out")
    assert eventcone.clip(tmp_path / "out", out=tmp_path / "clip.mp4", event=event["id"], redact=False).from_stored_clip
    actual, expected = decode_clip(tmp_path / "clip.mp4"), decode_clip(tmp_path / "out" / event["clip"])
    assert len(actual) >= 60 and compute_mean_difference(actual[40][1], expected[40][1]) < 5
    with pytest.raises(clips.SourceMissingError, match="a live camera has no source video"):
        eventcone.clip(tmp_path / "out", out=tmp_path / "span.mp4", since=0)


@pytest.mark.parametrize("replay_name", ["out/replay-1", "elsewhere"])
def test_replay_shares_the_source_and_the_media_of_its_parent(run_directory, tmp_path, monkeypatch, replay_name):
    shutil.copytree(run_directory, tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    run_cli("replay", "out", "--out", replay_name)
    monkeypatch.chdir(run_directory)
    with Log(tmp_path / replay_name) as log:
        assert clips.find_still(log, STREAM) == tmp_path / "out/snapshots/still.jpg"
        assert compute_mean_difference(clips.read_source_frame(log, STREAM, 2, redact=False), make_images(20, 21)[0]) < 5
    html = (tmp_path / replay_name / "report.html").read_text()
    assert f'src="{get_crossing(tmp_path / replay_name)["clip"]}#t=' in html and 'poster="data:image/jpeg' in html


def test_released_run_finds_its_relative_source(tmp_path):
    shutil.copytree(RELEASED_RUN, tmp_path / "copy")
    assert json.loads((tmp_path / "copy/output/summary.json").read_text())["video"]["clips"] == ["gate.mp4"]
    with Log(tmp_path / "copy/output") as log:
        assert clips.read_source_frame(log, "gate.mp4", 3, redact=False).shape == (252, 448, 3)
        write_plain(tmp_path / "copy", "gate.mp4")
        assert not clips.has_source(log, "gate.mp4")
