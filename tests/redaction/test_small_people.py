"""People who are too small for the detector's scan are blurred too."""

import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.detection.ism.small_people import BAND_COUNT
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Regions, Stamp
from eventcone_stages.redaction.redactor import Redactor
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

SIZE = (480, 270)
CAMERA = Camera(pinhole(SIZE, fov_deg=50), height_m=4, pitch_deg=6)
MEGAPIXELS = 0.006
"""The detector's own scan has about a quarter of the frame's resolution, at which it finds none of the people."""


@pytest.fixture(scope="module")
def street():
    """Return the empty street, the same with three people of 18 to 22 pixels, and their boxes."""
    actors = [Actor("pedestrian", Route.standing(position_m)) for position_m in [(-3, 40), (0.5, 48), (4, 44)]]
    empty, crowded = (Scene(CAMERA, actors=each, frames=1, seed=5, buildings=False).render(0) for each in ([], actors))
    return empty.bgr, crowded.bgr, crowded.detections().boxes


def run_passes(images, regions=None):
    """Return the frame and the detections of a pass on each of `images`."""
    (stage := IsmDetector(megapixels=MEGAPIXELS, pyramid=False)).open(Run(blur_people=True))
    frames = [Frame(Stamp(index, index / 10), SIZE, ArrayImage(bgr)) for index, bgr in enumerate(images)]
    return [(frame, stage.process(frame, regions)) for frame in frames]


def count_found(expected, actual):
    return (compute_iou_matrix(expected, np.reshape(actual, (-1, 4))) > 0.3).any(axis=1).sum()


def test_standing_people_are_blurred_on_every_pass_and_not_reported(street):
    _, bgr, boxes = street
    for frame, detections in run_passes([bgr] * 3):
        (redactor := Redactor()).update(frame, detections, None)
        is_blurred = redactor.compute_mask(bgr, frame.stamp.time_s).octaves > 0
        assert all(is_blurred[y1:y2, x1:x2].mean() > 0.85 for x1, y1, x2, y2 in boxes.round().astype(int))
        assert is_blurred.mean() < 0.1 and count_found(boxes, detections.boxes) == 0


def test_newcomers_are_found_within_one_sweep_and_dropped_when_they_leave(street):
    empty, bgr, boxes = street
    *_, (_, present), (_, absent) = run_passes([empty, *[bgr] * BAND_COUNT, empty])
    assert (count_found(boxes, present.people), count_found(boxes, absent.people)) == (3, 0)


def test_moving_camera_scans_the_distant_rows_on_every_pass(street):
    empty, bgr, boxes = street
    regions = Regions(Scene(CAMERA).ground(0), (0.0, 1.0), np.zeros((0, 4)), np.zeros(0, str), moving=True)
    passes = run_passes([empty, bgr] * 3, regions)
    assert [count_found(boxes, detections.people) for _, detections in passes] == [0, 3] * 3
