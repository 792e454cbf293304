"""The changes that were applied to a running camera: a stack of overrides of its configuration, in a file of its own."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from eventcone.runtime import Config, Graph
from eventcone.service.camera_config import LiveCamera
from eventcone_stages.core.files import write_atomically
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.events.options import Line, Zone
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.events.superseded import SECTIONS, apply_difference, compute_difference
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.parsing import ErrorCollector, SourceLocation

CHANGES_FILE = "applied-changes.json"
MAX_CHANGE_COUNT = 100
"""Older changes stay in force, but are undone together with the oldest of these."""


class Setup(BaseModel, frozen=True, extra="forbid"):
    """A camera's lines, zones and camera file; or an override of them, in which None removes a line or zone."""

    lines: dict[str, Line | None] = {}
    zones: dict[str, Zone | None] = {}
    camera: CameraFile | None = None

    def compute_override(self, target: Setup) -> Setup:
        """Return the override that turns this setup into `target`."""
        sections = {key: compute_difference(getattr(self, key), getattr(target, key)) for key in SECTIONS}
        return Setup(**sections, camera=None if self.camera == target.camera else target.camera)

    def apply_override(self, override: Setup) -> Setup:
        sections = {key: apply_difference(getattr(self, key), getattr(override, key)) for key in SECTIONS}
        return Setup(**sections, camera=override.camera or self.camera)

    def remove_entries(self, other: Setup) -> Setup:
        """Return this override without the entries that the override `other` has."""
        sections = {key: {n: v for n, v in getattr(self, key).items() if n not in getattr(other, key)} for key in SECTIONS}
        return Setup(**sections, camera=None if other.camera else self.camera)

    def dump_geometry(self) -> dict[str, Any]:
        """Return `lines` and `zones` as in a configuration."""
        return {"lines": {}, "zones": {}} | self.model_dump(mode="json", include=set(SECTIONS), exclude_defaults=True)

    def describe_entries(self) -> str:
        """Return the names in this override, for a message; empty if it has none."""
        entries = [(key[:-1], *entry) for key in SECTIONS for entry in getattr(self, key).items()]
        names = [f'{noun} "{name}"{" (removed)" if value is None else ""}' for noun, name, value in entries]
        return ", ".join(names + ["the calibration"] * (self.camera is not None))


class _ChangeFile(BaseModel, extra="forbid"):
    version: Literal[1] = 1
    configured: Setup
    """As it was at the last start, which reveals the user's edits."""
    overrides: list[Setup] = []
    """Each is relative to the configuration. The last is in force."""


def find_rule_stages(graph: Graph) -> dict[str, SiteEvents]:
    return {name: node.stage for name, node in graph.nodes.items() if isinstance(node.stage, SiteEvents)}


def read_setup(camera: LiveCamera) -> Setup:
    """Return the setup of `camera`. Raises `UsageError` if its configuration is invalid."""
    stages = find_rule_stages(camera.create_graph("")).values()
    sections = {key: {name: value for stage in stages for name, value in getattr(stage, key).items()} for key in SECTIONS}
    return Setup(**sections, camera=camera.camera)


def set_geometry(camera: LiveCamera, geometry: Mapping[str, Any]) -> LiveCamera:
    """Return `camera` with the unvalidated `lines` or `zones` of `geometry`."""
    config = Config(camera.config.root, ErrorCollector())
    names = list(find_rule_stages(camera.create_graph(""))) if geometry else []
    if geometry and len(names) != 1:
        raise UsageError(f"{camera.name}: changing lines or zones needs one site_events stage, and there are {len(names)}")
    for key, value in geometry.items():
        config.set_option(f"{names[0]}.{key}", value, SourceLocation(camera.name))
    return replace(camera, config=config)


class ChangeHistory:
    """The overrides of the configured `camera` that are stored in `directory`. Constructing one writes nothing.

    An entry that the configuration has changed since the last `save()` replaces its override, as a change of its own.
    """

    def __init__(self, camera: LiveCamera, directory: Path) -> None:
        self._camera, self.path, self.configured = camera, directory / CHANGES_FILE, read_setup(camera)
        stored = self._read_file()
        self.overrides = stored.overrides
        previous, before = self.override, stored.configured.apply_override(self.override)
        remaining = previous.remove_entries(stored.configured.compute_override(self.configured))
        try:
            self.make_camera(remaining)
        except UsageError:
            remaining = Setup()
        self.overrides = [*self.overrides, remaining] if remaining != previous else self.overrides
        self.replaced = previous.remove_entries(remaining)
        """The overrides that an edit of the configuration has replaced."""
        self.is_edited = before != self.setup
        """Whether such an edit has changed the setup in force."""

    @property
    def override(self) -> Setup:
        return self.overrides[-1] if self.overrides else Setup()

    @property
    def setup(self) -> Setup:
        """The setup in force."""
        return self.configured.apply_override(self.override)

    def make_camera(self, override: Setup) -> LiveCamera:
        """Return the configured camera with `override`. Raises `UsageError` if that is invalid."""
        geometry = self.configured.apply_override(override).dump_geometry() if override.lines or override.zones else {}
        camera = replace(set_geometry(self._camera, geometry), camera=override.camera or self._camera.camera)
        if geometry:
            camera.create_graph("")
        return camera

    def parse_change(self, geometry: Mapping[str, Any], camera_file: CameraFile | None) -> Setup:
        """Return the override in force with the `lines` or `zones` of `geometry`, and `camera_file`. Raises `UsageError`."""
        camera = set_geometry(self.make_camera(self.override), geometry)
        return self.configured.compute_override(read_setup(replace(camera, camera=camera_file or camera.camera)))

    def save(self, overrides: list[Setup]) -> None:
        """Store `overrides` durably, then put the last in force."""
        content = _ChangeFile(configured=self.configured, overrides=overrides[-MAX_CHANGE_COUNT:])
        try:
            with write_atomically(self.path) as temporary_path:
                temporary_path.write_text(content.model_dump_json(exclude_defaults=True), "utf-8")
        except OSError as error:
            raise InputError(f"{self.path}: cannot be written: {error.strerror}") from None
        self.overrides = content.overrides

    def list_notices(self) -> list[str]:
        """Return the messages that tell the user which applied changes are in force, and which were replaced."""
        notices = []
        if names := self.replaced.describe_entries():
            notices.append(f"the site file was edited, which replaces the applied changes to {names}; Undo restores them")
        if names := self.override.describe_entries():
            notices.append(f"applied changes are in force, and override the site file: {names} (in {self.path})")
        return [f"{self._camera.name}: {notice}" for notice in notices]

    def _read_file(self) -> _ChangeFile:
        try:
            return _ChangeFile.model_validate_json(self.path.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return _ChangeFile(configured=self.configured)
        except (OSError, ValidationError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is corrupt, or from a newer eventcone"
            raise UsageError(f"{self.path}: cannot be read: {cause}; move it away to use the site file alone") from None
