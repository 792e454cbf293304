"""The `lift_3d` stage."""

from pydantic import Field

from eventcone_stages.contract import Run, Stage
from eventcone_stages.core.object_classes import ClassRegistry, ObjectClass
from eventcone_stages.messages import Detections, Frame, GroundPlane, Objects, Pose
from eventcone_stages.parsing.errors import format_unknown_name


class Lift3d(Stage):
    """Estimates the ground position of each detection, from its class's size and its ground contact point."""

    classes: dict[str, ObjectClass] = Field(default_factory=dict)
    """Custom classes for the whole graph, or changes to built-in ones. A class without a size is
    tracked in the image, and has no metric values.
    """
    colours: bool = True
    """Compute each object's colour histogram, which helps to distinguish identities."""

    def declare_classes(self) -> dict[str, ObjectClass]:
        return self.classes

    def validate_classes(self, classes: ClassRegistry) -> None:
        for name, spec in self.classes.items():
            if spec.confused_with and spec.confused_with not in classes:
                raise ValueError(f"classes.{name}.confused_with: {format_unknown_name('class', spec.confused_with, classes)}")

    def open(self, run: Run) -> None:
        from eventcone_stages.lifting.lift import lift_detections

        self._lift = lift_detections
        self._classes = run.classes.add_classes(self.classes)

    def process(self, frame: Frame, detections: Detections | None, pose: Pose, ground: GroundPlane) -> Objects:
        return self._lift(frame, detections, pose, ground, self._classes, self.colours)
