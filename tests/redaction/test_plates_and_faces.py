"""The plate and face network, and the fallback for a plate that it misses."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.redaction.window_detector import FACE, MODEL_PATH, PLATE, WindowDetector, Windows
from events.scripted_scenes import get_ground_truth, make_car, make_site_scene
from redaction.test_people import BACKGROUND, feed_redactor, make_detections, measure_coverage

CAR_BOX, PLATE_BOX = (200, 100, 400, 260), (268, 205, 332, 221)
ROOF, BUMPER = (200, 100, 400, 150), (255, 165, 345, 260)


def draw_car():
    bgr = BACKGROUND.copy()
    for box, colour in [
        (CAR_BOX, (90, 40, 30)),
        ((220, 110, 380, 155), (30, 30, 30)),
        ((203, 175, 238, 195), (30, 30, 190)),
        ((362, 175, 397, 195), (30, 30, 190)),
        (PLATE_BOX, (230, 230, 230)),
    ]:
        cv2.rectangle(bgr, box[:2], box[2:], colour, cv2.FILLED)
    cv2.putText(bgr, "KA 48 ZR", (270, 218), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (10, 10, 10), 1, cv2.LINE_AA)
    return cv2.GaussianBlur(bgr, (3, 3), 0.6)


def mock_windows(monkeypatch, *rows):
    """Make every search return the (box, score, class) `rows`."""
    boxes, scores, classes = (np.array([row[k] for row in rows], dtype) for k, dtype in enumerate((float, float, int)))
    monkeypatch.setattr(WindowDetector, "detect_windows", lambda *_: Windows(boxes.reshape(-1, 4), scores, classes))


def feed_car(box=CAR_BOX, view_rad=-np.pi / 2):
    return feed_redactor([make_detections(0, (box, 0.95, "car"), views_rad=np.r_[view_rad])])


@pytest.mark.parametrize("scale", [0.5, 1, 4])
def test_network_finds_a_drawn_plate_at_any_scale(scale):
    bgr = cv2.resize(draw_car(), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    windows = WindowDetector().detect_windows(bgr, scale * np.array(CAR_BOX, float))
    best = windows.take(np.argsort(-windows.scores)[:1])
    assert best.classes.tolist() == [PLATE]
    assert compute_iou_matrix(best.boxes, scale * np.array([PLATE_BOX])).item() > 0.5
    assert MODEL_PATH.stat().st_size < 1e6


@pytest.mark.parametrize("box", [(0, 0, 640, 360), (-90, -90, -5, -5), (600, 359, 900, 500), (10, 10, 10, 10)])
def test_blank_or_degenerate_box_has_no_windows(box):
    assert len(WindowDetector().detect_windows(BACKGROUND, np.array(box, float))) == 0


def test_plate_becomes_illegible_and_the_car_stays_sharp():
    result = feed_car().redact_image(bgr := draw_car(), 0.0)
    original_detail, detail = (np.abs(np.diff(image[205:221, 268:332].astype(int), axis=1)).mean() for image in (bgr, result))
    assert detail < original_detail / 10
    assert np.array_equal(result[:150], bgr[:150])


@pytest.mark.parametrize(
    ("rows", "has_fallback"),
    [
        ([], True),
        ([(PLATE_BOX, 0.4, PLATE)], True),
        ([((280, 105, 320, 120), 0.9, PLATE)], True),
        ([(PLATE_BOX, 0.9, PLATE)], False),
    ],
)
def test_plate_zone_is_blurred_unless_a_confident_plate_is_in_it(monkeypatch, rows, has_fallback):
    mock_windows(monkeypatch, *rows)
    redactor = feed_car()
    assert measure_coverage(redactor, 0, PLATE_BOX) == 1
    assert (measure_coverage(redactor, 0, BUMPER) == 1) == has_fallback


@pytest.mark.parametrize(
    ("view_deg", "expected"), [(45, [0, 1]), (135, [1, 0]), (-45, [1, 0]), (-135, [0, 1]), (np.nan, [1, 1])]
)
def test_plate_zone_is_at_the_visible_end(monkeypatch, view_deg, expected):
    mock_windows(monkeypatch)
    redactor = feed_car((100, 100, 500, 260), np.radians(view_deg))
    assert [measure_coverage(redactor, 0, (x, 200, x + 60, 230)) for x in (140, 400)] == expected


def test_distant_vehicle_has_no_plate_zone(monkeypatch):
    mock_windows(monkeypatch)
    assert measure_coverage(feed_car((200, 100, 260, 150)), 0, (0, 0, 640, 360)) == 0


def test_face_in_a_vehicle_is_blurred(monkeypatch):
    mock_windows(monkeypatch, (face := (240, 115, 260, 140), 0.5, FACE))
    assert measure_coverage(redactor := feed_car(), 0, face) == 1
    assert measure_coverage(redactor, 0, ROOF) < 0.2


def test_track_that_joins_two_detected_sections_has_no_plate_zone_of_its_own(monkeypatch):
    mock_windows(monkeypatch)
    (frame,) = get_ground_truth(make_site_scene(make_car((0, 0, 40), (4, 0, 40)), seconds=0.1))
    frames = [replace(frame, boxes=np.array([[100.0, 20, 600, 340]]), scores=np.r_[0.95])]
    sections = make_detections(0, ((100, 20, 350, 200), 0.95, "truck"), ((350, 100, 600, 340), 0.95, "truck"))
    joined, undetected = (feed_redactor([rows], track_frames=frames) for rows in (sections, make_detections(0)))
    assert measure_coverage(joined, 0, (100, 130, 350, 200)) == measure_coverage(joined, 0, (350, 240, 600, 340)) == 1
    assert [measure_coverage(redactor, 0, (100, 260, 300, 340)) for redactor in (joined, undetected)] == [0, 1]
