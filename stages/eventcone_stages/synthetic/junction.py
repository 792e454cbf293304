"""Track samples of scripted traffic at a crossroads. There are no images, so hours of traffic are cheap."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.events.samples import EgoState, TrackSample, TrackState
from eventcone_stages.geometry import cuboids
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.messages import Stamp
from eventcone_stages.synthetic.scene import pinhole

ARM_BEARINGS = {"north": 1j, "east": 1 + 0j, "south": -1j, "west": -1 + 0j}
CENTRE_M, ARM_LENGTH_M, MOUTH_M, LANE_OFFSET_M = 48j, 30.0, 7.0, 2.0
"""The centre as world x + iz; distances from it to the end and the mouth of an arm; from a centre line to its lanes."""
CAMERA = Camera(pinhole((1280, 720), 80), height_m=14.0, pitch_deg=22)
RATE_HZ = 10


class Trip(NamedTuple):
    """One road user. Traffic keeps to the right. A pedestrian, with no `destination`, crosses the arm `origin`."""

    start_s: float
    origin: str
    destination: str = ""
    speed_mps: float = 10.0
    label: str = "car"
    subclass: str = ""
    wait_s: float = 0.0
    wait_at_m: float = MOUTH_M + 3
    """How far from the centre it waits."""


@dataclass(frozen=True)
class Junction:
    """`trips` at a crossroads that is turned counter-clockwise by `rotation_deg`. Track ids count from 1."""

    trips: Sequence[Trip]
    rotation_deg: float = 20.0
    jitter_px: float = 0.0
    """The sigma of each box edge. Positions get a tenth of this in metres."""
    seed: int = 0

    def make_rules(self) -> dict[str, Any]:
        """Return the options of `site_events` for an arm and a counting line on each arm, in metres."""

        def to_points(name: str, offsets_m: Sequence[complex]) -> dict[str, Any]:
            points = [CENTRE_M + self._get_bearing(name) * offset for offset in offsets_m]
            return {"points": [(point.real, point.imag) for point in points], "units": "metres"}

        corners = [complex(*corner) for corner in ((MOUTH_M, -5), (ARM_LENGTH_M, -5), (ARM_LENGTH_M, 5), (MOUTH_M, 5))]
        lines = {f"{name} line": to_points(name, (18 + 6j, 18 - 6j)) | {"directions": ("out", "in")} for name in ARM_BEARINGS}
        return {"lines": lines, "zones": {name: to_points(name, corners) | {"arm": True} for name in ARM_BEARINGS}}

    def generate_samples(self, duration_s: float, utc_s: float | None = None) -> Iterator[TrackSample]:
        """Yield the samples of the first `duration_s`, the first of them at `utc_s`."""
        random, states, ended = np.random.default_rng(self.seed), defaultdict(list), defaultdict(list)
        for track_id, trip in enumerate(self.trips, 1):
            for index, state in enumerate(self._make_states(track_id, trip, random), round(trip.start_s * RATE_HZ)):
                states[index].append(state)
            ended[index + 1].append(track_id)
        ego = EgoState(0, 0, 0, 0, 0, math.nan, "fixed")
        for index in range(round(duration_s * RATE_HZ)):
            time_s = index / RATE_HZ
            stamp = Stamp(index, time_s, 0, "junction", time_s, utc_s and utc_s + time_s, "option" if utc_s else "")
            yield TrackSample(stamp, CAMERA.lens.image_size, ego, True, False, tuple(states[index]), tuple(ended[index]))

    def _get_bearing(self, name: str) -> complex:
        return ARM_BEARINGS[name] * cmath.rect(1, math.radians(self.rotation_deg))

    def _make_route(self, trip: Trip) -> np.ndarray:
        origin = self._get_bearing(trip.origin)
        if not trip.destination:
            return CENTRE_M + origin * (MOUTH_M + 3 + np.array([-6j, 6j]))
        destination = self._get_bearing(trip.destination)
        inbound = origin * (np.array([ARM_LENGTH_M, MOUTH_M, MOUTH_M - 5]) + 1j * LANE_OFFSET_M)
        outbound = destination * (np.array([MOUTH_M - 5, MOUTH_M, ARM_LENGTH_M]) - 1j * LANE_OFFSET_M)
        t = np.linspace(0, 1, 20)
        curve = np.r_[inbound[1:], outbound[:2]] @ [math.comb(3, k) * t**k * (1 - t) ** (3 - k) for k in range(4)]
        return CENTRE_M + np.r_[inbound[0], curve, outbound[2]]

    def _make_states(self, track_id: int, trip: Trip, random: np.random.Generator) -> Iterator[TrackState]:
        route = self._make_route(trip)
        lengths_m = np.r_[0, np.cumsum(abs(np.diff(route)))]
        times_s = np.arange(0, lengths_m[-1] / trip.speed_mps + trip.wait_s, 1 / RATE_HZ)
        waited_s = (times_s - (ARM_LENGTH_M - trip.wait_at_m) / trip.speed_mps).clip(0, trip.wait_s)
        distances_m = (times_s - waited_s) * trip.speed_mps
        positions_m = np.interp(distances_m, lengths_m, route)
        tangents = np.interp(distances_m + 0.1, lengths_m, route) - np.interp(distances_m - 0.1, lengths_m, route)
        speeds_mps = np.where((waited_s > 0) & (waited_s < trip.wait_s), 0, trip.speed_mps)
        headings_rad, size_m = np.arctan2(tangents.real, tangents.imag), CLASSES.get_prior(trip.label, trip.subclass)[:3]
        centres_m = np.c_[positions_m.real, 0 * times_s, positions_m.imag]
        corners = cuboids.compute_corners(centres_m, np.tile(size_m, (len(times_s), 1)), headings_rad)
        pixels = cuboids.project_clamped(cuboids.to_camera_axes(corners, cuboids.make_camera_pose(CAMERA)), CAMERA.lens)
        boxes = np.c_[pixels.min(axis=1), pixels.max(axis=1)] + random.normal(0, self.jitter_px, (len(times_s), 4))
        ground_m = centres_m[:, ::2] + random.normal(0, self.jitter_px / 10, (len(times_s), 2))
        velocities = speeds_mps[:, None] * np.c_[np.sin(headings_rad), np.cos(headings_rad)]
        constants = np.ones((len(times_s), 1))
        motion = np.c_[ground_m, velocities, speeds_mps, 0.25 * constants, abs(positions_m), 0.5 * constants, headings_rad]
        rows = np.c_[
            np.rint(2 * boxes) / 2, constants, np.rint(64 * motion) / 64, constants * size_m[:2], speeds_mps == 0, constants
        ]
        return (TrackState(track_id, trip.label, *row)._replace(subclass=trip.subclass) for row in rows.tolist())
