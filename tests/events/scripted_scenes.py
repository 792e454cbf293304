"""Synthetic scenes, and helpers that run the event rules on them."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from eventcone_stages.contract import Run
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.lifting.stage import Lift3d
from eventcone_stages.messages import Tracks
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from eventcone_stages.tracking.stage import EventConeTracker

MAST_CAMERA = Camera(pinhole((640, 360), 70), height_m=6.0, pitch_deg=18)
"""Views the ground from about 8 m ahead; the image centre is 18.5 m ahead."""
MIDLINE = {"points": [(0.5, 0.3), (0.5, 0.9)]}
"""The vertical centre line of the image: on the ground, x = 0 from z = 9 to z = 38."""
YARD = {"points": [(-3, 14), (3, 14), (3, 22), (-3, 22)], "units": "metres"}


def make_pedestrian(*waypoints):
    return Actor("pedestrian", Route.through(waypoints), present_s=(waypoints[0][0], waypoints[-1][0]))


def make_car(*waypoints, label="car"):
    return Actor(label, Route.through(waypoints), present_s=(waypoints[0][0], waypoints[-1][0]))


def make_site_scene(*actors, seconds, fps=10):
    return Scene(MAST_CAMERA, actors=actors, frames=round(seconds * fps), fps=fps)


def get_ground_truth(scene):
    return [scene.track_frame(index) for index in range(scene.frames)]


def to_tracks(frames):
    """Return the `Tracks` messages that a tracker with no lag outputs for `frames`."""
    return [Tracks(frame, (frame,), frame.boxes, np.zeros_like(frame.boxes), frame.labels) for frame in frames]


def run_tracker(scene, detections=None, **noise):
    """Return the output of the real lifting and tracking stages for the detections of `scene`."""
    lifter, tracker = Lift3d(), EventConeTracker()
    lifter.open(Run())
    tracker.open(Run())
    outputs = []
    for index in range(scene.frames):
        frame_detections = detections(index) if detections else scene.detections(index, **noise)
        inputs = {"frame": scene.frame(index, drawn=False), "pose": scene.pose(index), "ground": scene.ground(index)}
        outputs.append(tracker.process(lifter.process(detections=frame_detections, **inputs)))
    return [*outputs, tracker.finish()]


def run_stage(stage, stream):
    """Return the outputs of `stage` for `stream`, with the final tick as the runtime produces it."""
    stage.open(Run())
    outputs = [stage.process(tracks) for tracks in stream]
    return [*(outputs if stream[-1].current is not None else outputs[:-1]), stage.finish()]


def collect_events(stage, stream):
    return [event for message in run_stage(stage, stream) for event in message.events]


def find_events(frames, *types, **rules):
    events = collect_events(SiteEvents(**rules), frames if isinstance(frames[0], Tracks) else to_tracks(frames))
    return [event for event in events if event.type in types or not types]


def add_utc_times(frames, start):
    start_s = datetime.fromisoformat(start).timestamp()
    return [replace(f, stamp=replace(f.stamp, utc_s=start_s + f.stamp.time_s, utc_origin="option")) for f in frames]


def add_jitter(frames, fraction, seed=0):
    """Add uniform noise to `frames`: `fraction` of the size to boxes, and `fraction` times 4 m to positions."""
    rng = np.random.default_rng(seed)

    def perturb_frame(frame):
        sides = np.tile(frame.boxes[:, 2:] - frame.boxes[:, :2], 2)
        boxes = frame.boxes + fraction * sides * rng.uniform(-1, 1, sides.shape)
        return replace(frame, boxes=boxes, position_m=frame.position_m + 4 * fraction * rng.uniform(-1, 1, (len(frame), 3)))

    return [perturb_frame(frame) for frame in frames]


def remove_metric_values(frames):
    names = ("position_m", "velocity_mps", "range_m", "range_sigma_m", "speed_mps", "speed_sigma_mps", "heading_rad")
    make_nan_columns = lambda frame: {name: getattr(frame, name) * np.nan for name in (*names, "size_m")}  # noqa: E731
    return [replace(frame, ground=replace(frame.ground, known=False), **make_nan_columns(frame)) for frame in frames]
