"""The options of a run, and the graph that they select."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eventcone.runs.configuration import apply_settings, load_config
from eventcone.runtime import Config, Graph, build_graph
from eventcone.runtime.ports import get_ports
from eventcone.runtime.registry import list_registered_types, load_stage_class
from eventcone_stages.core.units import UnitSystem, get_units
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import CameraFile, read_camera_file
from eventcone_stages.messages import Detections, Frame, Pose
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node, normalize_name


@dataclass(frozen=True)
class Job:
    """The options of `eventcone run`, which are also the keywords of `track()` and `run()`."""

    inputs: tuple[Path, ...] = ()
    """A video, a directory of numbered images, or the clips of one trip in order."""
    stream: str | None = field(default=None, repr=False)
    """Instead of `inputs`: a live camera's address or device."""
    arrays: Any = None
    """Instead of `inputs`: an iterator over the caller's images."""
    config: str | Path | None = None
    camera: str | Path | CameraFile | Mapping[str, Any] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    exports: str | Sequence[str] = ()
    preview: bool = True
    lag_s: float | None = None
    detections: str | Path | None = None
    poses: str | Path | None = None
    fps: float | None = None
    time_zone: str | None = None
    blur_people: bool = False
    survey: bool = True
    """Run a first pass over the video to estimate the parameters that the camera file omits."""
    serial: bool = False
    trip: str = ""
    """On a card: the trip's name, which is its stream name in the log."""
    facing: str = ""
    """The camera that the file names specify: "front", "rear", or a recorder's channel."""
    units: UnitSystem = "metric"
    """For the terminal, the preview and the report. No stored value depends on it."""

    def __post_init__(self) -> None:
        get_units(self.units)

    def load_camera_file(self) -> CameraFile:
        """Return the `camera` option as a validated `CameraFile`."""
        if isinstance(self.camera, str | Path):
            return read_camera_file(Path(self.camera))
        errors = ErrorCollector()
        camera = convert_node(Node.from_value(self.camera, SourceLocation("camera")), CameraFile, errors)
        errors.raise_errors()
        return camera

    def build_graph(self, config_name: str | Path) -> Graph:
        """Build the graph of the preset or file `config_name`, with these options applied."""
        config = load_config(config_name)
        self._replace_stages(config)
        for name in find_stages_by_type(config, "event_log") if self.facing else ():
            config.set_option(f"{name}.camera", self.facing, SourceLocation("INPUT"))
        for name in find_stages_by_type(config, "driving_incidents") if self.facing in ("front", "rear") else ():
            config.set_option(f"{name}.facing", self.facing, SourceLocation("INPUT"))
        apply_settings(config, self.settings)
        self._set_options(config)
        return build_graph(config)

    def validate_options(self) -> None:
        """Raise `UsageError` for invalid options. If `config` is unset, they must be valid for one of two presets."""
        self.load_camera_file()
        try:
            self.build_graph(self.config or "dashcam")
        except UsageError:
            self.build_graph(self.config or "surveillance")

    @property
    def is_detections_only(self) -> bool:
        """Whether the run has recorded detections and no video."""
        return bool(self.detections) and not self.inputs and self.arrays is None

    def _replace_stages(self, config: Config) -> None:
        if self.arrays is not None and (source := find_producer(config, "frame", Frame, "pictures")):
            config.replace_stage(
                source, {"use": "eventcone.runs.array_source:ArraySource", "pictures": self.arrays}, SourceLocation("pictures")
            )
        if self.is_detections_only and (source := find_producer(config, "frame", Frame, "--detections")):
            if self.fps is None:
                raise UsageError("--detections without an INPUT needs --fps, the frame rate of the recording")
            files = {"detections": Path(self.detections or ""), "poses": self.poses and Path(self.poses)}
            config.replace_stage(source, {"use": "blank_frames", **files}, SourceLocation("--detections"))
        for name, message_class, flag, path in [
            ("detections", Detections, "detections", self.detections),
            ("pose", Pose, "poses", self.poses),
        ]:
            if path and (stage := find_producer(config, name, message_class, f"--{flag}")):
                entry = {"use": f"recorded_{flag}", "in": find_producer(config, "frame", Frame, f"--{flag}")}
                config.replace_stage(stage, entry | {"path": Path(path)}, SourceLocation(f"--{flag}"))
        if self.is_detections_only or not self.preview:
            for name in find_stages_by_type(config, "preview_video"):
                config.remove_stage(name)

    def _set_options(self, config: Config) -> None:
        inputs = self.inputs[0] if len(self.inputs) == 1 else list(self.inputs) or None
        for flag, option, value in [
            ("INPUT", "input", inputs),
            ("--fps", "fps", self.fps),
            ("--time-zone", "time_zone", self.time_zone),
        ]:
            if value is not None and (source := find_producer(config, "frame", Frame, flag)):
                config.set_option(f"{source}.{option}", value, SourceLocation(flag))
        if self.lag_s is not None:
            set_option_by_type(config, "event_cone_tracker", "lag_s", self.lag_s, "--lag")
        if self.exports:
            set_option_by_type(config, "track_files", "exports", self.exports, "--export")
        for name in find_stages_by_type(config, "event_log") if self.trip else ():
            config.set_option(f"{name}.stream", self.trip, SourceLocation("INPUT"))
        if self.blur_people:
            config.set_option("blur_people", True, SourceLocation("--blur-people"))


def find_stages_by_type(config: Config, stage_type: str) -> list[str]:
    """Return the names of the stages in `config` whose registered type is `stage_type`."""
    return [name for name in config.stages if normalize_name(config.get_stage_type(name)) == stage_type]


def set_option_by_type(config: Config, stage_type: str, option: str, value: Any, flag: str) -> None:
    """Set `option` to `value` on every stage of `stage_type` or a subclass. `flag` is its source in error messages."""
    names = find_stages_by_type(config, stage_type)
    for name in config.stages.keys() - names:
        with suppress(UsageError):  # Building the graph reports it, with its line.
            stage_cls = load_stage_class(config.get_stage_type(name), config.root.location.directory)
            names += [name] if stage_type in list_registered_types(stage_cls) else []
    if not names:
        config.errors.add(SourceLocation(flag), f"{config.root.location.name} has no {stage_type} stage")
    for name in names:
        config.set_option(f"{name}.{option}", value, SourceLocation(flag))


def find_producer(config: Config, default_name: str, message_class: type, flag: str) -> str | None:
    """Return the stage that `flag` applies to: `default_name`, or else the first that outputs `message_class`."""
    if default_name in config.stages:
        return default_name
    for name in config.stages:
        try:
            ports = get_ports(load_stage_class(config.get_stage_type(name), config.root.location.directory))
        except UsageError:
            return None  # Building the graph reports it, with its line.
        if ports.output.classes == (message_class,):
            return name
    if config.stages:
        config.errors.add(
            SourceLocation(flag), f"{config.root.location.name} has no stage that outputs {message_class.__name__}"
        )
    return None
