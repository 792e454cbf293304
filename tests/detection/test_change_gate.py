"""The change gate skips detection on an idle scene without degrading the tracks."""

from dataclasses import replace

import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.detection.change_gate import ChangeGate
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.lifting.lift import lift_detections
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.sources.live.stage import LiveVideo
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from eventcone_stages.tracking.tracker import Tracker

IMAGE_SIZE = (640, 360)


def run_gated_tracker(actors, frame_count, blur_people=False):
    """Return whether the detector ran on each frame, and the ids of each committed tick. Actors are grey boxes."""
    scene = Scene(Camera(pinhole(IMAGE_SIZE), 5.0, pitch_deg=15), actors=actors, frames=frame_count)
    gate, tracker, tracks, detector_ran, ids = ChangeGate(), Tracker(), [None, None], [], []
    source = LiveVideo()
    gate.open(Run(blur_people=blur_people))
    backgrounds = np.random.default_rng(0).normal(90, 4, (7, *IMAGE_SIZE[::-1])).astype(np.uint8)
    for index in range(frame_count):
        image = backgrounds[index % 7].copy()
        for x1, y1, x2, y2 in scene.track_frame(index).boxes.clip(0).astype(int):
            image[y1:y2, x1:x2] += 30
        frame = replace(scene.frame(index, drawn=False), picture=ArrayImage(image))
        if source.should_skip_frame(frame):
            detector_ran.append(False)
            continue
        source.receive_feedback(changed := gate.process(frame, tracks[-2]))
        detector_ran.append(changed is not None)
        detections = scene.detections(index, noise=0.01, miss=0) if detector_ran[-1] else None
        tracks.append(
            tracker.update(lift_detections(frame, detections, scene.pose(index), scene.ground(index), CLASSES, False))
        )
        ids += [committed.ids.tolist() for committed in tracks[-1].committed]
    return np.array(detector_ran), ids


def test_empty_scene_skips_detection_until_a_small_pedestrian_enters():
    pedestrian = Actor("pedestrian", Route.straight((-14, 45), 90, 1.3), present_s=(10, 99))
    detector_ran, ids = run_gated_tracker([pedestrian], 150)
    assert detector_ran[20:100].mean() < 0.05
    assert len(ids) < 90
    assert detector_ran[100] and detector_ran[110:].all()
    assert {tuple(tick_ids) for tick_ids in ids[-30:]} == {(1,)}


@pytest.mark.parametrize("label", ["car", "pedestrian"])
def test_stationary_object_keeps_its_id_while_detection_is_skipped(label):
    detector_ran, ids = run_gated_tracker([Actor(label, Route.standing((1, 16), 40))], 300)
    assert detector_ran[50:].mean() < 0.2
    assert {tuple(tick_ids) for tick_ids in ids[5:]} == {(1,)}


def test_blur_people_skips_the_same_frames():
    expected, actual = (run_gated_tracker([], 40, blur_people)[0].tolist() for blur_people in (False, True))
    assert actual == expected and not all(actual)
