"""The morphable shape, from a fixed camera above the road."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.lifting.outlines import measure_corner_extents
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from tracking.tracking_helpers import get_field, lift_scene, match_actors, run_tracker

MAST = Camera(pinhole((640, 360), 70), 8.0, pitch_deg=22)


def compute_errors(scene, objects, shape):
    """Return the mean absolute errors of length, footprint centre and heading in degrees, after the first 1.5 s."""
    matches = match_actors(scene, run_tracker(objects, shape=shape))[1][15:]
    size_m, position_m, heading_rad = (np.subtract(*get_field(matches, n)) for n in ("size_m", "position_m", "heading_rad"))
    return np.abs([size_m[:, 0], np.hypot(position_m[:, 0], position_m[:, 2]), np.degrees(heading_rad)]).mean(axis=1)


@pytest.mark.parametrize(("label", "size_m"), [("car", (5.2, 1.8, 1.5)), ("car", (3.3, 1.65, 1.5)), ("truck", (12, 2.5, 3.2))])
def test_boxes_give_the_length_and_footprint_of_a_passing_vehicle(label, size_m):
    scene = Scene(MAST, actors=[Actor(label, Route.straight((-12, 24), 80, 5), size_m)], frames=50)
    objects = list(lift_scene(scene))
    fitted, typical = compute_errors(scene, objects, True), compute_errors(scene, objects, False)
    assert fitted[0] < min(0.08 * size_m[0], typical[0] / 2)
    assert fitted[1] < min(0.3, typical[1])


def test_mask_gives_the_heading_of_a_parked_vehicle():
    scene = Scene(MAST, actors=[Actor("car", Route.standing((-4, 16), 20))], frames=30, buildings=False)
    rendered = scene.render(0).detections(24)
    objects = list(lift_scene(scene, detections=lambda index, detections: replace(rendered, stamp=detections.stamp)))
    assert compute_errors(scene, objects, True)[2] < 3.5 < compute_errors(scene, objects, False)[2]


def test_corner_extents_are_unknown_for_an_incomplete_mask_or_a_pedestrian():
    triangle = np.tril(np.ones((20, 20), np.float32))
    masks = np.array([triangle, triangle * (np.arange(20) < 8), 0 * triangle, triangle], np.float32)
    extents = measure_corner_extents(masks, np.array([True, True, True, False]))
    assert extents[0] == pytest.approx([2, 0, 2, 2], abs=0.06)
    assert np.isnan(extents[1:]).all()
