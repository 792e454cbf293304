"""Helpers that run lifting and tracking on a synthetic scene, and compare the output with its ground truth."""

from collections import defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.lifting.lift import lift_detections
from eventcone_stages.synthetic.scene import pinhole
from eventcone_stages.tracking.tracker import Tracker, TrackerSettings

DASHCAM = Camera(pinhole((1280, 720), 80), 1.4)
POLE = Camera(pinhole((1280, 720), 70), 5.0, pitch_deg=18)


def lift_scene(scene, indices=None, noise=0.015, drawn=False, classes=CLASSES, detections=None, pose=None, ground=None):
    """Yield the objects of `scene`. `detections`, `pose` and `ground` map (index, message) to a perturbed message."""
    for index in range(scene.frames) if indices is None else indices:
        originals = scene.detections(index, noise), scene.pose(index), scene.ground(index)
        inputs = [
            perturb(index, message) if perturb else message
            for perturb, message in zip((detections, pose, ground), originals, strict=True)
        ]
        yield lift_detections(scene.frame(index, drawn), *inputs, classes)


def run_tracker(objects, **settings):
    """Return the committed frames for `objects`."""
    tracker = Tracker(TrackerSettings(**settings))
    return [frame for message in objects for frame in tracker.update(message).committed] + list(tracker.finish().committed)


def match_actors(scene, frames):
    """Return, per actor, (frame, row, ground-truth frame, ground-truth row) for each of `frames` that reports it."""
    matches = defaultdict(list)
    for frame in frames:
        expected = scene.clip_to_view(scene.get_all_tracks(frame.stamp.index))
        ious = compute_iou_matrix(expected.boxes, frame.boxes)
        for n, row in zip(*linear_sum_assignment(-ious), strict=True):
            if ious[n, row] > 0.5:
                matches[int(expected.ids[n])].append((frame, row, expected, n))
    return matches


def get_actor_ids(scene, frames):
    """Return, per actor, the set of track ids under which `frames` report it."""
    return {actor: {int(f.ids[row]) for f, row, _, _ in matches} for actor, matches in match_actors(scene, frames).items()}


def get_field(matches, name):
    """Return the reported and the ground-truth values of the field `name` for one actor's `matches`."""
    reported = np.array([getattr(frame, name)[row] for frame, row, _, _ in matches])
    return reported, np.array([getattr(expected, name)[row] for _, _, expected, row in matches])


def make_dropout(first, last):
    """Return a perturbation that drops every detection on frames `first` to `last`."""
    return lambda index, detections: detections.take(np.full(len(detections), not first <= index <= last))
