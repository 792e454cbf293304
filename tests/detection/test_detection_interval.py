"""Skipping frames and caching votes gives the same detections as a full detector pass."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcone_stages.contract import Run
from eventcone_stages.detection.ism.stage import IsmDetector
from eventcone_stages.detection.ism.vote_cache import VoteCache
from eventcone_stages.detection.ism.votes import Votes
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Stamp
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole


def open_detector(run=None, **options):
    stage = IsmDetector(min_score=0.5, **options)
    stage.open(run or Run())
    return stage


class BrightCellModel:
    """A fake model in which each bright cell votes for itself. It counts its input pixels."""

    size_multiple, pixel_count = 32, 0

    def cast_votes(self, bgr):
        assert not np.any(np.mod(bgr.shape[:2], 32))
        self.pixel_count += bgr.size // 3
        centres = 8.0 * np.argwhere(bgr[4::8, 4::8, 0] > 200)[:, ::-1] + 4
        ones = np.ones((len(centres), 4))
        return Votes(np.c_[centres, 16 * ones[:, 0]], np.c_[centres - 4, centres + 4], *[ones] * 6)


def draw_blocks(blocks):
    bgr = np.full((256, 384, 3), 60, np.uint8)
    for x, y, width, height in blocks:
        bgr[8 * y : 8 * (y + height), 8 * x : 8 * (x + width)] = 255
    return bgr


BLOCKS = st.lists(st.tuples(st.integers(0, 47), st.integers(0, 31), st.integers(1, 6), st.integers(1, 9)), max_size=5)
ROWS = st.sampled_from([(0, 256), (0, 256), (40, 192), (96, 160)])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(BLOCKS, st.lists(st.tuples(BLOCKS, ROWS), min_size=2, max_size=5))
def test_cached_votes_equal_full_pass(static_blocks, passes):
    cache = VoteCache(BrightCellModel())
    for blocks, (top, height) in passes:
        bgr = draw_blocks(static_blocks + blocks)
        votes, expected = cache.cast_votes(bgr, top, height), BrightCellModel().cast_votes(bgr[top : top + height])
        assert sorted(np.c_[votes.keypoints, votes.boxes].tolist()) == sorted(
            np.c_[expected.keypoints, expected.boxes].tolist()
        )


def test_cache_ignores_noise_and_refreshes_only_changed_window():
    model, rng = BrightCellModel(), np.random.default_rng(0)
    cache, area_fractions = VoteCache(model), []
    for x in (5, 5, 7):
        model.pixel_count, bgr = 0, draw_blocks([(x, 5, 2, 5), (30, 10, 9, 9)])
        cache.cast_votes((bgr + rng.normal(0, 3, bgr.shape)).clip(0, 255).astype(np.uint8), 0, 256)
        area_fractions.append(model.pixel_count / (256 * 384))
    assert area_fractions[:2] == [1, 0]
    assert 0 < area_fractions[2] < 0.15


@pytest.mark.parametrize("brightness", [1.0, 0.25])
def test_cached_detector_finds_pedestrian_and_parked_car_at_each_brightness(brightness):
    actors = [Actor("car", Route.standing((-3, 12), 70)), Actor("pedestrian", Route.straight((1, 9), 90, 1.4))]
    scene = Scene(Camera(pinhole((640, 360), 70), 3.0, pitch_deg=12), actors=actors, frames=12, seed=7)
    cached_detector, full_detector = open_detector(), open_detector(pace="full")
    for index in range(scene.frames):
        rendering = scene.render(index)
        frame = replace(scene.frame(index), picture=ArrayImage((brightness * rendering.bgr).astype(np.uint8)))
        actual, expected = cached_detector.process(frame), full_detector.process(frame)
        assert sorted(actual.labels) == sorted(expected.labels) == ["car", "pedestrian"]
        assert compute_iou_matrix(expected.boxes, actual.boxes).max(axis=1).min() > 0.75
        ground_truth = rendering.detections()
        iou_matrix = compute_iou_matrix(ground_truth.boxes, actual.boxes)
        assert actual.labels[iou_matrix.argmax(axis=1)].tolist() == ground_truth.labels.tolist()
        assert iou_matrix.max(axis=1).min() > 0.65


@pytest.mark.parametrize(
    ("fps", "options", "interval"),
    [
        *((fps, {}, interval) for fps, interval in [(7, 1), (10, 1), (15, 1), (25, 2), (29.97, 3), (60, 6)]),
        *((fps, {"pace": "fast"}, interval) for fps, interval in [(5, 1), (7, 2), (10, 2), (30, 6)]),
        (30, {"pace": "full"}, 1),
        (30, {"pace": "fast", "run": Run(blur_people=True)}, 6),
    ],
)
def test_detection_interval_depends_on_fps_and_pace(fps, options, interval):
    stage, picture = open_detector(**options), ArrayImage(np.zeros((32, 32), np.uint8))
    pass_indices = [i for i in range(20) if stage.process(Frame(Stamp(i, i / fps), (32, 32), picture)) is not None]
    assert pass_indices == list(range(0, 20, interval))
