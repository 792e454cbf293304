"""The interface that stages implement.

Each admitted frame is a tick. On each tick a stage receives one value for each input port and returns one value. `None`
means "not evaluated"; an empty batch means "evaluated, with no results". Stage code never handles a queue or a thread.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry, ObjectClass
from eventcone_stages.core.units import METRIC, Units

if TYPE_CHECKING:
    from eventcone_stages.geometry.camera_file import CameraFile


class LiveConnection(Protocol):
    """A live camera's connection, whose lifetime spans several runs."""

    def wait_for_size(self, timeout_s: float) -> tuple[int, int] | None:
        """Return the (width, height) of the frames, or None if no frame arrives within `timeout_s`."""

    def iter_frames(self, size: tuple[int, int], should_skip_frame: Callable[[Any], bool] = ...) -> Iterator[Any]:
        """Yield the newest frame that is not skipped on each request, until an outage or a frame of another `size`."""


@dataclass(frozen=True)
class Run:
    """The context shared by all stages of one run."""

    out: Path | None = None
    """The output directory, which exists; None if the caller requests no files."""
    camera: CameraFile | None = None
    """The camera parameters available before the first frame."""
    damage: list[str] = field(default_factory=list)
    """A warning for each corrupt or skipped input. Stages append; any entry gives exit status 3."""
    blur_people: bool = False
    """People must be unrecognisable in every image and clip that a stage saves."""
    first_track_id: int = 1
    """A live camera has one run for each interval between outages; its track ids continue from the previous run."""
    live_stream: LiveConnection | None = None
    """A live camera's connection, whose lifetime spans its runs."""
    camera_directory: Path | None = None
    """The directory for a live camera's own files, since the cameras of a site share `out`."""
    unavailable_inputs: list[Path] = field(default_factory=list)
    """Files that vanished or gave I/O errors. Sources append; any entry makes the status `stopped`, and not `done`."""
    shared_output: bool = False
    """Other hosts may open `out` over a network file system during the run, as on a cluster."""
    classes: ClassRegistry = field(default_factory=lambda: CLASSES)
    """The built-in object classes, and those that the graph's stages declare."""
    units: Units = METRIC
    """For text that a stage draws or prints. Messages and stored values are always SI."""
    retained_state: dict[str, Any] = field(default_factory=dict)
    """What stages keep from one of a live camera's runs to the next, each under a key of its own."""


class Stage(BaseModel):
    """One step of the pipeline.

    Fields are the YAML options and their docstrings are the help. The parameters of `process()` are the typed input
    ports and its return type is the output. A port with a default may be unconnected. When a port whose type does not
    accept `None` gets `None`, the stage is skipped on that tick and outputs `None`. Constructing a stage only
    validates; state is created in `open()` and stored in attributes whose names start with an underscore.

    >>> class Count(Stage):
    ...     step: int = 1
    ...     def process(self, boxes: list) -> int:
    ...         return self.step * len(boxes)
    >>> Count(step=2).process([1, 2])
    4
    """

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    writes_files: ClassVar[bool] = False
    """A stage that only writes into `Run.out` is omitted from runs that have no output directory."""

    def get_exclusive_output(self) -> str | None:
        """Return the name of an output, such as a file, that only one stage of a valid graph may write."""
        return None

    def declare_classes(self) -> Mapping[str, ObjectClass]:
        """Return the object classes that this stage's options add to `Run.classes`, or redefine there."""
        return {}

    def validate_classes(self, classes: ClassRegistry) -> None:
        """Raise `ValueError` if an option names a class that is not among the graph's `classes`."""

    def open(self, run: Run) -> None:
        """Load models and open files for `run`, before the first tick."""

    def finish(self) -> Any:
        """Return the final output of a stage that buffers results.

        The stream ends with one closing tick, on which the source's output is `None`. On it, `process()` runs only if
        an undelayed port has a value and the stage is not skipped; then `finish()` runs. The output of the closing tick
        is what `finish()` returns or, if that is `None`, what `process()` did.
        """

    def close(self) -> None:
        """Release the resources that `open()` acquired. Called after success, errors and Ctrl-C."""

    def summary(self) -> dict[str, Any]:
        """Return entries for `summary.json`. Called after the last tick."""
        return {}


class Source(Stage):
    """The stage that drives the graph: each value that `read()` yields is a tick.

    A source may define `receive_feedback()`, whose parameters are input ports for delayed edges. It is called before
    each value is read.
    """

    def read(self) -> Iterator[Any]:
        """Yield the values. The item type of the return annotation is the output type."""
        raise NotImplementedError

    def length(self) -> int | None:
        """Return the expected number of values, or None if unknown. Called after `open()`, for progress bars."""
        return None
