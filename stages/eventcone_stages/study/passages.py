"""Crossings and movements: from the log's events for drawn lines and arms, and from the trajectories for proposed ones."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from eventcone_stages.events.options import Line, Zone
from eventcone_stages.events.rule_geometry import DEAD_BAND_FRACTION, RulePlane
from eventcone_stages.events.shapes import is_inside
from eventcone_stages.events.transitions import MIN_U_TURN_BANDS, is_u_turn
from eventcone_stages.study.sites import Site
from eventcone_stages.study.trajectories import Trajectories

MIN_VISIT_ROWS = 2
"""As in the zone rule, a single sample inside an arm is not a visit."""


class Passage(NamedTuple):
    """One object's crossing of the line `name` in `direction`, or its movement from the arm `name` to the arm `direction`."""

    name: str
    direction: str
    clock_s: float
    label: str
    subclass: str
    speed_mps: float | None = None


def read_passages(site: Site, event_type: str) -> list[Passage]:
    """Return the events of `event_type` at `site` as passages."""
    return [
        Passage(group.zone, group.direction, clock_s, group.label, group.subclass, speed_mps)
        for group, rows in site.select_events(event_type)
        for clock_s, speed_mps in rows
    ]


def find_crossings(batch: Trajectories, name: str, line: Line, image_size: tuple[int, int]) -> Iterator[Passage]:
    """Yield the crossings of `line`, which is in fractions of `image_size`, by `batch`, with the line rule's dead band."""
    start, end = map(RulePlane(line, image_size).to_plane, line.points)
    local, indices = (batch.pixels - start) / (end - start), batch.indices
    sides = np.where(local.imag > 0, 1, -1).astype(np.int8)
    steps = np.flatnonzero((sides[1:] != sides[:-1]) & (indices[1:] == indices[:-1]))
    fractions = local.imag[steps] / (local.imag[steps] - local.imag[steps + 1])
    intersections = (local[steps] + fractions * (local[steps + 1] - local[steps])).real
    is_within = (intersections >= 0) & (intersections <= 1)
    steps, fractions = steps[is_within], fractions[is_within]

    is_confirmed = abs(local.imag) * abs(end - start) > _get_dead_bands_px(batch)
    has_left_band = np.bincount(indices[is_confirmed], minlength=len(batch.classes)) > 0
    is_confirmed[batch.starts[:-1]] = is_confirmed[batch.starts[1:] - 1] = has_left_band
    confirmed = np.flatnonzero(is_confirmed)
    changes = np.flatnonzero((np.diff(sides[confirmed]) != 0) & (np.diff(indices[confirmed]) == 0))
    before, after = confirmed[changes], confirmed[changes + 1]

    # A change of side is a crossing unless the object went round an end of the line.
    net_counts = np.r_[0, np.cumsum(sides[steps + 1])]
    first_steps, end_steps = np.searchsorted(steps, before), np.searchsorted(steps, after)
    is_crossing = (net_counts[end_steps] - net_counts[first_steps]) * sides[after] > 0
    last_steps, after = end_steps[is_crossing] - 1, after[is_crossing]
    rows, clock_s = steps[last_steps], batch.rows["clock_s"]
    times_s = clock_s[rows] + fractions[last_steps] * (clock_s[rows + 1] - clock_s[rows])
    directions = line.direction_names
    for index, side, time_s in zip(indices[rows].tolist(), sides[after].tolist(), times_s.tolist(), strict=True):
        label, subclass = batch.classes[index]
        if not line.classes or label.lower() in line.classes:
            yield Passage(name, directions[side > 0], time_s, label, subclass, batch.speeds_mps[index])


def find_movements(batch: Trajectories, arms: Mapping[str, Zone], image_size: tuple[int, int]) -> Iterator[Passage]:
    """Yield the movement of each trajectory of `batch` from its first to its last of `arms`, in fractions of `image_size`."""
    names, pixels, arm_indices = list(arms), batch.pixels, np.full(len(batch.rows), -1)
    for arm_index, zone in enumerate(arms.values()):
        arm_indices[is_inside(list(map(RulePlane(zone, image_size).to_plane, zone.points)), pixels)] = arm_index
    edges = np.r_[np.flatnonzero(np.diff(arm_indices, prepend=-2) | np.diff(batch.indices, prepend=-1)), len(pixels)]
    is_visit = (arm_indices[edges[:-1]] >= 0) & (np.diff(edges) >= MIN_VISIT_ROWS)
    entries, exits = edges[:-1][is_visit], edges[1:][is_visit] - 1
    indices, firsts, visit_counts = np.unique(batch.indices[entries], return_index=True, return_counts=True)
    legs, min_lengths_px = (pixels[exits] - pixels[entries]).tolist(), MIN_U_TURN_BANDS * _get_dead_bands_px(batch)[exits]
    visited, times_s = arm_indices[entries].tolist(), batch.rows["clock_s"][entries].tolist()
    for index, first, last in zip(indices.tolist(), firsts.tolist(), (firsts + visit_counts - 1).tolist(), strict=True):
        if visited[first] != visited[last] or is_u_turn(legs[first], legs[last], min_lengths_px[first]):
            yield Passage(names[visited[first]], names[visited[last]], times_s[last], *batch.classes[index])


def _get_dead_bands_px(batch: Trajectories) -> np.ndarray:
    return np.maximum(DEAD_BAND_FRACTION * batch.rows["height_px"], 2.0)
