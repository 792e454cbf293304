"""Validates, stores and undoes the changes to the cameras of a running site."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

from eventcone.service.alerts.options import Alert
from eventcone.service.camera_config import LiveCamera
from eventcone.service.changes import ChangeHistory, Setup
from eventcone.service.first_view_file import FIRST_VIEW_FILE
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.parsing import normalize_name
from eventcone_stages.parsing.errors import format_unknown_name

log = logging.getLogger(__name__)


class SiteChanges:
    """Any thread may call its methods. One that raises has changed nothing."""

    def __init__(self, alerts: Mapping[str, Alert]) -> None:
        self._alerts, self._lock = alerts, Lock()
        self._histories: dict[str, ChangeHistory] = {}

    def add_camera(self, camera: LiveCamera, directory: Path) -> None:
        """Load the changes of `camera` from its `directory`, before its process starts."""
        history = self._histories[camera.name] = ChangeHistory(camera, directory)
        for notice in history.list_notices():
            log.warning("%s", notice)
        if history.is_edited and (path := directory / FIRST_VIEW_FILE).exists():
            path.unlink()
            log.warning("%s: its lines, zones or camera were edited, so its current view becomes its first view", camera.name)
        with suppress(InputError):  # A site starts on a full disk.
            history.save(history.overrides)

    def get_history(self, name: str) -> ChangeHistory:
        if name not in self._histories:
            raise UsageError(format_unknown_name("camera", name, self._histories))
        return self._histories[name]

    def apply_change(
        self, name: str, geometry: Mapping[str, Any], camera_file: CameraFile | None, image_size: tuple[int, int] | None
    ) -> None:
        """Give camera `name` the `lines` or `zones` in `geometry`, and `camera_file`, which must fit `image_size`."""
        history = self.get_history(name)
        if camera_file and (size := image_size or camera_file.image_size):
            camera_file.to_camera(size, "fixed")
        with self._lock:
            override = history.parse_change(geometry, camera_file)
            if history.configured.apply_override(override) != history.setup:
                self._save_overrides(name, [*history.overrides, override])

    def undo_change(self, name: str) -> None:
        history = self.get_history(name)
        with self._lock:
            if not history.overrides:
                raise UsageError(f"{name}: there is no applied change to undo")
            self._save_overrides(name, history.overrides[:-1])

    def _save_overrides(self, name: str, overrides: list[Setup]) -> None:
        history, override = self._histories[name], overrides[-1] if overrides else Setup()
        history.make_camera(override)
        before = {camera_name: other.setup for camera_name, other in self._histories.items()}
        after = before | {name: history.configured.apply_override(override)}
        for alert_name, alert in self._alerts.items():
            if missing := sorted(_find_matched_zones(alert, before) - _find_matched_zones(alert, after)):
                raise UsageError(
                    f'{name}: the alert "{alert_name}" refers to "{missing[0]}", which this change would remove; '
                    "edit the alert in the site file first"
                )
        history.save(overrides)
        log.info("%s: applied changes in force: %s", name, override.describe_entries() or "none")


def _find_matched_zones(alert: Alert, setups: Mapping[str, Setup]) -> set[str]:
    """Return the `zones` of `alert` that one of its cameras has in `setups`, which is by camera name."""
    cameras = set(map(normalize_name, alert.cameras or setups))
    selected = (setup for name, setup in setups.items() if normalize_name(name) in cameras)
    names = {normalize_name(name) for setup in selected for name in (*setup.lines, *setup.zones)}
    return {zone for zone in alert.zones if normalize_name(zone) in names}
