import subprocess
import sys
import threading

import cv2
import numpy as np
import pytest

import eventcone
from eventcone_stages.output.formats import track_records


def to_records(frames):
    return [record for frame in frames for record in track_records(frame)]


def test_track_yields_each_frame_once_and_writes_nothing(drive, working_directory):
    frames = list(eventcone.track(drive.video, **drive.recorded))
    assert [frame.stamp.index for frame in frames] == list(range(30))
    assert frames[-1].range_m == pytest.approx([12], rel=0.08)
    assert not list(working_directory.iterdir())


def test_threaded_pipeline_equals_serial_pipeline(drive):
    options = {"camera": drive.camera, "config": "dashcam", "settings": {"frame.duration_s": 1.5}}
    threaded = list(eventcone.track(drive.video, **options))
    serial = list(eventcone.track(drive.video, serial=True, **options))
    assert to_records(threaded) == to_records(serial)
    assert (threaded[-1].ids.tolist(), threaded[-1].labels.tolist()) == ([1], ["car"])
    assert np.array_equal(threaded[-1].pose.world_from_cam, serial[-1].pose.world_from_cam)
    assert threaded[-1].pose.speed_mps == pytest.approx(10, rel=0.2)


def test_reused_array_buffer_equals_array_list(drive):
    def refill_buffer():
        buffer = np.empty_like(drive.images[0])
        for index, image in enumerate(drive.images[:12]):
            buffer[:] = image
            yield 512 + index / 8, buffer

    options = {"config": "dashcam", "camera": {"fov_deg": 70, "height_m": 1.4}, "detections": drive.detections}
    expected = to_records(eventcone.track(drive.images[:12], fps=8, **options))
    assert len(expected) == 12
    assert to_records(eventcone.track(refill_buffer(), **options)) == expected


def test_closing_iterator_stops_threads_and_completes_files(drive, working_directory, read_results):
    pool_size = cv2.getNumThreads()
    for frame in eventcone.track(drive.video, out="out", lag_s=0, **drive.recorded):
        if frame.stamp.index == 5:
            break
    summary, lines = read_results(working_directory / "out")
    assert summary["status"] == "stopped"
    assert 5 < summary["frames"] == lines[-1]["frame"] + 1 < 30
    assert cv2.VideoCapture("out/preview.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == summary["frames"]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("eventcone-")]
    assert cv2.getNumThreads() == pool_size


def test_interpreter_exits_cleanly_with_open_iterator(drive, working_directory, read_results):
    options = {name: str(path) for name, path in drive.recorded.items()}
    script = f"import eventcone; frames = eventcone.track(out='out', fps=10, lag_s=0, **{options}); next(frames)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, b"")
    assert read_results(working_directory / "out")[0]["status"] == "stopped"


def test_single_trip_directory_is_tracked_with_warning_for_corrupt_clip(drive, working_directory):
    drive.write_video(working_directory / "clip1.mp4", 0, 15), drive.write_video(working_directory / "clip2.mp4", 15)
    (working_directory / "clip3.mp4").touch()
    with pytest.warns(UserWarning, match="clip3.mp4"):
        frames = list(eventcone.track(working_directory, **drive.recorded))
    assert [frame.ids.tolist() for frame in frames] == [[1]] * 30


IMAGE = np.zeros((48, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("source", "options", "error_type", "expected_message"),
    [
        ("missing.mp4", {}, eventcone.InputError, "missing.mp4"),
        ("a.mp4", {"lag": 0}, eventcone.UsageError, 'did you mean "lag_s"'),
        ([IMAGE], {"fps": 10}, eventcone.UsageError, "whether the camera moves"),
        ([IMAGE], {"config": "dashcam"}, eventcone.UsageError, "pass fps"),
        (IMAGE, {"config": "dashcam", "fps": 10}, eventcone.UsageError, "single image"),
        ([IMAGE / 255], {"config": "dashcam", "fps": 10}, eventcone.InputError, "uint8"),
        ([(1, IMAGE), (1, IMAGE)], {"config": "dashcam"}, eventcone.InputError, "increase"),
        ([IMAGE], {"camera": {"hieght_m": 1}}, eventcone.UsageError, 'did you mean "height_m"'),
    ],
)
def test_invalid_call_raises_descriptive_error(working_directory, source, options, error_type, expected_message):
    with pytest.raises(error_type, match=expected_message):
        list(eventcone.track(source, **options))


@pytest.mark.parametrize("function", [eventcone.track, eventcone.run])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, 5) for name in ("source", "out", "config", "detections", "settings", "camera", "exports", "cluster")],
        *[(name, "no") for name in ("preview", "blur_people", "survey", "serial", "jobs", "executor", "lag_s", "fps")],
        *[("source", b"a.mp4"), ("config", {"stages": {}}), ("poses", np.eye(4)), ("jobs", 0), ("time_zone", [1])],
        *[("source", value) for value in (["a.mp4", 5], [1, 2], {"a.mp4"})],
        ("exports", np.array(["kitti", "mot"])),
        *[("settings", value) for value in (None, ["tracks.lag_s=0.5"], {1: 2})],
    ],
)
def test_wrong_argument_type_is_named_and_nothing_is_written(drive, working_directory, function, name, value):
    arguments = {"source": drive.video, "out": "out", "config": "dashcam", name: value}
    with pytest.raises(eventcone.UsageError, match=name.removesuffix("s")):
        list(function(**arguments))
    assert not list(working_directory.iterdir())
