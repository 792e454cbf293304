"""`eventcone.Tracker`, in the caller's loop."""

import threading

import cv2
import numpy as np
import pytest

import eventcone
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.output.formats import track_records
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

CAMERA = {"mount": "fixed", "fov_deg": 60, "height_m": 4.5, "pitch_deg": 18}
SCENE = Scene(
    Camera(pinhole((320, 180), 60), 4.5, 18), actors=[Actor("pedestrian", Route.straight((-2, 12), 90, 1.4))], frames=25
)
IMAGE = np.full((180, 320, 3), 128, np.uint8)
DETECTION = {"boxes": [[100, 60, 115, 100]], "scores": [0.9], "labels": ["person"]}


def test_update_equals_track_without_lag(drive, working_directory):
    options, thread_count = {"config": "dashcam", "camera": drive.camera}, threading.active_count()
    tracker = eventcone.Tracker(**options)
    actual = [tracker.update(image, 512 + index / 8) for index, image in enumerate(drive.images[:6])]
    assert threading.active_count() == thread_count and not list(working_directory.iterdir())
    expected = eventcone.track(drive.images[:6], fps=8, lag_s=0, **options)
    assert list(map(track_records, actual)) == list(map(track_records, expected))
    assert [frame.stamp.index for frame in actual] == list(range(6)) and actual[-1].labels.tolist() == ["car"]


@pytest.mark.parametrize(("detection_interval", "later_scale"), [(1, 1), (3, 1), (1, 2)])
def test_own_detections_give_metric_tracks(detection_interval, later_scale):
    tracker = eventcone.Tracker(camera=CAMERA)
    for index in range(SCENE.frames):
        scale = later_scale if index > 10 else 1
        boxes = scale * SCENE.detections(index).boxes
        detection = {} if index % detection_interval else {"boxes": boxes, "scores": [0.9], "labels": np.array(["Person"])}
        frame = tracker.update(cv2.resize(IMAGE, None, fx=scale, fy=scale), index / 10, **detection)
        assert boxes.flags.writeable
    assert (frame.ids.tolist(), frame.labels.tolist()) == ([1], ["pedestrian"])
    assert frame.position_m == pytest.approx(SCENE.track_frame(index).position_m, abs=0.5)
    assert frame.speed_mps == pytest.approx([1.4], rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"image": None}, "image: expected a NumPy array"),
        ({"image": IMAGE / 255}, "uint8"),
        ({"time_s": "0.1"}, "time_s: expected a number"),
        *[({"time_s": time_s}, "finite and increase") for time_s in (0, float("nan"))],
        ({"scores": None}, "passed together"),
        ({"boxes": [[100, 60, 115, 100, 0.9, 0]]}, r"shape \(N, 4\)"),
        ({"boxes": [[100, 60, 15, 40]]}, "not a size"),
        ({"boxes": [[0.1, 0.2, 0.3, 0.4]]}, "expected pixels"),
        ({"boxes": [[100, 60, 115, np.nan]]}, "finite"),
        ({"boxes": [[100, 60, 115, 100], [1]]}, "array of numbers"),
        ({"scores": [90]}, "from 0 to 1; got 90"),
        ({"scores": [0.9, 0.8]}, "one for each box"),
        ({"labels": [0]}, "class names"),
        ({"labels": "person"}, "sequence of 1 class names"),
    ],
)
def test_invalid_argument_is_named_and_changes_nothing(arguments, expected_message):
    tracker = eventcone.Tracker(camera=CAMERA)
    assert not len(tracker.update(IMAGE, 0, boxes=[], scores=[], labels=[]))
    with pytest.raises((eventcone.UsageError, eventcone.InputError), match=expected_message):
        tracker.update(**{"image": IMAGE, "time_s": 0.1} | DETECTION | arguments)
    assert tracker.update(IMAGE, 0.1, **DETECTION).stamp.index == 1


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "whether the camera moves"),
        ({"config": 5}, "config: expected"),
        ({"camera": {"hieght_m": 1}}, 'did you mean "height_m"'),
        ({"config": "surveillance", "settings": {"tracks.memory": 1}}, "memory_s"),
    ],
)
def test_invalid_option_is_rejected_by_the_constructor(options, expected_message):
    with pytest.raises(eventcone.UsageError, match=expected_message):
        eventcone.Tracker(**options)


def test_late_detections_and_closed_tracker_are_rejected():
    with eventcone.Tracker(camera=CAMERA) as tracker:
        tracker.update(IMAGE, 0)
        with pytest.raises(eventcone.UsageError, match="runs its own detector"):
            tracker.update(IMAGE, 0.1, **DETECTION)
    with pytest.raises(eventcone.UsageError, match="closed"):
        tracker.update(IMAGE, 0.2)
