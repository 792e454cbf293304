"""The class registry: everything that the stages know about each class of object. No other module tests a class's name."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from eventcone_stages.core.class_filters import get_filter_names
from eventcone_stages.core.subclasses import SubclassTable

MAX_SPEEDS_MPS = {"walking": 13.0, "riding": 60.0, "driving": 75.0}
"""By motion model: a sprinter, a motorbike and a fast car. A higher speed indicates a wrong box."""
DEFAULT_SIZE_M = (0.8, 0.8, 1.5)
"""For tracking a class with no configured size. No metric value that depends on it is reported."""


class SizePrior(NamedTuple):
    """The typical size and shape of a class or a subclass."""

    length_m: float
    width_m: float
    height_m: float
    spread: float
    """As in `ObjectClass`."""
    roof: float = 0.5
    """The length of a vehicle's roof, as a fraction of its length."""


SUBCLASS_PRIORS = {
    "car": SizePrior(4.4, 1.78, 1.47, 0.08),  # Fiesta, Golf, Corolla, Camry: 1.44 to 1.48 m high
    "suv": SizePrior(4.6, 1.87, 1.70, 0.09, 0.55),  # Qashqai, RAV4, CR-V, Explorer: 1.62 to 1.78 m
    "van": SizePrior(5.1, 1.95, 1.95, 0.14, 0.7),  # Sienna, Berlingo, Transporter, Sprinter: 1.77 to 2.4 m
    "pickup": SizePrior(5.55, 1.95, 1.88, 0.07, 0.35),  # Tacoma, Hilux, Silverado, F-150: 1.80 to 1.96 m
    "bus": SizePrior(11.5, 2.53, 3.2, 0.12, 0.95),  # Citaro, Xcelsior, school buses, coaches: 3.0 to 3.7 m
    "truck": SizePrior(8.5, 2.4, 3.2, 0.2, 0.85),  # from 3.5 t box bodies to semi-trailers: 2.5 to 4.1 m
    "motorcycle": SizePrior(1.5, 0.75, 1.62, 0.1),  # with a seated rider, averaged over viewpoints as for `rider`
}
"""From the makers' dimensions of common European and American models. Cars and SUVs are often confused, which
widens their spreads. Other subclasses have the size of their class."""


class ObjectClass(BaseModel):
    """One row of the registry."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    size_m: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """Typical length, width and height."""
    spread: float = Field(default=0.15, gt=0, le=1)
    """One standard deviation of the size between individuals, as a fraction of it."""
    motion: Literal["walking", "riding", "driving"] = "walking"
    """Walking goes in any direction, and riding does so faster; driving goes along the object's length, or is parked."""
    group: Literal["person", "vehicle"] | None = None
    """Only a `vehicle` is left unblurred. Classes with a group also help to calibrate a fixed camera."""
    max_speed_mps: PositiveFloat | None = None
    """Rules ignore a higher speed. By default, the limit of the motion model."""
    aliases: tuple[str, ...] = ()
    """Other names for this class in detection files and exported networks."""
    subclasses: tuple[str, ...] = ()
    """Finer classes, which are reported as this class with that `subclass`."""
    confused_with: str | None = None
    """A class that the detector may report instead of this one, without ending the track."""
    kitti_name: str | None = None
    """The type in tracks.kitti.txt. By default, the capitalised name."""
    colour_index: int | None = Field(default=None, ge=0, le=6)
    """The colour of its trajectories in the report. By default, grey."""


class ClassRegistry(dict[str, ObjectClass]):
    """Object classes by label. It is not modified after construction, and any label may be looked up."""

    def add_classes(self, declared: Mapping[str, ObjectClass]) -> ClassRegistry:
        """Return a registry that also has the `declared` classes. A redefined class keeps the fields that are not set."""
        registry = ClassRegistry(self)
        for name, spec in declared.items():
            set_fields = {field: getattr(spec, field) for field in spec.model_fields_set}
            registry[name] = registry[name.lower()] = self.get(name.lower(), spec).model_copy(update=set_fields)
        return registry

    @cached_property
    def rider_label(self) -> str | None:
        """The class whose probability `Detections.riding` gives, as opposed to the class that it is confused with."""
        return next((name for name, spec in self.items() if spec.motion == "riding" and spec.confused_with), None)

    def resolve_label(self, name: str) -> str:
        """Return the label of the class that has `name` as an alias or a subclass, or else `name` itself.

        >>> CLASSES.resolve_label("bus"), CLASSES.resolve_label("cyclist"), CLASSES.resolve_label("dog")
        ('truck', 'rider', 'dog')
        """
        labels = (label for label, spec in self.items() if name in (*spec.aliases, *spec.subclasses))
        return name if name in self else next(labels, name)

    @cached_property
    def subclass_labels(self) -> dict[str, str]:
        """The class of each subclass, by its name. A subclass that is declared as a class belongs to that one."""
        return {name.lower(): self.resolve_label(name) for spec in self.values() for name in spec.subclasses}

    @cached_property
    def subclass_table(self) -> SubclassTable:
        """The subclasses as arrays, in the order of `subclass_labels`."""
        labels = list(self.subclass_labels.values())
        driving = np.array([self[label].motion == "driving" for label in labels], bool)
        priors = np.array([self.get_prior(label, name) for name, label in self.subclass_labels.items()], float)
        return SubclassTable(tuple(self.subclass_labels), np.array(labels, str), driving, priors.reshape(-1, 5))

    @cached_property
    def filter_names(self) -> list[str]:
        """Every name that a filter accepts: the classes, the subclasses, and each CLASS/SUBCLASS."""
        names = (name for subclass, label in self.subclass_labels.items() for name in sorted(get_filter_names(label, subclass)))
        return list(dict.fromkeys([*self, *sorted(names, key=lambda name: "/" in name)]))

    def resolve_subclass(self, name: str, detector_names: Collection[str]) -> str:
        """Return the subclass that `name` denotes for a detector whose classes are `detector_names`, or "" for none.

        A name of both a class and a subclass denotes the subclass only if the detector has all of that class's.

        >>> [CLASSES.resolve_subclass(name, ["car", "suv", "van", "truck", "bus"]) for name in ("car", "truck", "bus")]
        ['car', '', 'bus']
        """
        is_whole_class = name in self and not set(self[name].subclasses) <= set(detector_names)
        return name if name in self.subclass_labels and not is_whole_class else ""

    def get_implied_subclass(self, label: str) -> str:
        """Return the subclass that every object of `label` has, or "" if that depends on the object."""
        return "person" if label in self and self[label].subclasses == ("person",) else ""

    def is_two_wheeler(self, name: str) -> bool:
        """Whether `name` is a subclass of riders. Most detectors box such a vehicle apart from the person on it."""
        return name not in self and name in self.subclass_labels and self.subclass_labels[name] == self.rider_label

    def get_prior(self, label: str, subclass: str = "") -> SizePrior:
        """Return the size prior of `subclass` of `label`; its spread is NaN if the class has no size.

        A size that the user declares for a class applies to all its subclasses.
        """
        if (spec := self.get(label)) is None:
            return SizePrior(*DEFAULT_SIZE_M, math.nan)
        is_built_in = label in CLASSES and (spec.size_m, spec.spread) == (CLASSES[label].size_m, CLASSES[label].spread)
        return (is_built_in and SUBCLASS_PRIORS.get(subclass)) or SizePrior(*spec.size_m, spec.spread)

    def get_base_label(self, label: str) -> str:
        """Return the label that `label` shares with the classes that it may be confused with."""
        return (label in self and self[label].confused_with) or label

    def get_group(self, label: str) -> str | None:
        """Return the group of `label`, or None if it has none or is unknown."""
        return self[label].group if label in self else None

    def get_max_speed_mps(self, label: str) -> float:
        """Return the highest plausible speed of `label`."""
        spec = self.get(label)
        return spec.max_speed_mps or MAX_SPEEDS_MPS[spec.motion] if spec else max(MAX_SPEEDS_MPS.values())

    def get_kitti_name(self, label: str) -> str:
        """Return the type of `label` in KITTI's format, which has no spaces."""
        return "_".join(((label in self and self[label].kitti_name) or label.capitalize()).split())

    def is_vehicle(self, label: str, length_m: float) -> bool:
        """Whether the rules treat an object of `label` and `length_m` as a vehicle: any but a pedestrian is from 2 m."""
        spec = self.get(label)
        if spec and (spec.group == "vehicle" or spec.motion == "driving"):
            return True
        return length_m >= 2 and not (spec and spec.group == "person" and spec.motion == "walking")


CLASSES = ClassRegistry(
    car=ObjectClass(
        size_m=(4.1, 1.7, 1.52),
        spread=0.09,
        motion="driving",
        group="vehicle",
        subclasses=("car", "suv", "van"),
        colour_index=0,
    ),
    truck=ObjectClass(
        size_m=(7.5, 2.35, 2.8),
        spread=0.25,
        motion="driving",
        group="vehicle",
        max_speed_mps=45,
        aliases=("lorry",),
        subclasses=("pickup", "bus", "truck"),
        colour_index=2,
    ),
    pedestrian=ObjectClass(
        size_m=(0.6, 0.6, 1.72), spread=0.07, group="person", aliases=("people",), subclasses=("person",), colour_index=1
    ),
    rider=ObjectClass(
        size_m=(1.2, 0.6, 1.7),
        spread=0.11,
        motion="riding",
        group="person",
        aliases=("cyclist",),
        subclasses=("motorcycle", "bicycle"),
        confused_with="pedestrian",
        kitti_name="Cyclist",
        colour_index=3,
    ),
)
"""The built-in classes. Cars range from hatchbacks to SUVs, trucks from pick-ups to buses; pedestrians are adults in shoes.
A rider's box includes the bicycle or motorbike, and is annotated alike from all viewpoints."""
PERSON_LABEL = CLASSES.resolve_label("person")
"""For formats and drawings that concern only people."""
