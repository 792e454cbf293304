"""The model-independent voting steps, on votes with known ground truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.detection.ism.detector import compute_hypotheses
from eventcone_stages.detection.ism.learned.voter import SEARCH
from eventcone_stages.detection.ism.scoring import compute_average_precision, fit_score
from eventcone_stages.detection.ism.votes import Votes
from eventcone_stages.geometry.boxes import compute_iou_matrix


class StubModel:
    classes = ("car", "pedestrian")
    search = SEARCH

    def compute_cues(self, *_):
        return {}


def make_votes(*objects, noise=0.0, seed=0):
    """Each of `objects` is (voted box, box that contains the voting patches, class index, weight)."""
    rng, rows = np.random.default_rng(seed), []
    for box, (x1, y1, x2, y2), label, weight in objects:
        for x in np.arange(x1 + 4, x2, 8):
            for y in np.arange(y1 + 4, y2, 8):
                offsets = np.arange(-6, 7, 4)
                foreground = np.outer((y + offsets > y1) & (y + offsets < y2), (x + offsets > x1) & (x + offsets < x2))
                voted_box = box + rng.normal(0, noise, 4) * np.tile(np.subtract(box[2:], box[:2]), 2)
                one_hot = np.eye(2)[label]
                rows.append(((x, y, 16), voted_box, np.ones(4), weight * one_hot, foreground, (0, 1), one_hot, one_hot))
    shapes = ((3,), (4,), (4,), (2,), (4, 4), (2,), (2,), (2,))
    return Votes(*(np.array([row[i] for row in rows], float).reshape(-1, *shape) for i, shape in enumerate(shapes)))


def select_hypotheses(votes):
    hypotheses = compute_hypotheses(StubModel(), None, votes)
    return hypotheses.take(hypotheses.selected)


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_noisy_votes_give_one_hypothesis_per_object_at_any_scale(seed, count):
    rng = np.random.default_rng(seed)
    corners = np.c_[300 * np.arange(count), rng.uniform(0, 200, count)]
    boxes, labels = np.c_[corners, corners + rng.uniform(30, 250, (count, 2))], rng.integers(2, size=count)
    hypotheses = select_hypotheses(
        make_votes(*((box, box, label, 0.8) for box, label in zip(boxes, labels, strict=True)), noise=0.04, seed=seed)
    )
    ious = compute_iou_matrix(boxes, hypotheses.boxes)
    assert len(hypotheses) == count
    assert ious.max(axis=1).min() > 0.88
    assert hypotheses.classes[ious.argmax(axis=1)].tolist() == labels.tolist()
    assert hypotheses.views_rad == pytest.approx(np.pi / 2)


def test_density_is_scale_invariant():
    small, large = (0, 0, 40, 40), (100, 0, 340, 240)
    assert np.exp(
        select_hypotheses(make_votes((small, small, 0, 0.5), (large, large, 0, 0.5))).cues["density"]
    ) == pytest.approx(2)


def test_mask_covers_voting_patches():
    (mask,) = select_hypotheses(make_votes(((0, 0, 96, 96), (0, 0, 48, 96), 0, 0.9))).masks
    assert mask[:, :11].min() > 0.8
    assert mask[:, 13:].max() < 0.2


def test_mdl_rejects_spurious_hypothesis_and_keeps_occluded_object():
    left, right, spurious, occluded = (0, 0, 96, 48), (104, 0, 200, 48), (56, 0, 152, 48), (152, 0, 248, 48)
    votes = make_votes(
        (left, left, 0, 0.8), (right, right, 0, 0.8), (spurious, (56, 0, 96, 48), 0, 0.5), (occluded, (200, 0, 248, 48), 0, 0.7)
    )
    hypotheses = compute_hypotheses(StubModel(), None, votes)
    is_selected = dict(zip(map(tuple, hypotheses.boxes.round()), hypotheses.selected, strict=True))
    assert is_selected == {left: True, right: True, occluded: True, spurious: False}


def test_no_votes_give_no_hypotheses():
    assert select_hypotheses(make_votes()).masks.shape == (0, 24, 24)


def test_average_precision_skips_nan_matches():
    true_positives = np.array([1, np.nan, 0, 1])
    assert compute_average_precision(np.array([4, 3, 2, 1]), true_positives, object_count=4) == pytest.approx((1 + 2 / 3) / 4)


def test_fit_score_recovers_true_coefficients():
    rng = np.random.default_rng(0)
    cue = rng.normal(5, 2, 20000)
    true_positives = (rng.random(len(cue)) < 1 / (1 + np.exp(7 - 1.5 * cue))).astype(float)
    assert fit_score(np.rec.fromarrays([cue], names=["cue"]), true_positives, ["cue"]) == pytest.approx(
        {"bias": -7, "cue": 1.5}, rel=0.05
    )
