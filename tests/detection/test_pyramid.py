"""The fine level finds small objects with the pixels that the coarse level saves."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.detection.ism.atlas import fit_atlas
from eventcone_stages.detection.ism.learned.voter import LearnedModel
from eventcone_stages.detection.ism.model_file import BUILT_IN_PATH, load_model
from eventcone_stages.detection.ism.scale_selection import ScaleSelector
from eventcone_stages.detection.ism.scanning import compute_prior_log_odds
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.detection.ism.votes import Votes
from eventcone_stages.detection.regions.search_rows import compute_far_rows
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, GroundPlane, Regions, Stamp
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

SIZE = (960, 540)
CAMERA = Camera(pinhole(SIZE, fov_deg=40), height_m=5, pitch_deg=8)
MEGAPIXELS = 0.07
"""Scales the frame as the default scales 1080p."""
TINY_BOX, SMALL_BOX, LARGE_BOX = (700, 135, 724, 150), (60, 60, 105, 96), (300, 200, 600, 450)


@pytest.fixture(scope="module")
def street():
    """One near car, and two that are about 7 pixels tall at the single scale."""
    actors = [Actor("car", Route.standing(position_m, heading_deg=20)) for position_m in [(2, 18), (-6, 105), (5, 115)]]
    return Scene(CAMERA, actors=actors, frames=1, seed=5).render(0)


@pytest.fixture
def pixel_counts(monkeypatch):
    """Replace the network by one that votes for white rectangles of 10 pixels or more; return the area of each input."""
    counts, empty_votes = [], load_model(BUILT_IN_PATH).cast_votes(np.zeros((32, 32, 3), np.uint8)).take(np.zeros(0, int))

    def cast_votes(model, bgr):
        counts.append(bgr.size // 3)
        _, labels, stats, _ = cv2.connectedComponentsWithStats((bgr[..., 0] > 127).view(np.uint8))
        cells = labels[4::8, 4::8]
        is_voting = (cells > 0) & (stats[cells, 3] >= 10)
        centres, boxes = 8.0 * np.argwhere(is_voting)[:, ::-1] + 4, stats[cells[is_voting], :4].astype(float)
        columns = {name: np.ones((len(boxes), *column.shape[1:]), column.dtype) for name, column in vars(empty_votes).items()}
        columns["weights"][:, 1:] = 0
        boxes[:, 2:] += boxes[:, :2]
        return Votes(**columns | {"keypoints": np.c_[centres, np.full(len(boxes), 16)], "boxes": boxes})

    monkeypatch.setattr(LearnedModel, "cast_votes", cast_votes)
    return counts


def draw_boxes(*boxes):
    bgr = np.zeros((*SIZE[::-1], 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        bgr[y1:y2, x1:x2] = 255
    return bgr


def make_regions(camera, moving=False):
    ground = GroundPlane(Stamp(0, 0.0), camera) if camera else None
    return Regions(ground, (0.0, 1.0), np.zeros((0, 4)), np.zeros(0, str), moving=moving)


def detect_sequence(images, regions, fps=10, **options):
    stage = IsmDetector(**{"megapixels": MEGAPIXELS, "min_score": 0.3} | options)
    stage.open(Run())
    frames = (Frame(Stamp(index, index / fps), bgr.shape[1::-1], ArrayImage(bgr)) for index, bgr in enumerate(images))
    return [stage.process(frame, regions) for frame in frames]


def assert_boxes_match(detections, expected_boxes, min_iou=0.8):
    assert len(detections) == len(expected_boxes)
    assert compute_iou_matrix(np.array(expected_boxes, float), detections.boxes).max(axis=1).min() > min_iou


def test_built_in_model_detects_near_and_distant_cars_once_each(street):
    actual = detect_sequence([draw_boxes()] + [street.bgr] * 4, make_regions(CAMERA), fps=0.5)[-1]
    assert actual.scaled_to[0] < detect_sequence([street.bgr], None)[0].scaled_to[0]
    assert_boxes_match(actual, street.detections().boxes, min_iou=0.5)


@pytest.mark.usefixtures("pixel_counts")
@pytest.mark.parametrize("camera", [CAMERA, None], ids=["known", "unknown"])
def test_sweep_finds_object_without_coarse_votes(camera):
    actual = detect_sequence([draw_boxes(TINY_BOX)] * 25, make_regions(camera, moving=True), megapixels=0.14)
    assert len(actual[0]) == 0
    assert_boxes_match(actual[-1], [TINY_BOX])


@pytest.mark.usefixtures("pixel_counts")
def test_wrong_ground_plane_does_not_hide_objects():
    images = [draw_boxes()] + [draw_boxes(SMALL_BOX, LARGE_BOX)] * 3
    actual = detect_sequence(images, make_regions(replace(CAMERA, pitch_deg=40)), megapixels=0.14, min_score=0.1)
    assert_boxes_match(actual[-1], [SMALL_BOX, LARGE_BOX])


@pytest.mark.parametrize(("moving", "full_pass_count"), [(False, 2), (True, 30)])
def test_pyramid_costs_no_more_pixels_than_single_scale(pixel_counts, moving, full_pass_count):
    bgr = draw_boxes(*(np.add(SMALL_BOX, (x, y, x, y)) for x in range(0, 800, 130) for y in range(0, 400, 130)))
    detect_sequence([bgr] * 30, make_regions(CAMERA, moving), megapixels=0.14)
    assert len(pixel_counts) > full_pass_count
    assert sum(pixel_counts[1:]) <= full_pass_count * 0.14e6  # the first pass is at the single scale


@pytest.mark.usefixtures("pixel_counts")
def test_cached_votes_follow_moving_object_and_end_when_it_leaves():
    boxes = [np.add(SMALL_BOX, (x, 0, x, 0)) for x in range(200, 320, 8)]
    images = [draw_boxes(SMALL_BOX, box) for box in boxes] + [draw_boxes(SMALL_BOX)]
    *actual, last = detect_sequence(images, make_regions(CAMERA), megapixels=0.14)
    for detections, box in zip(actual, boxes, strict=True):
        assert_boxes_match(detections, [SMALL_BOX, box])
    assert_boxes_match(last, [SMALL_BOX])


@pytest.mark.parametrize("size", [(16, 16), (641, 33), (40, 900), (3840, 2160)])
@pytest.mark.parametrize("megapixels", [0.006, 0.28])
def test_blank_video_of_any_size_has_no_detections(size, megapixels):
    actual = detect_sequence([np.zeros(size[::-1], np.uint8)] * 3, None, fps=0.5, megapixels=megapixels)
    assert [len(detections) for detections in actual] == [0, 0, 0]


def test_pyramid_is_selected_for_small_objects_or_empty_view():
    selector, actual = ScaleSelector(), []
    for time_s, heights_px in [(0, []), (1, [60] * 9), (2, [15]), (3, [15]), (4, [60] * 9), (5, [60] * 20), (200, [])]:
        selector.add_detections(np.array(heights_px), np.ones(len(heights_px)), time_s)
        actual.append(selector.select_scales(0.5, None)[1] is not None)
    assert actual == [True, False, False, True, True, False, True]
    assert selector.select_scales(2.0, None) == (2.0, None)


@pytest.mark.parametrize(("height_m", "expected"), [(1.5, False), (8, True)])
def test_pyramid_is_selected_where_ground_plane_predicts_small_objects(height_m, expected):
    selector = ScaleSelector()
    selector.add_detections(np.array([60.0]), np.ones(1), 0.0)
    assert (selector.select_scales(0.7, replace(CAMERA, height_m=height_m))[1] is not None) == expected


def test_pyramid_option_keeps_single_scale(pixel_counts):
    detect_sequence([draw_boxes(SMALL_BOX)] * 3, make_regions(CAMERA, moving=True), pyramid=False)
    assert pixel_counts == [pixel_counts[0]] * 3


def test_atlas_merges_neighbours_and_drops_last_windows_over_budget():
    windows = [[10, 10, 16, 16], [15, 10, 21, 16], [60, 10, 66, 16], [60, 40, 66, 46]]
    atlas = fit_atlas(windows, (800, 480), 32, 30_000)
    assert (atlas.windows // 8).tolist() == [[10, 10, 21, 16], [60, 10, 66, 16]]
    assert atlas.pixel_count <= 30_000
    assert fit_atlas(windows, (800, 480), 32, 5_000) is None


def test_far_rows_contain_distant_cars_only(street):
    top, bottom = np.multiply(compute_far_rows(CAMERA, 12, 30), SIZE[1])
    boxes = street.detections().boxes
    assert sorted((boxes[:, 1] >= top) & (boxes[:, 3] <= bottom)) == [False, True, True]
    assert bottom - top < 0.25 * SIZE[1]
    assert compute_far_rows(replace(CAMERA, pitch_deg=60), 12, 30) == (0, 0)


def test_prior_penalises_truncated_box_or_truck_only_if_far_too_small():
    boxes = np.array([[400, 510, 600, 540], [400, 525, 430, 540], [400, 100, 700, 450], [400, 420, 430, 450]], float)
    actual = compute_prior_log_odds(boxes, np.array(["car", "car", "truck", "truck"]), SIZE, make_regions(CAMERA), CLASSES)
    assert actual.tolist() == [0, -2, 0, -2]
