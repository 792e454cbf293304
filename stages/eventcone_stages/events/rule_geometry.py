"""The class filter, schedule and coordinate plane that line and zone rules share."""

import cmath
from datetime import datetime, tzinfo

import numpy as np

from eventcone_stages.core.class_filters import get_filter_names
from eventcone_stages.errors import UsageError
from eventcone_stages.events.camera_view import CameraView
from eventcone_stages.events.options import Filter, Point, RuleGeometry
from eventcone_stages.events.samples import TrackSample, TrackState
from eventcone_stages.events.schedule import parse_schedule
from eventcone_stages.geometry.homography import is_inside, transform_points
from eventcone_stages.messages import Stamp

DEAD_BAND_FRACTION = 0.15
"""The dead band on each side of an edge in the image, as a fraction of the box height: about one leg swing."""
DEAD_BAND_M = 0.4
"""The dead band on the ground plane."""
MIN_VISIBLE_FRACTION = 0.9
"""A rule is observed while this much of its outline is in view, relative to the part in the camera's first view."""
LINE_TOLERANCE, ZONE_TOLERANCE = -0.005, 0.05
"""How far outside the image an outline counts as visible, as a fraction of the width. A line needs both of its sides in
view, while a zone that is drawn along the border remains in view after a small knock."""
POINTS_PER_EDGE = 20


class RuleFilter:
    """A class filter and a schedule, intersected with those of `parent`, the site's filter."""

    def __init__(self, rule: Filter, tz: tzinfo | None, parent: RuleFilter | None = None) -> None:
        self._classes, self._periods, self._tz, self._parent = (rule.classes, parse_schedule(rule.schedule), tz, parent)

    def is_active(self, stamp: Stamp) -> bool:
        if self._parent and not self._parent.is_active(stamp):
            return False
        if not self._periods:
            return True
        if stamp.utc_s is None:
            raise UsageError(
                f"the rules have a schedule, but {stamp.source or 'the input'} has no UTC timestamps; "
                "run with --set frame.start_time=2026-05-01T08:00+02:00, using its actual start time"
            )
        local_time = datetime.fromtimestamp(stamp.utc_s, self._tz)
        return any(period.contains(local_time) for period in self._periods)

    def accepts_class(self, state: TrackState) -> bool:
        if self._classes and get_filter_names(state.label.lower(), state.subclass).isdisjoint(self._classes):
            return False
        return not self._parent or self._parent.accepts_class(state)

    def accepts(self, state: TrackState, stamp: Stamp) -> bool:
        return self.accepts_class(state) and self.is_active(stamp)


class RulePlane:
    """Pixels of the camera's first view, or ground metres, as complex numbers with the imaginary axis pointing down."""

    def __init__(self, geometry: RuleGeometry, image_size: tuple[int, int]) -> None:
        self.metric, self._image_size = geometry.metric, image_size
        corners = np.array(geometry.points, float) * (1 if self.metric else image_size)
        self._outline = np.linspace(corners, np.roll(corners, -1, axis=0), POINTS_PER_EDGE).reshape(-1, 2)
        self._margin_px = -(ZONE_TOLERANCE if len(corners) > 2 else LINE_TOLERANCE) * image_size[0]
        self._max_y = image_size[1] - 0.5
        self._view: CameraView | None = None
        self._is_located = self._is_in_view = True

    def update_view(self, sample: TrackSample) -> None:
        """Follow the camera's view in `sample`. Call it before the tracks of that sample are evaluated."""
        if sample.view != self._view:
            self._view, self._is_in_view = sample.view, self.is_visible(sample.view)
        self._is_located = sample.ego.motion != "lost" and (sample.view is None or sample.view.is_known)

    def is_observed(self, sample: TrackSample) -> bool:
        """Return whether the rule's position in `sample` is known, and in view."""
        return self._is_located and self._is_in_view and (sample.metric or not self.metric)

    def to_plane(self, point: Point) -> complex:
        """Convert `point` from a rule's units to this plane."""
        x, y = point
        return complex(x, -y) if self.metric else complex(x * self._image_size[0], y * self._image_size[1])

    def get_ground_point(self, state: TrackState) -> complex | None:
        """Return the footprint centre of `state`, or the bottom centre of its box; None if unknown."""
        if not self._is_located:
            return None
        if self.metric:
            point = complex(state.x_m, -state.z_m)
        else:
            y2 = state.y2
            point = complex((state.x1 + state.x2) / 2, self._max_y if y2 > self._max_y and not self._view else y2)
        return None if cmath.isnan(point) else point

    def get_dead_band(self, state: TrackState) -> float:
        """Return the half-width of the dead band around an edge for `state`, in this plane's units."""
        return DEAD_BAND_M if self.metric else max(DEAD_BAND_FRACTION * (state.y2 - state.y1), 2.0)

    def is_visible(self, view: CameraView | None) -> bool:
        """Return whether the rule is in the image of `view`, which is None for the camera's first."""
        if view is None or not view.is_known:
            return view is None
        image_from_rule = np.reshape(view.image_from_ground, (3, 3)) if self.metric else view.image_from_reference
        reference_from_rule = np.reshape(view.reference_from_image, (3, 3)) @ image_from_rule
        visible_count, first_count = (
            is_inside(transform_points(matrix, self._outline), self._image_size, self._margin_px).sum()
            for matrix in (image_from_rule, reference_from_rule)
        )
        return bool(visible_count >= MIN_VISIBLE_FRACTION * (first_count or len(self._outline)))
