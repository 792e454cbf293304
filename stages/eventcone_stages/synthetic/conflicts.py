"""Seeded traffic conflicts of a dashcam's vehicle, each with a harmless variant of the same scene."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from eventcone_stages.core.object_classes import CLASSES, PERSON_LABEL
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.synthetic.conditions import Conditions
from eventcone_stages.synthetic.routes import Actor, Route
from eventcone_stages.synthetic.scene import Scene, pinhole
from eventcone_stages.synthetic.street import LANE_M

type Outcome = Literal["crash", "braking", "swerve", "harmless"]
type Script = tuple[Route, Actor]
"""The ego route and the other road user."""

CONFLICT_S, DURATION_S = 3.0, 4.2
"""The time of the crash, or about that of the closest approach; and the length of a scene."""
FRONT_M = 1.7
"""From the camera to the ego vehicle's bumper."""
EMERGENCY_MPS2, GENTLE_MPS2, CRASH_MPS2 = 7.5, 2.0, 80.0
STOPPING_GAP_M = 0.8
"""The gap that emergency braking leaves."""
CAR_LENGTH_M, CAR_WIDTH_M, _ = CLASSES["car"].size_m
ENVIRONMENTS = {
    "clear": Conditions(dashboard=0.15),
    "night": Conditions(night=True),
    "rain": Conditions(raindrop_count=500),
    "reflections": Conditions(reflection=0.35, dashboard=0.2),
    "potholes": Conditions(dashboard=0.15),
    "wipers": Conditions(raindrop_count=200, wiper_period_s=1.3),
}


def make_conflict_scene(kind: str, outcome: Outcome, environment: str = "clear", seed: int = 0, fps: float = 10) -> Scene:
    """Return the conflict `kind` of `CONFLICTS` in `environment` of `ENVIRONMENTS`, amid parked and oncoming cars.

    `seed` draws the lens, the mount, the speeds and the side. Only a rear-end conflict has the `outcome` "swerve".
    """
    rng = np.random.default_rng([seed, 5])
    camera = Camera(pinhole((480, 270), rng.uniform(70, 100)), *rng.uniform((1.2, -3, -1, -4), (1.6, 3, 1, 4)))
    route, other = CONFLICTS[kind](outcome, rng.uniform(10, 16), rng)
    parked = [Actor("car", Route.standing((rng.uniform(2.7, 3.1), z))) for z in (9, 100)]
    oncoming = Actor("car", Route.straight((-LANE_M, rng.uniform(20, 30)), 180, 12))
    potholes = [(time_s + rng.uniform(0, 0.6), rng.uniform(0.6, 1.5)) for time_s in (0.5, 1.7, 2.9)]
    jolts = potholes * (environment == "potholes") + [(CONFLICT_S, rng.uniform(4, 7))] * (outcome == "crash")
    scene = Scene(camera, route, [other, *parked, oncoming], round(DURATION_S * fps), fps, seed, shake_deg=0.15)
    return replace(scene, jolts=jolts, conditions=ENVIRONMENTS[environment])


def _make_approach(outcome: Outcome, speed_mps: float, final_mps: float = 0.0) -> tuple[Route, float]:
    """Return an ego route that slows from `speed_mps` to `final_mps`, the speed of an obstacle in its lane.

    Also return the z at time 0 of the obstacle's near side, for which the approach ends in `outcome`.
    """
    rate_mps2, gap_m = {"crash": (CRASH_MPS2, -0.5), "braking": (EMERGENCY_MPS2, STOPPING_GAP_M)}.get(outcome, (GENTLE_MPS2, 3))
    duration_s = (speed_mps - final_mps) / rate_mps2
    start_s = {"crash": CONFLICT_S, "braking": CONFLICT_S + 0.4 - duration_s}.get(outcome, DURATION_S - duration_s)
    keys = [(start_s, speed_mps, 0), (start_s + duration_s, final_mps, 0), (2 * DURATION_S, final_mps, 0)]
    route = Route.driven([(0, speed_mps, 0), *keys] if start_s > 0 else keys)
    end_s = start_s + duration_s
    return route, route.get_state(end_s).z - final_mps * end_s + FRONT_M + gap_m


def _make_lane_change(speed_mps: float, start: tuple[float, float], start_s: float, duration_s: float, x_m: float) -> Route:
    """Return a route from `start` that moves `x_m` to the right in `duration_s` from `start_s`."""
    turn_dps = np.degrees(8 * x_m / speed_mps / duration_s**2)
    keys = [(0, 0), *((start_s + k * duration_s, sign * turn_dps) for k, sign in ((0, 0), (0.25, 1), (0.75, -1), (1, 0)))]
    return Route.driven([(time_s, speed_mps, turn) for time_s, turn in keys], start)


def _script_rear_end(outcome: Outcome, speed_mps: float, rng: np.random.Generator) -> Script:
    """A vehicle stands in the lane. The harmless driver stops gently, or changes lane early."""
    label, x_m = str(rng.choice(["car", "car", "truck"])), rng.uniform(-0.4, 0.4)
    route, z_m = _make_approach(outcome, speed_mps)
    if outcome == "swerve":
        route, z_m = _make_lane_change(speed_mps, (0, 0), CONFLICT_S - 1.1, 1.8, -LANE_M), speed_mps * CONFLICT_S + FRONT_M
    elif outcome == "harmless" and rng.random() < 0.5:
        route, z_m = _make_lane_change(speed_mps, (0, 0), 0.8, 4.0, -LANE_M), speed_mps * 3.8 + FRONT_M
    return route, Actor(label, Route.standing((x_m, z_m + CLASSES[label].size_m[0] / 2)))


def _script_cut_in(outcome: Outcome, speed_mps: float, rng: np.random.Generator) -> Script:
    """A slower car enters the lane. The harmless one stays in its own lane, and is overtaken."""
    x_m, other_mps = rng.choice([-1, 1]) * LANE_M, speed_mps - 1
    speed_mps = other_mps + rng.uniform(6, 9)
    route, z_m = _make_approach("crash" if outcome == "harmless" else outcome, speed_mps, other_mps)
    start = (x_m, z_m + CAR_LENGTH_M / 2)
    if outcome == "harmless":
        return Route.straight((0, 0), 0, speed_mps), Actor("car", Route.straight(start, 0, other_mps))
    return route, Actor("car", _make_lane_change(other_mps, start, CONFLICT_S - 2.2, 2.4, -x_m))


def _script_crossing(outcome: Outcome, speed_mps: float, rng: np.random.Generator) -> Script:
    """A car crosses from the side."""
    return _script_lateral("car", rng.uniform(4, 7), outcome, speed_mps, rng)


def _script_pedestrian(outcome: Outcome, speed_mps: float, rng: np.random.Generator) -> Script:
    """A pedestrian crosses the road."""
    return _script_lateral(PERSON_LABEL, rng.uniform(1.2, 2), outcome, speed_mps - 2, rng)


def _script_lateral(label: str, other_mps: float, outcome: Outcome, speed_mps: float, rng: np.random.Generator) -> Script:
    """The harmless road user has crossed 2.5 s before the ego vehicle arrives, or stops 1.2 m short of its side."""
    side, (length_m, width_m, _) = int(rng.choice([-1, 1])), CLASSES[label].size_m
    route, z_m = _make_approach("crash" if outcome == "harmless" else outcome, speed_mps)
    keys, arrival_s, x_m = [(0.0, other_mps, 0.0), (CONFLICT_S, other_mps, 0.0)], CONFLICT_S, 0.0
    if outcome == "crash":
        keys.append((CONFLICT_S + 0.3, 0, 0))
    elif outcome == "harmless":
        route, z_m, arrival_s = Route.straight((0, 0), 0, speed_mps), z_m + 0.5 * speed_mps, CONFLICT_S - 2.5
        if rng.random() < 0.5:
            keys, arrival_s = [(0, other_mps, 0), (CONFLICT_S - other_mps / 3, other_mps, 0), (CONFLICT_S, 0, 0)], CONFLICT_S
            keys.append((DURATION_S, 0, 0))
            x_m = (CAR_WIDTH_M + length_m) / 2 + 1.2
    start_x_m = side * (x_m + Route.driven(keys).get_state(arrival_s).travelled_m)
    return route, Actor(
        label, Route.driven([*keys, (2 * DURATION_S, *keys[-1][1:])], (start_x_m, z_m + width_m / 2), -90 * side)
    )


CONFLICTS: dict[str, Callable[[Outcome, float, np.random.Generator], Script]] = {
    "rear-end": _script_rear_end,
    "cut-in": _script_cut_in,
    "crossing": _script_crossing,
    "walking": _script_pedestrian,
}
