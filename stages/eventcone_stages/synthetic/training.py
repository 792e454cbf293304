"""Random street images with exact labels, including the view angles that real datasets rarely have."""

import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.messages import Detections
from eventcone_stages.synthetic.routes import Actor, Route
from eventcone_stages.synthetic.scene import Scene, pinhole

CLASS_PROBABILITIES = {"car": 0.66, "truck": 0.06, "pedestrian": 0.28}
PLACEMENT_ATTEMPTS = 16
"""The number of actors sampled per image; those that would intersect another are rejected."""


def make_training_scene(seed: int, size: tuple[int, int] = (640, 384), samples: int = 2) -> Scene:
    """Return a one-frame scene for `seed`, from dashcam height or (40%) a pole, with uniform actor headings."""
    rng = np.random.default_rng([seed, 1])
    is_elevated = rng.random() < 0.4
    height_m = rng.uniform(3, 10) if is_elevated else rng.uniform(1.1, 1.9)
    pitch_deg = rng.uniform(12, 32) if is_elevated else rng.uniform(-2, 5)
    lens = pinhole(size, rng.uniform(40, 75))
    camera = Camera(lens, height_m, pitch_deg, rng.normal(0, 1.5), rng.uniform(-35, 35))
    level_from_world = Scene(camera).pose(0).world_from_cam
    actors: list[Actor] = []
    for _ in range(PLACEMENT_ATTEMPTS):
        label = str(rng.choice(list(CLASS_PROBABILITIES), p=list(CLASS_PROBABILITIES.values())))
        length, width, height = CLASSES[label].size_m * (1 + rng.uniform(-1.3, 1.3, 3) * CLASSES[label].spread)
        ray = level_from_world[:3, :3] @ lens.unproject(rng.uniform((0, 0.1 * size[1]), size))[0]
        range_m = height_m / max(ray[1], 0.02) if is_elevated else 6 * np.exp(rng.uniform(0, 2.1))
        position = range_m * ray[::2]
        clearances = [np.hypot(*(position - a.route.legs[0, :2])) - (a.dimensions_m[0] + length) / 2 for a in actors]
        if min(clearances, default=1) > 0.3 and length < range_m < 70:
            route = Route.straight(tuple(position), rng.uniform(0, 360), float(rng.choice([0, 1.3, 1.3])))
            actors.append(Actor(label, route, (length, width, height)))
    return Scene(camera, actors=actors, frames=1, seed=seed, samples=samples)


def training_picture(seed: int, size: tuple[int, int] = (640, 384)) -> tuple[np.ndarray, Detections]:
    """Return the BGR image of `size` (width, height) for `seed`, and its boxes, labels, masks and view angles."""
    rendering = make_training_scene(seed, size).render(0)
    return rendering.bgr, rendering.detections()
