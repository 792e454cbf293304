"""The site file: cameras with shared defaults, and the site-wide options."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, PositiveFloat

from eventcone.runs.configuration import apply_settings, list_presets, resolve_config_path
from eventcone.runs.job import find_stages_by_type
from eventcone.runtime import Config
from eventcone.runtime.config import Settings, find_key, get_entry
from eventcone.service.alerts.options import Alert
from eventcone.service.camera_config import LiveCamera, adapt_to_live, build_camera, set_input
from eventcone.service.changes import CHANGES_FILE, ChangeHistory, Setup, find_rule_stages
from eventcone.service.environment import expand_environment
from eventcone.service.owned_files import get_camera_directory
from eventcone.service.retention import RetentionLimits
from eventcone.web.options import TOKEN_VARIABLE, WebOptions, read_environment_token
from eventcone_stages.contract import Stage
from eventcone_stages.errors import UsageError
from eventcone_stages.events.options import Name
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.media.start_time import parse_zone
from eventcone_stages.parsing import ErrorCollector, Node, SourceLocation, convert_node, normalize_name, read_document
from eventcone_stages.parsing.errors import format_unknown_name, quote_value

MAX_CAMERA_COUNT, MAX_ALERT_COUNT = 128, 100
"""Each camera is a process, and each alert a thread."""
_CAMERA_KEYS = ("source", "config", "camera")


def _validate_time_zone(name: str) -> str:
    parse_zone(name)
    return name


class SiteOptions(BaseModel):
    """The top-level options of a site file."""

    model_config = Stage.model_config

    out: Path | None = None
    """The output directory. By default, eventcone-site beside the file."""
    time_zone: Annotated[str, AfterValidator(_validate_time_zone)] | None = None
    """The time zone of every schedule, and of the times in alerts."""
    blur_people: bool = False
    hang_s: PositiveFloat = 15.0
    """A camera process that sends no message for this long is killed and restarted."""
    retention: RetentionLimits = RetentionLimits()
    web: WebOptions | None = Field(default_factory=WebOptions)
    """`web: null` turns the browser view off."""
    alerts: dict[Name, Alert] = Field(default_factory=dict, max_length=MAX_ALERT_COUNT)
    defaults: None = None
    cameras: None = None
    """These two are validated per camera, and declared here so that a misspelling is recognised."""


@dataclass(frozen=True)
class Site:
    """A validated site."""

    output_directory: Path
    cameras: list[LiveCamera]
    options: SiteOptions

    def read_change_histories(self) -> list[ChangeHistory]:
        """Return the applied changes of each camera that has run in `output_directory`."""
        directories = ((camera, get_camera_directory(self.output_directory, camera.name)) for camera in self.cameras)
        return [ChangeHistory(camera, path) for camera, path in directories if (path / CHANGES_FILE).exists()]


def read_site(path: Path, settings: Mapping[str, Any] | None = None, out: Path | None = None) -> Site:
    """Read the site file at `path`. `settings` apply to every camera, and `out` overrides the output directory.

    One `UsageError` lists every configuration error with its line.
    """
    errors = ErrorCollector()
    root = read_document(path, errors)
    listing = get_entry(root, "cameras")
    if listing is None or not isinstance(listing.value, dict) or not 0 < len(listing.value) <= MAX_CAMERA_COUNT:
        form = f'"cameras:" with an indented entry for each of 1 to {MAX_CAMERA_COUNT} cameras'
        raise UsageError(f"{(listing or root).location}: expected {form}; `eventcone init site` writes an example")
    options = convert_node(_get_site_options(root, errors), SiteOptions, errors)
    cameras, names = [], dict[str, str]()
    for name, entry in listing.value.items():
        if names.setdefault(name.casefold(), name) != name or not 0 < len(name.encode()) <= 80:
            errors.add(entry.location, f"{quote_value(name)}: a camera needs a unique name of at most 80 bytes")
        cameras.append(_read_camera(name, entry, root, settings or {}, errors))
    site = Site(out or (options and options.out) or path.parent / "eventcone-site", list(filter(None, cameras)), options)
    if options:
        _check_alerts(site, root, list(listing.value), errors)
    errors.raise_errors()
    return site


def _get_site_options(root: Node, errors: ErrorCollector) -> Node:
    entries = {key: node for key, node in root.value.items() if normalize_name(key) not in ("cameras", "defaults")}
    for key in filter(None, (find_key(entries, name) for name in ("out", "web", "alerts"))):
        entries[key] = expand_environment(entries[key], errors)
    web_key = find_key(entries, "web") or "web"
    entries[web_key] = _add_environment_token(entries.get(web_key, Node({}, root.location)))
    return Node(entries, root.location)


def _add_environment_token(web: Node) -> Node:
    """Return the `web` block with the token from `TOKEN_VARIABLE`, unless it has its own or turns the view off."""
    if not isinstance(web.value, dict) or not (token := read_environment_token()):
        return web
    if (configured := get_entry(web, "token")) and configured.value is not None:
        return web
    return Node(
        web.value | {find_key(web.value, "token") or "token": Node(token, SourceLocation(TOKEN_VARIABLE))}, web.location
    )


def _read_camera(name: str, entry: Node, root: Node, settings: Mapping[str, Any], errors: ErrorCollector) -> LiveCamera | None:
    """Validate with a separate error collector, so that the errors of earlier cameras mask none of this one's."""
    camera_errors = ErrorCollector()
    layers = [node for node in (get_entry(root, "defaults"), entry) if node and node.value is not None]
    layers = [Node({"source": node}, node.location) if isinstance(node.value, str) else node for node in layers]
    for layer in layers:
        if not isinstance(layer.value, dict):
            camera_errors.add(layer.location, 'expected "name: value" entries, such as "source: rtsp://..."')
    camera = None
    with suppress(UsageError):
        camera_errors.raise_errors()
        nodes = {key: next(filter(None, (get_entry(n, key) for n in reversed(layers))), None) for key in _CAMERA_KEYS}
        config = _read_preset(nodes["config"], camera_errors)
        source = adapt_to_live(config)
        _inherit_site_options(config, source, root)
        for layer in layers:
            _apply_layer(config, layer)
        apply_settings(config, settings)
        set_input(config, source, nodes["source"])
        camera = build_camera(name, config, _read_camera_file(nodes["camera"], camera_errors), entry.location)
    errors.extend(camera_errors)
    return camera


def _read_preset(node: Node | None, errors: ErrorCollector) -> Config:
    name = str(node.value) if node else "live"
    try:
        path = resolve_config_path(
            name if node is None or normalize_name(name) in list_presets() else node.location.directory / name
        )
        return Config(read_document(path, errors), errors)
    except UsageError as error:
        assert node is not None
        errors.add(node.location, f"config: {error}")
        raise


def _read_camera_file(node: Node | None, errors: ErrorCollector) -> CameraFile:
    if node and isinstance(node.value, str):
        try:
            node = read_document(convert_node(node, Path, errors), errors)
        except UsageError as error:
            errors.add(node.location, f"camera: {error}")
            node = None
    return (node and convert_node(node, CameraFile, errors)) or CameraFile()


def _inherit_site_options(config: Config, source: str, root: Node) -> None:
    """Apply the site-wide options that the camera's `config` does not set itself."""
    if source in config.stages and not get_entry(config.stages[source], "loop"):
        config.set_option(f"{source}.loop", True, root.location)
    if (blur := get_entry(root, "blur_people")) and convert_node(blur, bool, ErrorCollector()):
        config.set_option("blur_people", True, blur.location)
    for name in find_stages_by_type(config, "site_events"):
        if (zone := get_entry(root, "time_zone")) and not get_entry(config.stages[name], "time_zone"):
            config.set_option(f"{name}.time_zone", zone, zone.location)


def _apply_layer(config: Config, layer: Node) -> None:
    """Apply each key of `layer` that is not a camera key: a stage's options, or a setting of the graph."""
    valid_names = [*_CAMERA_KEYS, *config.stages, *(key for key in Settings.model_fields if key != "stages")]
    for key, node in layer.value.items():
        if normalize_name(key) not in valid_names:
            config.errors.add(node.location, format_unknown_name("option or stage", key, valid_names))
        elif normalize_name(key) in _CAMERA_KEYS or node.value is None:
            continue
        elif normalize_name(key) not in config.stages:
            config.set_option(key, node, node.location)
        elif not isinstance(node.value, dict):
            config.errors.add(node.location, f'{key}: expected this stage\'s options, as "name: value" entries')
        else:
            for option, value in node.value.items():
                config.set_option(f"{key}.{option}", value, value.location)


def _check_alerts(site: Site, root: Node, names: list[str], errors: ErrorCollector) -> None:
    """Report filters that no event can match, which would otherwise suppress alerts silently."""
    options, valid_names = site.options, {"cameras": names}
    if options.alerts and len(site.cameras) == len(names):
        graphs = [camera.create_graph("") for camera in site.cameras]
        rules = [stage for graph in graphs for stage in find_rule_stages(graph).values()]
        setups: list[SiteEvents | Setup] = [*rules, *(history.setup for history in site.read_change_histories())]
        valid_names["zones"] = sorted({name for setup in setups for name in (*setup.lines, *setup.zones)})
        valid_names["classes"] = sorted(
            set().union(*(g.classes.filter_names for g in graphs), *(rule.own_classes for rule in rules))
        )
    for name, alert in options.alerts.items():
        node = (get_entry(root, "alerts") or root).value[name]
        for key, noun in (("cameras", "camera"), ("zones", "line or zone"), ("classes", "class")):
            for value in getattr(alert, key) if key in valid_names else ():
                if normalize_name(value) not in map(normalize_name, valid_names[key]):
                    errors.add(
                        (get_entry(node, key) or node).location, f"{name}: {format_unknown_name(noun, value, valid_names[key])}"
                    )
        if alert.schedule and not options.time_zone:
            errors.add(node.location, f"{name}: a schedule needs the site's time_zone, such as Europe/Berlin")
