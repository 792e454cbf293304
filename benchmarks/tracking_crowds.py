"""Time lifting and tracking on scripted crowds of growing size, at one density.

    python benchmarks/tracking_crowds.py

People walk in all directions, 9 square metres each, under a high camera at 10 frames a second. Their boxes are 3% off
and one in twenty is missed.
"""

import argparse
import time

import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.lifting.lift import lift_detections
from eventcone_stages.synthetic.routes import Route
from eventcone_stages.synthetic.scene import Actor, Scene, pinhole
from eventcone_stages.tracking.tracker import Tracker

FRAMES, WARM_UP = 70, 30
GROUND_EACH_M2 = 9.0


def make_crowd_scene(people: int) -> Scene:
    """A square of people, all in view throughout."""
    random, half_m = np.random.default_rng(0), (people * GROUND_EACH_M2) ** 0.5 / 2
    routes = (
        Route.straight(tuple(random.uniform(-half_m, half_m, 2) + np.array([0, 90])), random.uniform(0, 360), 1.3)
        for _ in range(people)
    )
    camera = Camera(pinhole((3840, 2160), 75), 50.0, pitch_deg=32)
    return Scene(camera, actors=[Actor("pedestrian", route) for route in routes], frames=FRAMES)


def main() -> None:
    """Print CPU milliseconds a frame."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("people", type=int, nargs="*", default=[25, 50, 100, 200, 400, 800])
    print("people  ids  lifting ms  tracking ms")
    for people in parser.parse_args().people:
        scene, tracker, elapsed_s, ids = make_crowd_scene(people), Tracker(), np.zeros(2), set()
        for index in range(FRAMES):
            provided = (scene.frame(index, False), scene.detections(index, 0.03, 0.05), scene.pose(index), scene.ground(index))
            start_s = time.process_time()
            objects = lift_detections(*provided, CLASSES)
            lifted_s = time.process_time()
            tracks = tracker.update(objects)
            elapsed_s += np.diff([start_s, lifted_s, time.process_time()]) * (index >= WARM_UP)
            ids.update(*(frame.ids.tolist() for frame in tracks.committed))
        lifting_ms, tracking_ms = 1000 * elapsed_s / (FRAMES - WARM_UP)
        print(f"{people:6} {len(ids):4} {lifting_ms:11.2f} {tracking_ms:12.2f}")


if __name__ == "__main__":
    main()
