"""One id is one vehicle: standing, articulated, occluded, or replaced by another."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.lifting.colour import BIN_COUNT
from eventcone_stages.messages import Detections
from eventcone_stages.synthetic.routes import Route
from eventcone_stages.synthetic.scene import Actor, Scene, pinhole
from tracking.tracking_helpers import (
    DASHCAM,
    POLE,
    get_actor_ids,
    get_field,
    lift_scene,
    make_dropout,
    match_actors,
    run_tracker,
)

MOTORWAY = Camera(pinhole((1280, 720), 30), 7.0, pitch_deg=6)


def add_colours(objects):
    """Give all `objects` the same colour, so that appearance cannot tell them apart."""
    for message in objects:
        colours = np.zeros((len(message), BIN_COUNT), np.float32)
        colours[:, 0] = 1
        yield replace(message, colours=colours)


def list_ids(frames):
    return sorted({int(track_id) for frame in frames for track_id in frame.ids})


@pytest.mark.parametrize(
    ("x_m", "z_m", "heading_deg", "id_count"),
    [(-2, 40, 0, 1), (2, 40, 0, 2), (-2, 180, 180, 2), (-2, -20, 0, 2)],
    ids=["same", "next_lane", "oncoming", "following"],
)
def test_id_passes_over_long_gap_only_to_same_vehicle(x_m, z_m, heading_deg, id_count):
    first = Actor("car", Route.straight((-2, 40), 0, 10), present_s=(0, 3))
    second = Actor("car", Route.straight((x_m, z_m), heading_deg, 10), present_s=(7, 10))
    scene = Scene(MOTORWAY, actors=[first, second], frames=100)
    assert len(list_ids(run_tracker(add_colours(lift_scene(scene, noise=0.005))))) == id_count


def test_weakly_detected_standing_car_keeps_id_and_steady_box():
    scene = Scene(POLE, actors=[Actor("car", Route.standing((2, 18), 30))], frames=200)

    def weaken(index, detections):
        return replace(detections, scores=np.array([0.9 if index < 60 else 0.05 if index % 10 == 0 else 0.25]))

    frames = run_tracker(lift_scene(scene, noise=0.03, detections=weaken))
    assert [frame.ids.tolist() for frame in frames] == [[1]] * 200
    boxes, expected_boxes = get_field(match_actors(scene, frames)[1][60:], "boxes")
    assert np.abs(boxes - expected_boxes).max() < 0.04 * np.ptp(expected_boxes[0, ::2])


def test_standing_car_is_not_held_after_driving_off():
    route = Route.driven([(0, 0, 0), (5, 0, 0), (7, 6, 0)], (0, 18), 90)
    scene = Scene(POLE, actors=[Actor("car", route, present_s=(0, 7))], frames=110)
    frames = run_tracker(lift_scene(scene))
    assert len(match_actors(scene, frames)[1]) == sum(map(len, frames)) >= 70
    assert not any(map(len, frames[72:]))


def test_undetected_standing_car_is_held_for_two_seconds():
    scene = Scene(POLE, actors=[Actor("car", Route.standing((2, 18), 30))], frames=100)
    frames = run_tracker(lift_scene(scene, detections=make_dropout(50, 100)))
    assert sum(map(len, frames)) == pytest.approx(70, abs=1)
    assert [(bool(frame.observed[0]), bool(frame.parked[0])) for frame in frames[50:68]] == [(False, True)] * 18


@pytest.mark.parametrize(
    ("x_m", "z_m", "id_count"), [(0, 6, 1), (0, 13, 2), (3.5, 6, 2)], ids=["joined", "following", "beside"]
)
def test_sections_of_articulated_vehicle_are_one_object(x_m, z_m, id_count):
    rear, front = (Actor("truck", Route.straight((3 + x, 25 + z), 0, 6)) for x, z in ((0, 0), (x_m, z_m)))
    scene = Scene(replace(POLE, height_m=9), actors=[rear, replace(front, present_s=(1, 9))], frames=40)
    frames = run_tracker(lift_scene(scene, noise=0.005))
    assert len(list_ids(frames)) == id_count
    assert frames[30].boxes[:, 1].min() == pytest.approx(scene.detections(30).boxes[:, 1].min(), abs=4)


def test_section_keeps_id_when_other_section_is_lost():
    rear = Actor("truck", Route.straight((3, 25), 0, 4), present_s=(0, 4.5))
    front = Actor("truck", Route.straight((3, 31), 0, 4), present_s=(1, 9))
    frames = run_tracker(lift_scene(Scene(replace(POLE, height_m=9), actors=[rear, front], frames=60), noise=0.005))
    assert [frame.ids.tolist() for frame in frames] == [[1]] * 60


def test_box_narrower_than_any_car_starts_no_track():
    scene = Scene(POLE, actors=[Actor("car", Route.standing((-3, 30))), Actor("car", Route.standing((3, 30)))], frames=30)

    def narrow_second(index, detections):
        boxes = detections.boxes.copy()
        boxes[1, 2] -= 0.6 * (boxes[1, 2] - boxes[1, 0])
        return Detections(detections.stamp, boxes, np.array([0.95, 0.05] if index == 0 else [0.6, 0.6]), detections.labels)

    frames = run_tracker(lift_scene(scene, detections=narrow_second))
    assert (list_ids(frames), get_actor_ids(scene, frames)) == ([1], {1: {1}})


@pytest.mark.parametrize(("speed_mps", "parked_fraction"), [(0, 1), (2.2, 0)])
def test_row_of_cars_is_parked_unless_it_creeps(speed_mps, parked_fraction):
    cars = [Actor("car", Route.straight((3.5, z_m), 0, speed_mps)) for z_m in range(12, 60, 8)]
    scene = Scene(DASHCAM, Route.straight((0, 0), 0, 11), cars, frames=45)
    matches = match_actors(scene, run_tracker(lift_scene(scene))[15:])
    parked = [frame.parked[row] for actor in matches.values() for frame, row, expected, n in actor if expected.range_m[n] < 30]
    assert np.mean(parked) == pytest.approx(parked_fraction, abs=0.1)


@pytest.mark.parametrize(("first_mps", "parked_fraction"), [(0, 1), (2, 0)])
def test_queue_is_remembered_when_the_ego_speed_hides_its_creeping(first_mps, parked_fraction):
    """At 13 m/s, the last cars alone cannot be told from parked ones."""
    cars = [Actor("car", Route.straight((3.5, z_m), 0, first_mps if z_m < 30 else 1.0)) for z_m in range(10, 90, 7)]
    scene = Scene(DASHCAM, Route.driven([(0, 5, 0), (2.5, 5, 0), (5, 13, 0)], (0, 0), 0), cars, frames=85)
    matches = match_actors(scene, run_tracker(lift_scene(scene, noise=0.005))[65:])
    parked = [frame.parked[row] for actor in matches.values() for frame, row, expected, n in actor if expected.range_m[n] < 30]
    assert np.mean(parked) == pytest.approx(parked_fraction, abs=0.2)


@pytest.mark.parametrize(("shift_fraction", "id_count"), [(0.6, 1), (1.2, 2)], ids=["overlapping", "disjoint"])
def test_undersized_parts_of_a_standing_vehicle_are_one_object(shift_fraction, id_count):
    scene = Scene(POLE, actors=[Actor("car", Route.standing((0, 18)))], frames=70)

    def split_box(index, detections):
        [(x1, y1, x2, y2)], part_count = detections.boxes, 1 + (index >= 35)
        width, height = 0.4 * (x2 - x1), 0.35 * (y2 - y1)
        boxes = (x1, y1, x1 + width, y1 + height) + np.outer(range(part_count), (1, 0, 1, 0)) * shift_fraction * width
        return Detections(detections.stamp, boxes, np.full(part_count, 0.9), np.full(part_count, "car"))

    frames = run_tracker(lift_scene(scene, noise=0, detections=split_box))
    assert len(list_ids(frames)) == id_count and np.isnan(frames[-1].range_m).all()
