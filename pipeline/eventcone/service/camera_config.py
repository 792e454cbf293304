"""One live camera's configuration, from a site file or from the options of `eventcone run`."""

from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from eventcone.runs.configuration import apply_settings, load_config
from eventcone.runs.job import Job, find_producer, find_stages_by_type, set_option_by_type
from eventcone.runtime import Config, Graph, build_graph
from eventcone.runtime.config import get_entry
from eventcone.runtime.registry import load_stage_class
from eventcone.service.environment import expand_environment
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.messages import Detections, Frame, Tracks
from eventcone_stages.output.live_view import LiveView
from eventcone_stages.parsing import Node, SourceLocation
from eventcone_stages.parsing.url import is_device, is_url
from eventcone_stages.sources.live.options import StreamOptions


@dataclass(frozen=True)
class LiveCamera:
    """The configuration of a camera process. It contains the password, so it is only ever sent through a pipe."""

    name: str
    config: Config = field(repr=False)
    camera: CameraFile
    stream_options: StreamOptions
    serial: bool = False

    def create_graph(self, stream: str) -> Graph:
        """Create new stages for one interval between outages, which is logged under the name `stream`."""
        config = Config(self.config.root, self.config.errors)
        for name in find_stages_by_type(config, "event_log"):
            config.set_option(f"{name}.camera", self.name, SourceLocation(self.name))
            config.set_option(f"{name}.stream", stream, SourceLocation(self.name))
        return build_graph(config)

    def get_secrets(self) -> set[str]:
        return url.secrets() if (url := self.stream_options.url) else set()


def group_by_account(cameras: list[LiveCamera]) -> list[list[LiveCamera]]:
    """Group the `cameras` that send one login to one host, as the channels of a recorder do."""
    groups: dict[object, list[LiveCamera]] = {}
    for camera in cameras:
        url, secrets = camera.stream_options.url, frozenset(camera.get_secrets())
        groups.setdefault((url.host, url.logins, secrets) if url and secrets else camera.name, []).append(camera)
    return list(groups.values())


def is_live(job: Job) -> bool:
    """Return whether the input of `job` is a camera, or its configured source treats it as one."""
    if job.stream or not job.config or job.arrays is not None:
        return bool(job.stream)
    config = load_config(job.config)
    source = find_producer(config, "frame", Frame, "INPUT")
    try:
        return bool(
            source
            and issubclass(load_stage_class(config.get_stage_type(source), config.root.location.directory), StreamOptions)
        )
    except UsageError:
        return False


def adapt_to_live(config: Config) -> str:
    """Adapt `config` from files to a live camera, removing unbounded outputs. Return the source stage's name.

    Only built-in stages are replaced: a user's subclass would lose its behaviour.
    """
    for name in find_stages_by_type(config, "video"):
        config.set_option(f"{name}.use", "live_video", config.stages[name].location)
    for name in find_stages_by_type(config, "track_files"):
        upstream_names = config.get_upstream_stages(name) & set(find_stages_by_type(config, "looming"))
        tracks = min(upstream_names, default=None) or find_producer(config, "tracks", Tracks, "INPUT")
        config.replace_stage(name, {"use": "recent_tracks", "in": tracks}, config.stages[name].location)
    for name in (*find_stages_by_type(config, "preview_video"), *find_stages_by_type(config, "calibration_picture")):
        config.remove_stage(name)
    for name, gate in zip(find_stages_by_type(config, "live_video"), find_stages_by_type(config, "change_gate"), strict=False):
        if not get_entry(config.stages[name], "in"):
            config.set_option(f"{name}.in", {"changed": {"from": gate, "delay": 1}}, config.stages[name].location)
    return find_producer(config, "frame", Frame, "INPUT") or "frame"


def find_live_view(graph: Graph) -> str:
    """Return the name of the `live_view` stage of `graph`; empty if it has none."""
    return next((name for name, node in graph.nodes.items() if isinstance(node.stage, LiveView)), "")


def build_live_graph(config: Config) -> Graph:
    """Build `config`, first adding a `live_view` of its source and its last detections and tracks if it has none."""
    if find_live_view(graph := build_graph(config)):
        return graph
    ports: dict[tuple[type, ...], str] = {(Detections,): "detections", (Tracks,): "tracks"}
    edges = {ports[key]: name for name, node in graph.nodes.items() if (key := node.ports.output.classes) in ports}
    entry = {"use": "live_view", "in": edges | {"frame": next(iter(graph.nodes))}}
    config.replace_stage(next(n for i in count() if (n := f"view{i or ''}") not in graph.nodes), entry, config.root.location)
    return build_graph(config)


def set_input(config: Config, source: str, provided: Node | None) -> None:
    """Set the input of stage `source` to `provided`, or else its configured one, expanding variables and paths."""
    configured = get_entry(config.stages[source], "input") if source in config.stages else None
    if node := provided or configured:
        node = expand_environment(node, config.errors)
        has_driver = source in config.stages and get_entry(config.stages[source], "driver")
        if isinstance(node.value, str) and not (is_url(node.value) or is_device(node.value) or has_driver):
            path = Path(node.value).expanduser() if node.value.startswith("~/") else node.value
            node = Node(str(node.location.directory / path), node.location)
        config.set_option(f"{source}.input", node, node.location)


def build_camera(name: str, config: Config, camera: CameraFile, location: SourceLocation, serial: bool = False) -> LiveCamera:
    """Validate `config` and return the camera `name`. Raises `UsageError`; its errors also stay in `config`."""
    source = next(iter(build_live_graph(config).nodes.values())).stage
    if not isinstance(source, StreamOptions):
        config.errors.add(location, "a live camera's graph starts with a live_video stage")
    elif not source.input:
        config.errors.add(location, "there is no input: give a stream's URL, a device or a video (in a site, as `source`)")
    config.errors.raise_errors()
    assert isinstance(source, StreamOptions)
    stream_options = StreamOptions(**{option: getattr(source, option) for option in StreamOptions.model_fields})
    return LiveCamera(name, config, camera, stream_options, serial)


def make_job_camera(job: Job) -> LiveCamera:
    """Return the camera of `job`, from `eventcone run` or `track()`."""
    file_options = {"--export": job.exports, "--detections": job.detections, "--poses": job.poses, "--fps": job.fps}
    if flags := [flag for flag, value in file_options.items() if value]:
        raise UsageError(f"{flags[0]} is for recordings, and this input is live")
    if len(job.inputs) > 1:
        raise UsageError("a live run takes one INPUT; for several cameras, see `eventcone init site`")
    camera = job.load_camera_file()
    config = load_config(job.config or ("dashcam" if camera.mount == "vehicle" else "live"))
    source = adapt_to_live(config)
    apply_settings(config, job.settings)
    provided = job.stream or next(map(str, job.inputs), None)
    set_input(config, source, Node(provided, SourceLocation("INPUT")) if provided else None)
    if job.lag_s is not None:
        set_option_by_type(config, "event_cone_tracker", "lag_s", job.lag_s, "--lag")
    if job.time_zone:
        set_option_by_type(config, "site_events", "time_zone", job.time_zone, "--time-zone")
    if job.blur_people:
        config.set_option("blur_people", True, SourceLocation("--blur-people"))
    name_nodes = (get_entry(config.stages[name], "camera") for name in find_stages_by_type(config, "event_log"))
    return build_camera(
        next((str(node.value) for node in name_nodes if node), "camera"), config, camera, SourceLocation("INPUT"), job.serial
    )
