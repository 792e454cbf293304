"""The scripted scenes of the project's samples and tests."""

import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.synthetic.routes import Actor, Route
from eventcone_stages.synthetic.scene import Scene, pinhole


def make_town_drive(size: tuple[int, int] = (960, 540), samples: int = 2) -> Scene:
    """Return 12 s behind a car, past parked and oncoming traffic and pedestrians, slowing at the end.

    `size` is the image's (width, height), and `samples` is as in `Scene`.
    """
    camera = Camera(pinhole(size, 70), height_m=1.4, pitch_deg=1.5, roll_deg=0.4)
    parked = [(2.95, 17, 0), (2.9, 23.5, 0), (3.0, 47, 1), (2.95, 76, 0), (2.9, 82, -1), (-6.5, 34, 180), (-6.4, 88, 180)]
    walking = [(5.2, 33, 180, 1.3), (5.6, 58, 0, 1.4), (-8.6, 52, 180, 1.2), (5.0, 96, 180, 1.5), (-8.4, 104, 0, 1.3)]
    actors = [
        Actor("car", Route.driven([(0, 9.5, 0), (6, 8.5, 0), (12, 6, 0)], (0.1, 14)), (4.3, 1.75, 1.48), (35, 30, 170)),
        Actor("car", Route.straight((-3.5, 52), 180, 11), (4.4, 1.8, 1.6), (235, 235, 235)),
        Actor("car", Route.straight((-3.5, 118), 180, 12), (3.9, 1.7, 1.48), (150, 90, 40)),
        Actor("truck", Route.straight((-3.6, 186), 180, 9), (7.2, 2.3, 3.1), (225, 228, 230)),
        *(Actor("car", Route.standing((x, z), heading)) for x, z, heading in parked),
        *(Actor("pedestrian", Route.straight((x, z), heading, speed)) for x, z, heading, speed in walking),
    ]
    route = Route.driven([(0, 8, 0), (3, 9, 0), (8, 9, 0), (12, 4, 0)])
    return Scene(camera, route, actors, frames=180, fps=15, seed=3, shake_deg=0.15, samples=samples)


def make_crossing_scene(
    camera: Camera, label: str = "pedestrian", count: int = 20, seconds: float = 30, seed: int = 0
) -> Scene:
    """Return `count` actors of class `label` that cross a fixed `camera`'s view in straight lines in `seconds`.

    Sizes and speeds are realistic, and drawn from `seed`.
    """
    rng, object_class = np.random.default_rng(seed), CLASSES[label]
    width, height = camera.lens.image_size
    points = camera.project_to_ground(rng.uniform(0.1, 0.9, (40 * count, 2)) * (width, height)) @ camera.level_from_cam.T
    in_range = (points[:, 2] < camera.lens.fx * object_class.size_m[2] / 20) & (points[:, 2] > 2 + object_class.size_m[0])
    actors = []
    for x, _, z in points[in_range][:count]:
        speed_mps = rng.normal(1.35, 0.15) if object_class.motion == "walking" else rng.uniform(5, 10)
        heading, middle_s = rng.uniform(0, 2 * np.pi), rng.uniform(0, seconds)
        start = np.array([x, z]) - speed_mps * middle_s * np.array([np.sin(heading), np.cos(heading)])
        size_m = np.multiply(object_class.size_m, 1 + 0.7 * object_class.spread * rng.normal())
        route, half_span_s = Route.straight(tuple(start), np.degrees(heading), speed_mps), 8 / speed_mps**0.7
        actors.append(Actor(label, route, tuple(size_m), present_s=(middle_s - half_span_s, middle_s + half_span_s)))
    return Scene(camera, actors=actors, frames=round(10 * seconds), seed=seed)
