"""Seeded random track samples and rules of a fixed camera, with stops, turns, gaps, new ids and unknown positions."""

import math

import numpy as np

from eventcone_stages.events.samples import EgoState, TrackSample, TrackState
from eventcone_stages.messages import Stamp

SIZE, PIXELS_PER_METRE = (640, 360), 16
"""The view is from above, of 40 m by 22.5 m."""


def generate_samples(seed, seconds=30, actor_count=14):
    rng = np.random.default_rng(seed)
    times_s = np.cumsum(rng.choice([0.1, 0.2, 0.7, 3.0], 10 * seconds, p=[0.9, 0.085, 0.012, 0.003])).tolist()
    states, ended = [[] for _ in times_s], [[] for _ in range(len(times_s) + 1)]
    for actor in range(actor_count):
        is_car, start, track_id = rng.random() < 0.6, int(rng.integers(len(times_s) - 20)), 100 * actor + 1
        position, cruise_mps = complex(*rng.uniform((4, 3), (36, 20))), rng.uniform(4, 9) if is_car else 1.5
        velocity, (length_m, width_m) = cruise_mps * np.exp(6.3j * rng.random()), (4.5, 1.75) if is_car else (0.5, 0.5)
        end = min(start + int(rng.integers(20, 150)), len(times_s))
        for index in range(start, end):
            if rng.random() < 0.04 or not (0 < position.real < 40 and 0 < position.imag < 22):
                target = complex(*rng.uniform((4, 3), (36, 20))) - position
                velocity = cruise_mps * target / abs(target) * (rng.random() < 0.8)
            position += velocity * (times_s[index] - times_s[index - 1]) * (index > start)
            if rng.random() < 0.01:
                ended[index].append(track_id)
                track_id += 1
            if rng.random() < 0.05:
                continue
            point = position + complex(*rng.normal(0, 1.5 if rng.random() < 0.02 else 0.08, 2))
            u, v = point.real * PIXELS_PER_METRE, point.imag * PIXELS_PER_METRE
            x_m, z_m = (math.nan,) * 2 if rng.random() < 0.02 else (point.real, 22.5 - point.imag)
            motion = velocity.real, -velocity.imag, abs(velocity), 0.25, abs(point), 0.125
            body = math.atan2(velocity.real, -velocity.imag), length_m, width_m, 0.0, 1.0
            values = map(float, (u - 20, v - 30, u + 20, v, 0.9, x_m, z_m, *motion, *body))
            states[index].append(TrackState(track_id, "car" if is_car else "pedestrian", *values))
        ended[end].append(track_id)
    samples = []
    for index, time_s in enumerate(times_s):
        ego = EgoState(0.0, 0.0, 0.0, 0.0, 0.0, math.nan, "lost" if rng.random() < 0.01 else "fixed", max_speed_range_m=35.0)
        stamp, is_cut = Stamp(index, time_s, utc_s=1777593650 + time_s), rng.random() < 0.002
        samples.append(TrackSample(stamp, SIZE, ego, True, is_cut, tuple(states[index]), tuple(ended[index])))
    return samples


def generate_geometry(seed):
    """Return `lines` and `zones` with every option, in both units."""
    rng = np.random.default_rng(seed)

    def make_rule(fractions, **options):
        is_metric = rng.random() < 0.4 and not options.get("arm")
        points = np.multiply(fractions, (40, 22.5) if is_metric else 1).tolist()
        options |= {"classes": ["car"]} if rng.random() < 0.2 else {}
        options |= {"schedule": ["00:01-12:00"]} if rng.random() < 0.1 else {}
        return {"points": points, "units": "metres" if is_metric else "fractions", **options}

    def make_polygon():
        angles = np.arange(5) * 1.25 + rng.random()
        return rng.uniform(0.3, 0.7, 2) + rng.uniform(0.1, 0.3, (5, 1)) * np.c_[np.cos(angles), np.sin(angles)]

    zone_options = (
        {},
        {"loiter_s": 2},
        {"speed_limit_kmh": 18},
        {"flow": [[0, 0], [1, 0]]},
        {"loiter_s": 4, "speed_limit_kmh": 9},
    )
    zones = {f"zone {k}": make_rule(make_polygon(), **zone_options[rng.integers(5)]) for k in range(3)}
    for name, (left, right) in {"west": (0, 0.3), "middle": (0.3, 0.55), "east": (0.7, 1)}.items():
        zones[name] = make_rule([(left, 0.1), (right, 0.1), (right, 0.9), (left, 0.9)], arm=True)
    lines = {f"line {k}": make_rule(rng.random((2, 2)), directions=["in", "out"], one_way="in") for k in range(4)}
    return {"lines": lines, "zones": zones}


SITE_OPTIONS = {"time_zone": "UTC", "speed_limit_kmh": 22, "parked_after_s": 2.5, "hidden_s": 3}
