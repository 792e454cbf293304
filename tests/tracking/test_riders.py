"""Riders and pedestrians are classified over the whole track."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.synthetic.routes import Route
from eventcone_stages.synthetic.scene import Actor, Scene
from tracking.tracking_helpers import POLE, lift_scene, run_tracker


def track_crossing(speed_mps, rider_interval, riding=None):
    """Track a pedestrian who crosses the view and is labelled a rider on every `rider_interval`-th frame."""
    scene = Scene(POLE, actors=[Actor("pedestrian", Route.straight((-speed_mps, 24), 90, speed_mps))], frames=20)

    def relabel(index, detections):
        return (
            replace(detections, labels=np.array(["rider"]))
            if rider_interval and index % rider_interval == 0
            else replace(detections, riding=riding)
        )

    frames = run_tracker(lift_scene(scene, detections=relabel))
    assert [frame.ids.tolist() for frame in frames] == [[1]] * 20
    return frames


@pytest.mark.parametrize(
    ("speed_mps", "rider_interval", "label"), [(5, 5, "rider"), (1.4, 5, "pedestrian"), (5, 0, "pedestrian"), (1, 1, "rider")]
)
def test_speed_resolves_inconsistent_labels(speed_mps, rider_interval, label):
    assert {str(frame.labels[0]) for frame in track_crossing(speed_mps, rider_interval)} == {label}


def test_motorcyclist_keeps_id_and_has_speed():
    middle = track_crossing(14, 1)[10]
    assert abs(middle.speed_mps[0] - 14) < 2 * middle.speed_sigma_mps[0] < 5


@pytest.mark.parametrize(
    ("speed_mps", "probability", "label"), [(5, 0.05, "rider"), (5, 0.003, "pedestrian"), (1.4, 0.05, "pedestrian")]
)
def test_low_rider_probability_counts_only_at_high_speed(speed_mps, probability, label):
    assert {str(frame.labels[0]) for frame in track_crossing(speed_mps, 0, np.array([probability]))} == {label}


def test_rider_keeps_id_and_label_while_detected_as_car():
    scene = Scene(POLE, actors=[Actor("rider", Route.straight((-6, 24), 90, 4))], frames=30)

    def relabel(index, detections):
        return replace(detections, labels=np.array(["car" if 12 <= index < 16 else "rider"]))

    frames = run_tracker(lift_scene(scene, detections=relabel))
    assert [(frame.ids.tolist(), frame.labels.tolist(), frame.observed.tolist()) for frame in frames] == [
        ([1], ["rider"], [True])
    ] * 30
