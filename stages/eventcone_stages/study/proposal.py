"""Proposes the counting lines and arms that the user did not draw."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, filterfalse
from string import ascii_uppercase

import numpy as np
from pydantic import ValidationError

from eventcone_stages.events.options import Line, Point, Zone
from eventcone_stages.events.shapes import compute_offset, is_overlapping
from eventcone_stages.study import outlines
from eventcone_stages.study.arm_estimation import EstimatedJunction, estimate_junction
from eventcone_stages.study.arms import ArmLayout
from eventcone_stages.study.paths import PathSample, TravelPath
from eventcone_stages.study.sites import Site

CROSSWALK_MARGIN_M = 2.0
"""Pedestrians cross at the mouth of an arm, so their line begins this far before it."""


@dataclass(frozen=True)
class Proposal:
    """Lines and arms in fractions of the image."""

    lines: dict[str, Line] = field(default_factory=dict)
    arms: dict[str, Zone] = field(default_factory=dict)
    layout: ArmLayout | None = None
    """Of `arms`."""

    def __bool__(self) -> bool:
        return bool(self.lines or self.arms)


def propose_geometry(site: Site, sample: PathSample, image_size: tuple[int, int], needs_arms: bool) -> Proposal:
    """Return lines for `site` if it has none, and arms if it `needs_arms`, from `sample` in an image of `image_size`.

    Without moving vehicles there is only one line, across the main flow of pedestrians.
    """
    if (site.lines and not needs_arms) or not (sample.vehicles or sample.pedestrians):
        return Proposal()
    junction = estimate_junction(sample.vehicles) if sample.vehicles else estimate_junction(sample.pedestrians, 2)
    builder = _ProposalBuilder(site, junction, image_size)
    lines = {}
    if not site.lines and sample.vehicles:
        names = dict.fromkeys([*map(str.lower, site.classes), *site.rules.get("own_classes", ())])
        lines = builder.make_counting_lines(sample.vehicles, tuple(filterfalse(site.is_walking, names)))
        lines |= builder.make_crosswalks(tuple(filter(site.is_walking, names)))
    elif not site.lines:
        lines = builder.make_counting_lines(sample.pedestrians, ())
    if not (needs_arms and sample.vehicles) or len(arms := builder.make_arms()) < 2:
        return Proposal(lines)
    bearings = {name: arm.bearing for name, arm in zip(builder.arm_names, junction.arms, strict=True) if name in arms}
    return Proposal(lines, arms, ArmLayout(bearings, junction.centre_m if sample.is_metric else None))


class _ProposalBuilder:
    def __init__(self, site: Site, junction: EstimatedJunction, image_size: tuple[int, int]) -> None:
        self._site, self._junction, self._image_size = site, junction, image_size
        self._letters, self._is_road = ascii_uppercase[: len(junction.arms)], len(junction.arms) == 2
        self._bundles = [junction.select_points(arm) for arm in junction.arms]
        self.arm_names = [self._make_name(f"arm {letter}") for letter in self._letters]

    def make_arms(self) -> dict[str, Zone]:
        arms: dict[str, Zone] = {}
        for name, polygon in zip(self.arm_names, outlines.fit_polygons(self._bundles, self._image_size), strict=True):
            with suppress(ValidationError):  # Nothing is left of the polygon.
                zone = Zone(points=tuple(dict.fromkeys(map(self._to_fractions, polygon))), arm=True)
                if not any(is_overlapping(zone.corners, other.corners) for other in arms.values()):
                    arms[name] = zone
        return arms

    def make_counting_lines(self, all_paths: list[TravelPath], classes: tuple[str, ...]) -> dict[str, Line]:
        """Return a line for `classes` across the road of `all_paths`, or across each arm with the directions `in` and `out`."""
        arms, lines, (width, height) = self._junction.arms, {}, self._image_size
        road_outlines = self._site.metadata[-1].get("scene_outlines", {}).get("road", ())
        roads = [[complex(x * width, y * height) for x, y in outline] for outline in road_outlines if len(outline) >= 3]
        bundles = [("1", arms[0], all_paths)] if self._is_road else zip(self._letters, arms, self._bundles, strict=True)
        directions = None if self._is_road else ("in", "out")
        for suffix, arm, paths in bundles:
            segment = outlines.fit_counting_line(paths, all_paths, arm.bearing) if paths else None
            if segment and (segment := outlines.clip_segment(outlines.extend_to_road_edges(segment, roads), self._image_size)):
                inner, outer = outlines.fit_centre_line(paths, arm.bearing)
                is_outward_right = compute_offset(*segment, outer) > compute_offset(*segment, inner)
                points = tuple(map(self._to_fractions, segment if is_outward_right else segment[::-1]))
                lines[self._make_name(f"line {suffix}")] = Line(points=points, directions=directions, classes=classes)
        return lines

    def make_crosswalks(self, classes: tuple[str, ...]) -> dict[str, Line]:
        """Return a line for `classes` along the road, or along each arm. To cross it is to cross the carriageway."""
        junction, lines = self._junction, {}
        for suffix, arm in [("1", junction.arms[0])] if self._is_road else zip(self._letters, junction.arms, strict=True):
            paths = arm.paths if self._is_road else junction.select_points(arm, CROSSWALK_MARGIN_M)
            if paths and (segment := outlines.clip_segment(outlines.fit_centre_line(paths, arm.bearing), self._image_size)):
                points = tuple(map(self._to_fractions, segment))
                lines[self._make_name(f"crossing {suffix}")] = Line(points=points, classes=classes)
        return lines

    def _make_name(self, name: str) -> str:
        """Return `name`, with a number if a drawn line or zone has it."""
        candidates = (f"{name} ({number})" if number > 1 else name for number in count(1))
        return next(candidate for candidate in candidates if candidate not in self._site.lines | self._site.zones)

    def _to_fractions(self, pixel: complex) -> Point:
        x, y = np.divide((pixel.real, pixel.imag), self._image_size).clip(0, 1).round(4).tolist()
        return x, y
