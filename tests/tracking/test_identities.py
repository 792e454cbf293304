"""Each object keeps one id under detection errors and camera changes."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.lifting.lift import lift_detections
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Detections, Frame
from eventcone_stages.synthetic.routes import Route
from eventcone_stages.synthetic.scene import Actor, Scene, pinhole
from tracking.tracking_helpers import DASHCAM, POLE, get_actor_ids, lift_scene, make_dropout, match_actors, run_tracker


def make_pedestrian(x, z, heading_deg, speed_mps=1.4, **options):
    return Actor("pedestrian", Route.straight((x, z), heading_deg, speed_mps), **options)


def assert_one_id_each(scene, frames):
    actor_ids = get_actor_ids(scene, frames)
    assert sorted(map(len, actor_ids.values())) == [1] * len(scene.actors), actor_ids
    assert len({int(track_id) for frame in frames for track_id in frame.ids}) == len(scene.actors)


def drop_occluded(index, detections):
    """Drop each detection that overlaps a nearer one."""
    behind = detections.boxes[:, None, 3] < detections.boxes[None, :, 3]
    return detections.take(~((compute_iou_matrix(detections.boxes, detections.boxes) > 0.1) & behind).any(axis=1))


@pytest.mark.parametrize("lag_s", [0, 1])
@pytest.mark.parametrize("fps", [5, 30])
def test_crossing_pedestrians_keep_ids(lag_s, fps):
    scene = Scene(
        POLE,
        actors=[make_pedestrian(-4, 14, 90), make_pedestrian(4, 14.8, -90), make_pedestrian(2, 20, 200)],
        frames=6 * fps,
        fps=fps,
    )
    assert_one_id_each(scene, run_tracker(lift_scene(scene, detections=drop_occluded), lag_s=lag_s))


def test_parked_cars_keep_ids_in_turn_with_dropped_frames():
    cars = [Actor("car", Route.standing((x, z), 60)) for x, z in [(9, 26), (15, 29), (22, 30), (16, 20)]]
    scene = Scene(DASHCAM, Route.driven([(0, 6, 0), (1, 6, 30), (3, 6, 30)]), cars, frames=32, shake_deg=0.5)
    indices = [index for index in range(32) if index % 10 not in (3, 4, 5, 8)]
    assert_one_id_each(scene, run_tracker(lift_scene(scene, indices), lag_s=0))


def test_lag_fills_track_starts_and_gaps():
    scene = Scene(POLE, actors=[make_pedestrian(-4, 14, 90)], frames=40)

    def weaken_start(index, detections):
        return make_dropout(20, 26)(index, replace(detections, scores=np.array([0.52 if index < 3 else 0.9])))

    delayed, online = (run_tracker(lift_scene(scene, detections=weaken_start), lag_s=lag_s) for lag_s in (1, 0))
    assert [f.stamp.index for f, *_ in match_actors(scene, delayed)[1]] == list(range(40))
    assert len(online[0]) == 0
    assert [f.stamp.index for f in delayed if len(f) and not f.observed[0]] == list(range(20, 27))
    assert not any(len(frame) for frame in online[22:27])
    assert_one_id_each(scene, online)


@pytest.mark.parametrize(("z_m", "is_reported"), [(13, True), (30, False)], ids=["occluded", "unoccluded"])
def test_undetected_pedestrian_is_reported_online_while_occluded(z_m, is_reported):
    scene = Scene(POLE, actors=[make_pedestrian(-2.5, 14.5, 90), Actor("car", Route.standing((0, z_m), 90))], frames=20)

    def drop_pedestrian(index, detections):
        return detections.take((detections.labels != "pedestrian") | (index < 14))

    frames = run_tracker(lift_scene(scene, detections=drop_pedestrian), lag_s=0)
    assert ["pedestrian" in frame.labels for frame in frames[15:18]] == [is_reported] * 3


def test_low_score_detections_extend_but_do_not_start_tracks():
    scene = Scene(POLE, actors=[make_pedestrian(-4, 14, 90), make_pedestrian(4, 20, -90)], frames=25)

    def lower_scores(index, detections):
        return replace(detections, scores=np.array([0.15 if 15 <= index < 19 else 0.9, 0.15]))

    frames = run_tracker(lift_scene(scene, detections=lower_scores), lag_s=0)
    assert get_actor_ids(scene, frames) == {1: {1}}
    assert all(frame.observed.tolist() == [True] for frame in frames)


def test_alternating_label_keeps_id_majority_label_and_range():
    scene = Scene(DASHCAM, Route.straight((0, 0), 0, 10), [Actor("car", Route.straight((0, 20), 0, 10))], frames=40)

    def flip_label(index, detections):
        return replace(detections, labels=np.array(["truck"])) if index % 4 == 2 else detections

    frames = run_tracker(lift_scene(scene, detections=flip_label))
    assert {(int(frame.ids[0]), frame.labels[0]) for frame in frames} == {(1, "car")}
    assert [frame.range_m[0] for frame in frames] == pytest.approx([20] * 40, rel=0.07)


def test_duplicate_boxes_give_one_track():
    scene = Scene(DASHCAM, actors=[make_pedestrian(-2, 5, 90)], frames=30)

    def duplicate_box(index, detections):
        wider = detections.boxes + np.array([-0.25, 0, 0.25, 0]) * (detections.boxes[0, 2] - detections.boxes[0, 0])
        both = Detections(detections.stamp, np.r_[detections.boxes, wider], np.array([0.9, 0.85]), detections.labels.repeat(2))
        return both if index > 5 else detections

    assert max(map(len, run_tracker(lift_scene(scene, noise=0.005, detections=duplicate_box)))) == 1
    assert max(map(len, run_tracker(lift_scene(scene, noise=0.005, detections=duplicate_box), exclusion=False))) == 2


def test_occluded_parked_car_keeps_id_and_ends_once():
    scene = Scene(POLE, actors=[Actor("car", Route.standing((2, 18), 30), present_s=(0, 18))], frames=400)
    frames = run_tracker(lift_scene(scene, detections=make_dropout(40, 140)))
    assert get_actor_ids(scene, frames) == {1: {1}}
    assert [(frame.ended, frame.stamp.time_s > 18) for frame in frames if frame.ended] == [((1,), True)]


def render_frame(scene, index, detections, colours):
    image = np.full((720, 1280, 3), 120, np.uint8)
    for (x1, y1, x2, y2), colour in zip(detections.boxes.astype(int), colours, strict=True):
        image[y1:y2, x1:x2] = np.add(colour, np.random.default_rng(index).integers(-10, 10, 3))
    return Frame(scene.stamp(index), (1280, 720), ArrayImage(image))


@pytest.mark.parametrize(("colour", "count"), [((40, 40, 200), 1), ((200, 60, 40), 2)])
def test_occluded_pedestrian_is_reidentified_by_colour(colour, count):
    scene = Scene(POLE, actors=[make_pedestrian(-4, 15, 90, 0.8)], frames=100)

    def generate_objects():
        for index in range(100):
            detections = make_dropout(30, 79)(index, scene.detections(index, 0.01))
            frame = render_frame(scene, index, detections, [(40, 40, 200) if index < 30 else colour] * len(detections))
            yield lift_detections(frame, detections, scene.pose(index), scene.ground(index), CLASSES)

    assert len(get_actor_ids(scene, run_tracker(generate_objects()))[1]) == count


def test_recalibration_preserves_ids_and_speeds():
    scene = Scene(POLE, actors=[make_pedestrian(-5, 14, 90), make_pedestrian(3, 24, 190)], frames=60)
    initial_camera = Camera(pinhole((1280, 720), 100), 2.0, pitch_deg=0, pitch_sigma_deg=12, height_sigma_m=3, focal_sigma=0.4)

    def perturb_pose(index, original):
        return (
            original
            if index >= 30
            else replace(original, camera=initial_camera, world_from_cam=cuboids.make_camera_pose(initial_camera))
        )

    def perturb_ground(index, original):
        return original if index >= 30 else replace(original, camera=initial_camera, known=False)

    frames = run_tracker(lift_scene(scene, pose=perturb_pose, ground=perturb_ground), lag_s=0)
    assert_one_id_each(scene, frames)
    assert np.isnan([frame.range_m for frame in frames[:30]]).all()
    assert np.array([frame.speed_mps for frame in frames[30:]]) == pytest.approx(1.4, abs=0.6)


def test_lost_pose_keeps_tracks_without_metric_values():
    cars = [Actor("car", Route.standing((4, z))) for z in (35, 45)]
    scene = Scene(DASHCAM, Route.driven([(0, 6, 0), (2, 6, 8)]), cars, frames=40)

    def perturb_pose(index, original):
        return original if index < 15 else replace(scene.pose(14), stamp=original.stamp, motion="lost")

    frames = run_tracker(
        lift_scene(scene, pose=perturb_pose, ground=lambda index, original: replace(original, known=index < 30))
    )
    assert_one_id_each(scene, frames)
    assert all(np.isfinite(frame.position_m).all() for frame in frames[:15])
    assert all(np.isnan(frame.position_m).all() and np.isnan(frame.speed_mps).all() for frame in frames[15:])
    assert all(np.isnan(frame.range_m).all() for frame in frames[30:])


def test_cut_ends_all_tracks():
    scene = Scene(POLE, actors=[make_pedestrian(-4, 14, 90)], frames=40)
    frames = run_tracker(lift_scene(scene, pose=lambda index, original: replace(original, cut=index == 20)))
    assert [frame.ids.tolist() for frame in frames] == [[1]] * 20 + [[2]] * 20
    assert frames[20].ended == (1,)


@pytest.mark.parametrize("lag_s", [0, 1])
def test_frames_skipped_by_detector_are_reported(lag_s):
    scene = Scene(POLE, actors=[make_pedestrian(-4, 14, 90)], frames=90, fps=30)
    frames = run_tracker(lift_scene(scene, detections=lambda index, detections: None if index % 3 else detections), lag_s=lag_s)
    assert len(match_actors(scene, frames)[1]) == 90
    assert [bool(frame.observed[0]) for frame in frames] == [True, False, False] * 30


def test_crowd_keeps_one_id_per_pedestrian():
    people = [make_pedestrian(x, z, 90 * (-1) ** row, 1.0) for x in range(-7, 8, 2) for row, z in enumerate(range(14, 29, 3))]
    scene = Scene(replace(POLE, height_m=9, pitch_deg=25), actors=people, frames=25)
    assert_one_id_each(scene, run_tracker(lift_scene(scene)))
