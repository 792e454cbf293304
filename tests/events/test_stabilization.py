"""The site rules on samples of a camera that turns."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.events.samples import TrackSampler
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.homography import normalize_homography, transform_boxes
from eventcone_stages.log.track_store import pack_samples, unpack_samples
from eventcone_stages.synthetic import Scene
from events.scripted_scenes import MAST_CAMERA, MIDLINE, find_events, make_car, make_pedestrian, run_stage, to_tracks


def make_pan(actor, yaws_deg):
    """Return the true tracks of `actor` for a camera with one of `yaws_deg` on each frame."""
    frames, first = [], Scene(MAST_CAMERA).pose(0).world_from_cam[:3, :3]
    for index, yaw_deg in enumerate(yaws_deg):
        scene = Scene(replace(MAST_CAMERA, yaw_deg=yaw_deg), actors=[actor])
        frame, matrix = scene.clip_to_view(scene.get_all_tracks(index)), MAST_CAMERA.lens.matrix
        view = matrix @ first.T @ frame.pose.world_from_cam[:3, :3] @ np.linalg.inv(matrix) if yaw_deg else None
        ended = (1,) if index and len(frames[-1]) and not len(frame) else ()
        frames.append(replace(frame, pose=replace(frame.pose, reference_from_image=view), ended=ended))
    return frames


def test_border_that_sweeps_over_a_parked_car_causes_no_crossing_or_departure():
    frames = make_pan(make_car((0, -6, 12), (0.01, -0.5, 12), (20, -0.49, 12)), [0] * 30 + [*range(1, 60)] + [60] * 40)[1:]
    events = find_events(frames, lines={"gate": MIDLINE}, parked_after_s=2, hidden_s=3)
    expected = [("appeared", ""), ("parked", "already there"), ("camera_moved", ""), ("left", "camera moved")]
    assert [(event.type, event.direction) for event in events] == expected


def test_event_boxes_are_in_the_pixels_of_their_snapshot():
    frames = make_pan(make_pedestrian((0, -3, 15), (5, 3, 15)), np.linspace(0, 20, 50))
    [event] = find_events(frames, "crossed", lines={"gate": MIDLINE})
    assert event.stamp.time_s == pytest.approx(2.5, abs=0.15)
    assert event.boxes == pytest.approx(frames[round(10 * event.shown_s)].boxes, abs=0.3)


def test_unrelated_view_has_no_crossings_and_no_observed_lines():
    frames = make_pan(make_pedestrian((0, -3, 15), (5, 3, 15)), [0] * 50)
    frames = [replace(frame, pose=replace(frame.pose, reference_from_image=np.full((3, 3), np.nan))) for frame in frames]
    messages = run_stage(SiteEvents(lines={"gate": MIDLINE}), to_tracks(frames))
    assert {watch.zones for message in messages for watch in message.watches} == {("",)}
    assert [event.type for message in messages for event in message.events] == ["appeared", "left"]


def test_views_are_stored_exactly():
    frames = make_pan(make_pedestrian((0, -3, 15), (5, 3, 15)), [0, 0, 1, 2, 2, 3, 0, 4])
    frames[5] = replace(frames[5], pose=replace(frames[5].pose, reference_from_image=np.full((3, 3), np.nan)))
    samples = list(TrackSampler().update(frames))
    assert [sample.view for sample in unpack_samples(pack_samples(samples))] == [sample.view for sample in samples]


@pytest.mark.parametrize("seed", range(10))
def test_inverse_homography_restores_boxes(seed):
    rng = np.random.default_rng(seed)
    homography = normalize_homography(np.eye(3) + rng.normal(size=(3, 3)) * [[0.1, 0.1, 99], [0.1, 0.1, 99], [1e-4, 1e-4, 0]])
    boxes = np.sort(rng.uniform(0, 640, (5, 2, 2)), axis=1).reshape(-1, 4)
    assert transform_boxes(np.linalg.inv(homography), transform_boxes(homography, boxes)) == pytest.approx(boxes)
