"""The options of the event rules."""

from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, PositiveFloat, StringConstraints, model_validator

from eventcone_stages.contract import Stage
from eventcone_stages.core.object_classes import ClassRegistry
from eventcone_stages.events.schedule import parse_schedule
from eventcone_stages.events.shapes import Polygon, is_overlapping, is_self_intersecting
from eventcone_stages.events.superseded import SECTIONS, apply_difference
from eventcone_stages.media.start_time import parse_zone
from eventcone_stages.parsing.errors import format_unknown_name

MAX_GEOMETRY_COUNT = 100
"""The maximum number of lines, of zones, and of vertices per zone."""
MAX_LISTED_OVERLAPS = 5


def _validate_schedule(texts: tuple[str, ...]) -> tuple[str, ...]:
    parse_schedule(texts)
    return texts


def _validate_time_zone(name: str) -> str:
    parse_zone(name)
    return name


Point = tuple[float, float]
Name = Annotated[str, StringConstraints(min_length=1, max_length=200)]
ClassName = Annotated[str, StringConstraints(to_lower=True)]


class Filter(BaseModel):
    """The classes and times to which a rule applies."""

    model_config = Stage.model_config

    classes: tuple[ClassName, ...] = ()
    """Only these classes and subclasses, such as truck, bus or car/car; by default, all."""
    schedule: Annotated[tuple[str, ...], AfterValidator(_validate_schedule)] = ()
    """Only in these periods, such as "mon-fri 22:00-06:00", in `time_zone`; by default, always."""


class RuleGeometry(Filter):
    """A geometry in image or ground coordinates."""

    points: tuple[Point, ...] = Field(max_length=MAX_GEOMETRY_COUNT)
    """[x, y] as fractions of the image from its top left or, in metres, world [x, z]."""
    units: Literal["fractions", "metres", "meters"] = "fractions"
    """The units of `points`."""

    @property
    def metric(self) -> bool:
        return self.units != "fractions"

    @property
    def corners(self) -> list[complex]:
        """`points` as complex numbers."""
        return [complex(*point) for point in self.points]

    @model_validator(mode="after")
    def _check_units(self) -> Self:
        if not self.metric and not all(0 <= value <= 1 for point in self.points for value in point):
            raise ValueError("points must be fractions of the image, from 0 to 1, unless you add `units: metres`")
        if any(abs(value) > 1e8 for point in self.points for value in point):
            raise ValueError("points has a coordinate with a magnitude over 1e8 m")
        return self


class Line(RuleGeometry):
    """A line segment whose crossings are reported."""

    directions: tuple[Name, Name] | None = None
    """Names for crossing to its left and to its right, facing from the first point to the second. By default they are
    "up", "down", "left" or "right", in the image or on the map.
    """
    one_way: str | None = None
    """The allowed direction; the other is `wrong_way`."""

    @property
    def direction_names(self) -> tuple[str, str]:
        """The direction names for crossing to the left and to the right."""
        (x1, y1), (x2, y2) = self.points
        delta_x, delta_y = x2 - x1, y1 - y2 if self.metric else y2 - y1
        if abs(delta_x) >= abs(delta_y):
            return self.directions or (("up", "down") if delta_x > 0 else ("down", "up"))
        return self.directions or (("right", "left") if delta_y > 0 else ("left", "right"))

    @model_validator(mode="after")
    def _check_line(self) -> Self:
        if len(self.points) != 2 or self.points[0] == self.points[1]:
            raise ValueError("a line needs exactly two different points")
        if self.direction_names[0] == self.direction_names[1]:
            raise ValueError("the two directions need different names")
        if self.one_way is not None and self.one_way.lower() not in map(str.lower, self.direction_names):
            raise ValueError(f"one_way: {format_unknown_name('direction', self.one_way, self.direction_names)}")
        return self


class Zone(RuleGeometry):
    """A polygon whose entries and exits are reported."""

    loiter_s: PositiveFloat | None = None
    """A dwell time this long is `loitered`."""
    speed_limit_kmh: PositiveFloat | None = None
    """A higher speed inside is `speeding`."""
    flow: tuple[Point, Point] | None = None
    """The allowed direction, from one point to another; moving against it inside is `wrong_way`."""
    arm: bool = False
    """The zone is an arm of a junction. Each object has one movement, from its first arm to its last."""

    @model_validator(mode="after")
    def _check_zone(self) -> Self:
        corners = self.corners
        if len(corners) >= 3 and is_self_intersecting(corners):
            raise ValueError("the zone's edges cross; list its corners in boundary order")
        if len(corners) < 3 or Polygon(corners).thickness < 1e-6:
            raise ValueError("a zone needs at least three corners that are not collinear")
        if self.flow and self.flow[0] == self.flow[1]:
            raise ValueError("flow needs two different points")
        return self


class SiteRules(Filter):
    """The event rules for a fixed camera."""

    lines: dict[Name, Line] = Field(default_factory=dict, max_length=MAX_GEOMETRY_COUNT)
    """By name: `points`, `units`, `classes`, `schedule`, `directions`, `one_way`."""
    zones: dict[Name, Zone] = Field(default_factory=dict, max_length=MAX_GEOMETRY_COUNT)
    """By name: `points`, `units`, `classes`, `schedule`, `loiter_s`, `speed_limit_kmh`, `flow`, `arm`."""
    time_zone: Annotated[str, AfterValidator(_validate_time_zone)] | None = None
    """The time zone of the schedules, such as Europe/Berlin."""
    own_classes: tuple[ClassName, ...] = ()
    """Classes that the rules refer to and that `lift_3d` does not declare. Any other unknown class is an error."""
    speed_limit_kmh: PositiveFloat | None = None
    """A higher speed anywhere in view is `speeding`."""
    parked_after_s: PositiveFloat = 90.0
    """A vehicle stationary for this long is `parked`. The default is longer than a red light."""
    hidden_s: PositiveFloat = 60.0
    """How long a stationary vehicle may be occluded before its track ends."""
    near_miss_ttc_s: float = Field(default=1.5, ge=0, le=5)
    """A shorter time to collision is a `near_miss`, if avoiding it requires hard braking; 0 disables this."""
    near_miss_pet_s: float = Field(default=1.0, ge=0, le=5)
    """A shorter post-encroachment time between a vehicle and a crossing object is a `near_miss`; 0 disables this."""

    @model_validator(mode="after")
    def _check_site(self) -> Self:
        filters: list[Filter] = [self, *self.lines.values(), *self.zones.values()]
        errors = [f'"{name}" names both a line and a zone' for name in self.lines if name in self.zones]
        if self.time_zone is None and any(part.schedule for part in filters):
            errors.append("a schedule needs time_zone, such as Europe/Berlin")
        if errors := errors + self._list_arm_errors():
            raise ValueError("; ".join(errors))
        return self

    def _list_arm_errors(self) -> list[str]:
        arms = {name: zone for name, zone in self.zones.items() if zone.arm}
        if len({zone.metric for zone in arms.values()}) > 1:
            return ["arms must all have the same units: " + ", ".join(f'"{name}" has {z.units}' for name, z in arms.items())]
        pairs = [(a, b) for a, b in combinations(arms, 2) if is_overlapping(arms[a].corners, arms[b].corners)]
        return [f'the arms "{a}" and "{b}" overlap; move their points apart' for a, b in pairs[:MAX_LISTED_OVERLAPS]]

    def check_class_names(self, classes: ClassRegistry) -> None:
        """Raise `ValueError` if a rule names a class that is neither in `classes` nor in `own_classes`."""
        filters: list[Filter] = [self, *self.lines.values(), *self.zones.values()]
        valid_names = [*classes.filter_names, *self.own_classes]
        if names := dict.fromkeys(name for part in filters for name in part.classes if name not in valid_names):
            errors = "; ".join(format_unknown_name("class", name, valid_names) for name in names)
            raise ValueError(f"{errors} (declare a custom class in lift_3d, or list it in own_classes)")


class SupersededGeometry(BaseModel):
    """The earlier form of each line and zone that one change affected; None for one that it added."""

    model_config = Stage.model_config

    until_s: float
    """The `time_s` of the last frame before the change."""
    lines: dict[Name, Line | None] = Field(default_factory=dict)
    zones: dict[Name, Zone | None] = Field(default_factory=dict)

    def revert_change(self, rules: SiteRules) -> SiteRules:
        """Return the `rules` from after the change as they were before it."""
        return rules.model_copy(update={key: apply_difference(getattr(rules, key), getattr(self, key)) for key in SECTIONS})


class DrivingRules(BaseModel):
    """The thresholds for driving incidents."""

    model_config = Stage.model_config

    facing: Literal["front", "rear"] = "front"
    """Incidents are evaluated for the front camera only. A run on a card sets this."""
    headway_s: PositiveFloat = 1.0
    """A shorter headway for two seconds, above 30 km/h, is `short_headway`."""
    ttc_s: float = Field(default=2.0, gt=0, le=5)
    """A shorter time to collision with a vehicle is `low_ttc`, if avoiding it requires firm braking."""
    cut_in_headway_s: PositiveFloat = 1.2
    """A vehicle that enters the lane at a shorter headway is a `cut_in`."""
    pedestrian_s: float = Field(default=2.5, gt=0, le=5)
    """A pedestrian in the path with a shorter time to collision is `pedestrian_in_path`."""
    braking_mps2: PositiveFloat = 4.0
    """A higher deceleration for one second is `hard_braking`. Normal stops are under 3."""
    swerve_mps2: PositiveFloat = 3.0
    """A sudden change of direction with a higher lateral acceleration is a `swerve`. A lane change is under 2."""
    front_m: float = Field(default=1.7, ge=0, le=10)
    """The distance from the camera to the front bumper."""
    width_m: float = Field(default=1.8, gt=0, le=5)
    """The width of the vehicle that carries the camera."""
