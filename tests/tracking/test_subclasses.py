"""Subclass votes, and the size prior that they give."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.calibration.box_pairs import BoxPairCollector
from eventcone_stages.calibration.moving.reference_objects import ReferenceObjects, fit_plane
from eventcone_stages.core.object_classes import CLASSES, ObjectClass
from eventcone_stages.synthetic import Actor, Route, Scene
from tracking.tracking_helpers import DASHCAM, POLE, get_field, lift_scene, match_actors, run_tracker

APPROACH = Scene(POLE, actors=[Actor("car", Route.straight((2, 80), 180, 12))], frames=55)


def make_votes(get_probabilities, label=None):
    """Return a perturbation that gives every detection of frame `index` the probabilities `get_probabilities(index)`."""

    def perturb(index, detections):
        by_name, row_count = get_probabilities(index), len(detections)
        labels = detections.labels if label is None else np.full(row_count, label)
        probabilities = np.tile(list(by_name.values()), (row_count, 1))
        return replace(detections, labels=labels, subclass_probabilities=probabilities, subclass_names=tuple(by_name))

    return perturb


def get_last_names(scene, perturb, classes=CLASSES):
    frame = [f for f in run_tracker(lift_scene(scene, detections=perturb, classes=classes), classes=classes) if len(f)][-1]
    return frame.labels[0], frame.subclasses[0]


@pytest.mark.parametrize(
    ("label", "probabilities", "expected"),
    [
        ("car", {"car": 0.2, "suv": 0.7, "bus": 0.1}, ("car", "suv")),
        ("truck", {"van": 0.8, "truck": 0.2}, ("car", "van")),
        ("car", {"pickup": 0.9, "suv": 0.1}, ("truck", "pickup")),
        ("car", {"car": 0.35, "suv": 0.35, "van": 0.3}, ("car", "")),
        ("car", {"person": 0.9, "car": 0.1}, ("car", "")),
        ("truck", {"bus": 0.0}, ("truck", "")),
        ("rider", {"motorcycle": 0.7, "bicycle": 0.2, "person": 0.1}, ("rider", "motorcycle")),
    ],
)
def test_subclass_is_of_the_class_or_undecided(label, probabilities, expected):
    assert get_last_names(APPROACH, make_votes(lambda index: probabilities, label)) == expected


def test_few_large_boxes_outvote_many_small_ones():
    perturb = make_votes(lambda index: {"car": float(index < 38), "van": float(index >= 38)})
    assert get_last_names(APPROACH, perturb) == ("car", "van")


def test_pedestrian_is_a_person_without_probabilities():
    scene = Scene(POLE, actors=[Actor("pedestrian", Route.straight((0, 15), 90, 1))], frames=20)
    assert get_last_names(scene, None) == ("pedestrian", "person")


def test_custom_subclass_is_reported_once_declared(caplog):
    perturb = make_votes(lambda index: {"taxi": 1.0})
    assert get_last_names(APPROACH, perturb, CLASSES.add_classes({})) == ("car", "")
    assert caplog.text.count("taxi") == 1
    classes = CLASSES.add_classes({"car": ObjectClass(size_m=(4.1, 1.7, 1.52), subclasses=("taxi",))})
    assert get_last_names(APPROACH, perturb, classes) == ("car", "taxi")


def test_declared_size_overrides_the_subclass_priors():
    classes = CLASSES.add_classes({"car": ObjectClass(size_m=(3.4, 1.5, 1.6))})
    assert classes.get_prior("car", "suv")[:3] == (3.4, 1.5, 1.6)
    assert classes.get_prior("truck", "bus") == CLASSES.get_prior("truck", "bus") != CLASSES.get_prior("truck")


def test_uncertain_subclass_gives_an_intermediate_size_and_a_larger_spread():
    [objects] = lift_scene(APPROACH, [30], detections=make_votes(lambda index: {"car": 0.5, "suv": 0.5}))
    car, suv = CLASSES.get_prior("car", "car"), CLASSES.get_prior("car", "suv")
    assert objects.size_m[0, 2] == pytest.approx((car.height_m + suv.height_m) / 2)
    assert objects.size_spread[0] > max(car.spread, suv.spread)


def remove_subclasses(index, detections):
    return replace(detections, subclass_probabilities=None, subclass_names=())


def test_subclass_corrects_the_range_of_a_tall_vehicle():
    scene = Scene(DASHCAM, Route.straight((0, 0), 0, 10), [Actor("car", Route.straight((0, 25), 0, 10), subclass="suv")], 30)

    def compute_range_error(perturb):
        make_uncertain = lambda index, ground: replace(ground, camera=replace(DASHCAM, pitch_sigma_deg=2.0))  # noqa: E731
        frames = run_tracker(lift_scene(scene, detections=perturb, ground=make_uncertain))
        return np.divide(*get_field(match_actors(scene, frames)[1], "range_m")).mean() - 1

    assert compute_range_error(remove_subclasses) < -0.06
    assert abs(compute_range_error(None)) < 0.04


def test_ground_contact_outweighs_a_wrong_subclass_as_the_camera_travels():
    def compute_range_error(speed_mps):
        actor = Actor("car", Route.straight((0, 25), 0, speed_mps), subclass="suv")
        scene = Scene(DASHCAM, Route.straight((0, 0), 0, speed_mps), [actor], 30)
        make_uncertain = lambda index, ground: replace(ground, camera=replace(DASHCAM, pitch_sigma_deg=0.3))  # noqa: E731
        frames = run_tracker(lift_scene(scene, detections=make_votes(lambda index: {"car": 1.0}), ground=make_uncertain))
        return abs(np.divide(*get_field(match_actors(scene, frames)[1], "range_m"))[-10:].mean() - 1)

    assert compute_range_error(15) < 0.7 * compute_range_error(1)


def test_subclass_corrects_the_estimated_camera_height():
    actors = [Actor("car", Route.standing((x, z), 0), subclass="suv") for x, z in ((-8, 14), (0, 20), (8, 16), (4, 35))]

    def estimate_height_m(perturb):
        references = ReferenceObjects.from_objects(*lift_scene(Scene(DASHCAM, actors=actors), [0], 0, detections=perturb))
        contacts = references.locate_contacts(prior := replace(DASHCAM, height_sigma_m=1.0))
        return fit_plane(prior, contacts, references.compute_height_sigmas(contacts, 1.4), references.weights).height_m

    assert estimate_height_m(remove_subclasses) < 0.92 * DASHCAM.height_m
    assert estimate_height_m(None) == pytest.approx(DASHCAM.height_m, rel=0.04)


def test_box_pairs_have_the_size_of_the_subclass():
    collector = BoxPairCollector()
    for frame in run_tracker(lift_scene(APPROACH, detections=make_votes(lambda index: {"van": 1.0}))):
        collector.add(frame)
    assert collector.get_pairs().priors[0] == pytest.approx(CLASSES.get_prior("car", "van")[:4])
