"""Tracker invariants for arbitrary input, and a comparison of the Kalman filter with filterpy's."""

import numpy as np
import pytest
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import KalmanFilter
from hypothesis import given
from hypothesis import strategies as st

from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.lifting.lift import lift_detections
from eventcone_stages.messages import Detections, Frame, GroundPlane, Pose, Stamp
from eventcone_stages.synthetic.routes import Route
from eventcone_stages.synthetic.scene import Actor, Scene
from eventcone_stages.tracking import kalman
from eventcone_stages.tracking.motion_models import MODELS, WALKING, to_records
from eventcone_stages.tracking.records import HYPOTHESIS_DTYPE
from eventcone_stages.tracking.stage import EventConeTracker
from eventcone_stages.tracking.subspace import compute_distances
from eventcone_stages.tracking.window import Window
from tracking.tracking_helpers import DASHCAM, POLE, lift_scene


def generate_random_objects(seed, frames, step_s):
    """Yield noisy boxes of any shape and class, some outside the image, with skipped frames, lost poses and cuts."""
    rng, time_s, pose = np.random.default_rng(seed), 0.0, np.eye(4)
    corners, sides = rng.uniform(-50, 900, (8, 2)), np.exp(rng.uniform(0, 6.5, (8, 2)))
    labels = rng.choice(["car", "truck", "pedestrian", "dog"], 8)
    for index in range(frames):
        time_s += step_s * rng.choice([1, 1, 1, 2, 40], p=[0.3, 0.3, 0.3, 0.09, 0.01])
        stamp, pose = Stamp(index, time_s), pose.copy()
        corners, pose[2, 3] = corners + 0.1 * sides * rng.normal(size=(8, 2)), pose[2, 3] + rng.exponential(0.3)
        detections = Detections(stamp, np.c_[corners, corners + sides], rng.random(8) ** 0.3, labels)
        detections = detections.take(rng.random(8) < 0.8) if rng.random() < 0.9 else None
        pose_message = Pose(stamp, pose, "lost" if rng.random() < 0.1 else "moving", DASHCAM, cut=rng.random() < 0.01)
        yield lift_detections(Frame(stamp, (1280, 720), None), detections, pose_message, GroundPlane(stamp, DASHCAM), CLASSES)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.25, 1, 5]), st.sampled_from([0.005, 0.04, 0.2]))
def test_frames_commit_once_within_lag_and_ids_are_unique(seed, lag_s, step_s):
    stage, committed = EventConeTracker(lag_s=lag_s), []
    stage.open(Run())
    stamps = []
    for objects in generate_random_objects(seed, 150, step_s):
        stamps.append(objects.stamp)
        tracks = stage.process(objects)
        committed += tracks.committed
        assert tracks.current.stamp == objects.stamp
        assert all(objects.stamp.time_s - stamp.time_s < lag_s for stamp in stamps[len(committed) :])
        assert np.isfinite(tracks.expected_boxes).all() and np.isfinite(tracks.expected_flow).all()
    committed += stage.finish().committed
    assert [frame.stamp for frame in committed] == stamps
    ended, reported = set(), set()
    for frame in committed:
        assert not ended & set(frame.ended) and set(frame.ended) <= reported
        ended, reported = ended | set(frame.ended), reported | set(frame.ids)
        assert len(set(frame.ids) - ended - {0}) == len(frame)
        assert (frame.boxes[:, 2:] > frame.boxes[:, :2]).all()
        assert (np.isnan(frame.range_m) == np.isnan(frame.range_sigma_m)).all() and not (frame.speed_mps > 75).any()
    assert reported


def test_occluded_object_has_predicted_box():
    scene = Scene(POLE, actors=[Actor("pedestrian", Route.straight((-4, 14), 90, 1.4))], frames=30)
    stage = EventConeTracker()
    stage.open(Run())
    for objects in lift_scene(
        scene, range(25), 0.005, detections=lambda index, detections: detections.take([0] if index < 20 else [])
    ):
        tracks = stage.process(objects)
    assert len(tracks.current) == 0 and tracks.expected_labels.tolist() == ["pedestrian"]
    assert compute_iou_matrix(tracks.expected_boxes + 0.2 * tracks.expected_flow, scene.detections(26).boxes) > 0.65


def test_compiled_filter_matches_filterpy():
    scene = Scene(POLE, actors=[Actor("pedestrian", Route.straight((-4, 14), 60, 1.4))], frames=6)
    window, model = Window(3.0, CLASSES), to_records(MODELS)[WALKING]
    for objects in lift_scene(scene):
        window.add(objects, objects.pose.world_from_cam, "fixed", keep=0)
    track, prediction = np.zeros(1, HYPOTHESIS_DTYPE)[0], np.zeros(1, kalman.PREDICTION_DTYPE)[0]
    kalman.init_state(track, window.table[0, 0], window.frames[0], model)
    reference = KalmanFilter(8, 4)
    reference.x, reference.P, reference.F[:3, 3:6] = track["state"].copy(), track["covariance"].copy(), 0.1 * np.eye(3)

    def project_box(state, frame):
        kalman.project_state(state, frame, edges := np.empty(4))
        return edges

    for frame, observation in zip(window.frames[1:6], window.table[1:6, 0], strict=True):
        noise = model["process_noise_along"] ** 2 * np.diag([1, frame["slope"] ** 2, 1])
        reference.Q = np.diag([0] * 6 + [*(0.1 * (reference.x[6:] * [model["width_drift"], model["height_drift"]]) ** 2)])
        reference.Q[:6, :6] = np.kron(Q_continuous_white_noise(2, 0.1), noise)
        reference.predict()
        kalman.predict(track, frame, model, 1.0)
        assert kalman.predict_measurement(track, frame, prediction)
        kalman.compute_log_likelihood(prediction, observation, model)
        reference.H = (
            np.array(
                [project_box(reference.x + step, frame) - project_box(reference.x - step, frame) for step in 1e-5 * np.eye(8)]
            ).T
            / 2e-5
        )
        reference.R = np.linalg.inv(prediction["information"]) - prediction["covariance"]
        reference.update(observation["box"] - project_box(reference.x, frame) + reference.H @ reference.x)
        kalman.update(track, prediction)
        assert track["state"] == pytest.approx(reference.x, abs=1e-5)
        assert track["covariance"] == pytest.approx(reference.P, abs=1e-5)


def test_subspace_distance_ignores_within_class_variation():
    rng = np.random.default_rng(0)
    embeddings, lighting = 0.15 * rng.normal(size=(5, 40)), rng.normal(size=40)

    def make_samples(identity, count):
        return embeddings[identity] + rng.normal(size=(count, 1)) * lighting * 0.3 + 0.02 * rng.normal(size=(count, 40))

    galleries = [make_samples(identity, 12) for identity in range(4)]
    assert [compute_distances(galleries, make_samples(identity, 3)).argmin() for identity in range(4)] == [0, 1, 2, 3]
    assert compute_distances(galleries, make_samples(4, 3)).min() > 2 * compute_distances(galleries, make_samples(0, 3)).min()
