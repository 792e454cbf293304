"""Which regions are blurred as people."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Detections, Frame, Stamp
from eventcone_stages.redaction.redactor import Redactor
from events.scripted_scenes import get_ground_truth, make_car, make_site_scene, to_tracks

SIZE = (640, 360)
BACKGROUND = np.full((360, 640, 3), 120, np.uint8)
BOX = (300, 100, 340, 200)


def make_detections(index, *rows, **columns):
    """Return the `Detections` of the (box, score, label) `rows` at 10 Hz."""
    boxes, scores, labels = (np.array([row[k] for row in rows], dtype) for k, dtype in enumerate((float, float, str)))
    return Detections(Stamp(index, index / 10), boxes.reshape(-1, 4), scores, labels, **columns)


def draw_boxes(*boxes):
    bgr = BACKGROUND.copy()
    for x1, y1, x2, y2 in boxes:
        bgr[y1:y2, x1:x2] = 220
    return bgr


def feed_redactor(detections, images=None, track_frames=None):
    """Return a `Redactor` that has seen a fixed camera's `images`, with one entry of `detections` on each."""
    redactor = Redactor()
    stream = to_tracks(track_frames or get_ground_truth(make_site_scene(seconds=len(detections) / 10)))
    for index, tracks in enumerate(stream):
        image = ArrayImage(images[index] if images else BACKGROUND)
        redactor.update(Frame(tracks.current.stamp, SIZE, image), detections[index], tracks)
    return redactor


def measure_coverage(redactor, time_s, box):
    x1, y1, x2, y2 = map(int, box)
    return np.mean(redactor.compute_mask(BACKGROUND, time_s).octaves[y1:y2, x1:x2] > 0)


def test_mask_leaves_background_visible_but_not_the_head():
    masks = np.zeros((1, 24, 24), np.float32)
    masks[0, 8:, :6] = 1
    redactor = feed_redactor([make_detections(0, ((300, 100, 400, 200), 0.9, "rider"), masks=masks)])
    assert measure_coverage(redactor, 0, (300, 100, 400, 125)) == measure_coverage(redactor, 0, (300, 100, 325, 200)) == 1
    assert measure_coverage(redactor, 0, (350, 150, 400, 200)) == 0


def test_moving_person_leaves_no_trail():
    boxes = [(100 + 10 * k, 100, 140 + 10 * k, 200) for k in range(21)]
    detections = [make_detections(k, (box, 0.9, "pedestrian")) for k, box in enumerate(boxes)]
    redactor = feed_redactor(detections, [draw_boxes(box) for box in boxes])
    assert measure_coverage(redactor, 1.0, boxes[10]) == measure_coverage(redactor, 1.05, boxes[11]) == 1
    assert measure_coverage(redactor, 1.0, boxes[2]) == measure_coverage(redactor, 1.0, boxes[18]) == 0


def test_one_weak_detection_blurs_a_second_either_side():
    redactor = feed_redactor([make_detections(k, *[(BOX, 0.05, "pedestrian")] * (k == 15)) for k in range(30)])
    assert [measure_coverage(redactor, time_s, BOX) for time_s in (0.4, 0.6, 2.4, 2.6)] == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("score", "last_score", "first_label", "expected"), [(0.6, 0.6, "car", 1), (0.6, 0.95, "car", 0), (0.95, 0.95, "rider", 1)]
)
def test_vehicle_is_blurred_unless_its_whole_track_confirms_it(score, last_score, first_label, expected):
    frames = get_ground_truth(make_site_scene(make_car((0, 0, 40), (4, 0, 40)), seconds=4))
    frames = [replace(frame, scores=np.r_[score]) for frame in frames]
    frames[0], frames[-1] = replace(frames[0], labels=np.array([first_label])), replace(frames[-1], scores=np.r_[last_score])
    box = frames[0].boxes[0]
    redactor = feed_redactor([make_detections(k, (box, score, "car")) for k in range(40)], track_frames=frames)
    assert measure_coverage(redactor, 2.0, box) == expected


@pytest.mark.parametrize(("pass_count", "expected"), [(2, 0), (12, 1)])
def test_vehicle_track_that_often_coincides_with_a_person_stays_blurred(pass_count, expected):
    frames = get_ground_truth(make_site_scene(make_car((0, 0, 40), (4, 0, 40)), seconds=4))
    box = tuple(frames[0].boxes[0])
    detections = [make_detections(k, (box, 0.95, "car"), people=(box,) * (k < pass_count)) for k in range(40)]
    assert measure_coverage(feed_redactor(detections, track_frames=frames), 3.9, box) == expected


def test_idle_detector_keeps_people_blurred_and_blurs_any_change():
    newcomer = (500, 200, 530, 280)
    detections = [make_detections(0, (BOX, 0.3, "pedestrian")), *[None] * 39]
    redactor = feed_redactor(detections, [BACKGROUND] * 30 + [draw_boxes(newcomer)] * 10)
    assert measure_coverage(redactor, 2.5, BOX) == measure_coverage(redactor, 3.5, newcomer) == 1
    assert measure_coverage(redactor, 3.5, (0, 0, 200, 360)) == 0


def test_regions_scale_with_the_image():
    noise = np.random.default_rng(0).integers(0, 256, (180, 320, 3), np.uint8)
    result = feed_redactor([make_detections(0, (BOX, 0.9, "pedestrian"))]).redact_image(noise, 0.0)
    assert cv2.cvtColor(result[50:100, 150:170], cv2.COLOR_BGR2GRAY).std() < 8
    assert np.array_equal(result[:, :130], noise[:, :130])


@pytest.mark.parametrize(("has_arrived", "expected"), [(True, 1), (False, 0)])
def test_unexplained_motion_is_blurred_unless_it_only_uncovers_the_road(has_arrived, expected):
    images = [BACKGROUND] * 15 + [draw_boxes(BOX)] if has_arrived else [draw_boxes(BOX)] * 15 + [BACKGROUND]
    assert measure_coverage(feed_redactor([make_detections(k) for k in range(16)], images), 1.5, BOX) == expected
