"""The context that is injected into the routes."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property, lru_cache
from typing import Annotated, Any, Protocol

from fastapi import Depends, Request

from eventcone.web.media_cache import MediaCache
from eventcone.web.options import WebOptions
from eventcone.web.output_directory import OutputDirectory
from eventcone.web.tasks import TaskRunner
from eventcone_stages.core.units import UNITS_KEY, Units, get_units
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.log import filters


class CameraProvider(Protocol):
    """A running site. Its methods are called from several threads, and must not block on a camera."""

    def get_health(self) -> dict[str, dict[str, Any]]:
        """Return the health of every camera, by name; docs/live.md lists the keys."""

    def get_image(self, name: str, kind: Any) -> bytes | None:
        """Return the latest JPEG of camera `name`, blurred if configured: the annotated "view" or the raw "still"."""

    def get_camera_file(self, name: str) -> CameraFile | None:
        """Return the current estimate of camera `name`, in its first view."""

    def get_site_metrics(self) -> dict[str, Any]:
        """Return `disk_bytes`, and `outbox`, `alerts_sent` and `alerts_failed` by alert name."""

    def get_rules(self, name: str) -> dict[str, Any]:
        """Return the `lines` and `zones` in force on camera `name`."""

    def apply_change(
        self,
        name: str,
        *,
        lines: dict[str, Any] | None = None,
        zones: dict[str, Any] | None = None,
        camera_file: CameraFile | None = None,
    ) -> None:
        """Store a change to camera `name` and put it into force. None keeps the current value."""

    def undo_change(self, name: str) -> None:
        """Undo the latest change to camera `name`."""

    def count_changes(self, name: str) -> int:
        """Return the number of changes to camera `name` that can be undone."""


@dataclass(frozen=True)
class AppContext:
    directory: OutputDirectory
    options: WebOptions
    tasks: TaskRunner
    media_cache: MediaCache
    cameras: CameraProvider | None = None
    """None for a finished run."""

    @cached_property
    def units(self) -> Units:
        """The display units: those of the options, or else of the run."""
        return get_units(self.options.units or self.directory.read_summary().get(UNITS_KEY))

    def get_health(self) -> dict[str, dict[str, Any]]:
        return self.cameras.get_health() if self.cameras else {}


@lru_cache(maxsize=64)
def get_time_zone(name: str | None) -> tzinfo:
    """Return the time zone `name`. Cached: a lookup lists every zone on disk, which is slower than a query."""
    return filters.parse_time_zone(name)


async def _get_context(request: Request) -> AppContext:
    return request.app.state.context


ContextDep = Annotated[AppContext, Depends(_get_context)]
