from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcone_stages.calibration.box_pairs import MAX_PAIR_COUNT, BoxPairCollector, BoxPairs
from eventcone_stages.calibration.stage import FixedGround, FixedPose
from eventcone_stages.calibration.track_calibration import estimate_camera
from eventcone_stages.calibration.vertical_segments import VerticalSegments
from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry.adjustment import compute_separation
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame, Tracks
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from eventcone_stages.synthetic.samples import make_crossing_scene

SIZE = (960, 540)
PRIOR = CameraFile().to_camera(SIZE, "fixed")
POLE_CAMERA = Camera(pinhole(SIZE, 40), 7, 16, 3)


def add_noise(scene):
    random = np.random.default_rng(0)
    for index in range(scene.frames):
        tracks = scene.clip_to_view(scene.get_all_tracks(index))
        heights = tracks.boxes[:, 3:] - tracks.boxes[:, 1:2]
        yield replace(tracks, boxes=tracks.boxes + 0.03 * heights * random.normal(size=tracks.boxes.shape))


def collect_pairs(frames):
    collector = BoxPairCollector()
    for tracks in frames:
        collector.add(tracks)
    return collector.get_pairs()


def estimate_planes(scene, camera_file):
    pose, ground, last, planes = FixedPose(), FixedGround(), None, []
    pose.open(Run(camera=camera_file))
    for index, tracks in enumerate(add_noise(scene)):
        planes.append(ground.process(pose.process(scene.frame(index, drawn=False), last)))
        last = Tracks(tracks, (tracks,), tracks.boxes, tracks.boxes, tracks.labels)
    return planes


@pytest.mark.parametrize(
    ("label", "fov_deg", "height_m", "pitch_deg", "roll_deg"),
    [
        ("pedestrian", 36, 7, 16, 3),
        ("pedestrian", 80, 3, 25, -2),
        ("pedestrian", 50, 1.5, 1, 0),
        ("pedestrian", 60, 10, 50, 0),
        ("car", 40, 8, 15, 2),
        ("car", 75, 6, 30, 0),
    ],
)
def test_box_pairs_recover_camera_within_sigmas(label, fov_deg, height_m, pitch_deg, roll_deg):
    ground_truth = Camera(pinhole(SIZE, fov_deg), height_m, pitch_deg, roll_deg)
    camera = estimate_camera(collect_pairs(add_noise(make_crossing_scene(ground_truth, label, 30, 25))), PRIOR)
    assert camera.height_m == pytest.approx(height_m, rel=0.06 if label == "pedestrian" else 0.1)
    assert camera.roll_deg == pytest.approx(roll_deg, abs=1)
    assert (
        compute_separation(camera, ground_truth) < 2.5 and camera.focal_sigma < 0.3 and camera.origins["height"] == "estimated"
    )


def test_vertical_segments_constrain_focal_length():
    ground_truth = Camera(pinhole(SIZE, 85), 6, 22, -2)
    pairs = collect_pairs(add_noise(make_crossing_scene(ground_truth, "car", 20, 20)))
    street = Scene(ground_truth, frames=1, samples=2).frame(0)
    baseline, camera = estimate_camera(pairs, PRIOR), estimate_camera(pairs, PRIOR, VerticalSegments(street))
    assert camera.lens.fx == pytest.approx(ground_truth.lens.fx, rel=0.07) and camera.pitch_deg == pytest.approx(22, abs=1.5)
    assert camera.focal_sigma < 0.6 * baseline.focal_sigma and compute_separation(camera, ground_truth) < 2


def test_random_segments_are_ignored():
    image, random = np.zeros((540, 960), np.uint8), np.random.default_rng(0)
    for start in random.uniform((0, 0), SIZE, (60, 2)):
        cv2.line(image, start.astype(int), (start + random.uniform((-35, 40), (35, 60))).astype(int), 200, 3, cv2.LINE_AA)
    segments = VerticalSegments(Frame(Scene(POLE_CAMERA).stamp(0), SIZE, ArrayImage(image)))
    pairs = collect_pairs(add_noise(make_crossing_scene(POLE_CAMERA, count=10, seconds=10)))
    assert len(segments.endpoints) > 60 and estimate_camera(pairs, PRIOR, segments) == estimate_camera(pairs, PRIOR)


def test_plane_is_unknown_until_enough_tracks():
    planes = estimate_planes(make_crossing_scene(POLE_CAMERA, count=25, seconds=20), None)
    assert not planes[0].known and not planes[15].known and planes[100].known and planes[-1].known
    assert planes[-1].camera.height_m == pytest.approx(7, rel=0.06)
    assert planes[-1].camera.pitch_sigma_deg < 1.5  # Conditional on the focal length.


def test_static_and_random_boxes_yield_no_plane():
    posters = [Actor("pedestrian", Route.standing((x, 20 + 2 * x))) for x in range(-3, 4)]
    assert not estimate_planes(Scene(POLE_CAMERA, actors=posters, frames=60), None)[-1].known
    pairs = collect_pairs(add_noise(make_crossing_scene(POLE_CAMERA, count=30, seconds=20)))
    shuffled = pairs.boxes + np.random.default_rng(0).uniform(-200, 200, (len(pairs.tracks), 2, 1)) * (0, 1, 0, 1)
    assert estimate_camera(replace(pairs, boxes=shuffled), PRIOR) is None


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 8), st.sampled_from(["car", "truck", "pedestrian"]), st.booleans())
@pytest.mark.filterwarnings("error")
def test_arbitrary_boxes_yield_valid_camera_or_none(seed, tracks, label, fisheye):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 400, (3 * tracks, 2, 2))
    boxes = np.dstack([corners, corners + random.uniform(12, 140, corners.shape)])
    specs, priors = np.array([CLASSES[label]] * 3 * tracks, object), np.tile(CLASSES.get_prior(label)[:4], (3 * tracks, 1))
    pairs = BoxPairs(np.arange(tracks).repeat(3), specs, boxes, np.ones(3 * tracks), priors)
    camera = estimate_camera(pairs, CameraFile(fisheye=fisheye).to_camera(SIZE, "fixed"))
    assert camera is None or CameraFile().with_camera(camera).to_camera(SIZE, "fixed").height_m > 0


def test_children_do_not_bias_camera_height():
    scene = make_crossing_scene(POLE_CAMERA, count=30, seconds=20)
    actors = [replace(actor, size_m=(0.4, 0.4, 1.1)) if k % 6 == 0 else actor for k, actor in enumerate(scene.actors)]
    assert estimate_camera(collect_pairs(add_noise(replace(scene, actors=actors))), PRIOR).height_m == pytest.approx(
        7, rel=0.06
    )


def test_given_values_are_fixed_and_constrain_pitch():
    camera = estimate_planes(make_crossing_scene(POLE_CAMERA, count=20, seconds=15), CameraFile(fov_deg=40, height_m=7))[
        -1
    ].camera
    assert (camera.lens, camera.height_m) == (POLE_CAMERA.lens, 7) and camera.pitch_deg == pytest.approx(16, abs=0.5)
    assert [camera.origins[name] for name in ("focal", "height", "pitch")] == ["given", "given", "estimated"]


def test_earlier_estimate_is_kept_until_contradicted():
    scene, origins = (
        make_crossing_scene(POLE_CAMERA, count=20, seconds=15),
        dict.fromkeys(("focal", "height", "pitch", "roll"), "estimated"),
    )
    earlier = replace(
        POLE_CAMERA, focal_sigma=0.05, height_sigma_m=0.2, pitch_sigma_deg=0.9, roll_sigma_deg=0.5, origins=origins
    )
    assert {plane.camera.height_m for plane in estimate_planes(scene, CameraFile().with_camera(earlier))} == {7}
    moved = estimate_planes(scene, CameraFile().with_camera(replace(earlier, height_m=3.5, height_sigma_m=0.1)))
    assert moved[0].known and moved[-1].camera.height_m == pytest.approx(7, rel=0.1)


def test_memory_is_bounded():
    frames, collector = list(add_noise(make_crossing_scene(POLE_CAMERA, count=40, seconds=6))), BoxPairCollector()
    for repetition in range(15):
        for tracks in frames[::2]:
            stamp = replace(tracks.stamp, time_s=tracks.stamp.time_s + 6 * repetition)
            collector.add(replace(tracks, stamp=stamp, ids=tracks.ids + 100 * repetition))
    assert (
        collector.count > MAX_PAIR_COUNT >= len(collector.get_pairs().tracks) > 0.9 * MAX_PAIR_COUNT
        and len(collector._active) <= 80
    )
