from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.synthetic import Actor, Conditions, Route, Scene, pinhole

CLEAR = Scene(
    Camera(pinhole((320, 180)), 1.4), Route.straight((0, 0), 0, 15), [Actor("car", Route.straight((0, 14), 0, 15))], frames=20
)


def compute_change_mask(conditions, index):
    """Return the (H, W) mask of the pixels that `conditions` change noticeably in frame `index`."""
    actual = replace(CLEAR, conditions=conditions).render(index).bgr
    return np.abs(actual.astype(int) - CLEAR.render(index).bgr).max(axis=2) > 25


def test_images_depend_on_seed_and_not_on_rendering_order():
    scene = replace(CLEAR, conditions=Conditions(True, 100, 0.3, 0.2, 0.9))
    expected = scene.render(3).bgr
    scene.render(15)
    assert np.array_equal(scene.render(3).bgr, expected)
    assert not np.array_equal(replace(scene, seed=1).render(3).bgr, expected)
    assert np.array_equal(scene.render(3).ids, CLEAR.render(3).ids)


@pytest.mark.parametrize("conditions", [Conditions(raindrop_count=500), Conditions(reflection=0.4), Conditions(dashboard=0.2)])
def test_windscreen_artefacts_are_static_in_the_image(conditions):
    first, second = (compute_change_mask(conditions, index) for index in (0, 10))
    assert 0.02 < first.mean() < 0.5
    assert second[first].mean() > 0.5 > 2 * second[~first].mean()


def test_night_shows_only_lamps_and_the_road_in_the_beam():
    bgr = replace(CLEAR, conditions=Conditions(night=True)).render(0).bgr
    assert bgr[:60].mean() < 12 and bgr[140:, 130:190].mean() > 2 * bgr[140:, :20].mean()
    assert ((bgr[..., 2] > 240) & (bgr[..., 0] < 160))[90:120, 140:180].sum() > 10


def test_wiper_is_visible_only_during_its_stroke():
    assert [compute_change_mask(Conditions(wiper_period_s=1.5), index).mean() > 0.02 for index in (2, 12, 17)] == [1, 0, 1]


def test_jolt_pitches_the_camera_and_decays():
    scene = replace(CLEAR, jolts=[(0.5, 2.0)])
    pitches_deg = np.abs([scene.ground(index).camera.pitch_deg for index in range(20)])
    assert not pitches_deg[:6].any() and pitches_deg[6] > 1 and pitches_deg[17:].max() < 0.1
