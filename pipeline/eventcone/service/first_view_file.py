"""Stores a camera's first view, so that its lines and zones stay on the ground when its process restarts."""

import logging
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from eventcone_stages.calibration.first_view import FirstView, ViewLandmarks
from eventcone_stages.core.files import write_atomically
from eventcone_stages.geometry.camera_file import CameraFile

log = logging.getLogger(__name__)

FIRST_VIEW_FILE = "first-view.npz"
_PARTS = ("first", "latest")


class FirstViewFile:
    """The file in a camera's `directory`, for one run with the camera file `configured` on images of `size`."""

    def __init__(self, directory: Path, configured: CameraFile, size: tuple[int, int]) -> None:
        self._path, self._configured = directory / FIRST_VIEW_FILE, configured
        self.view = self._read_view(size)
        """None if there is none for that `size`."""

    def save_view(self, view: FirstView | None) -> None:
        """Store `view` if it is new; None deletes the file. On a full disk the previous one remains."""
        if view is self.view:
            return
        self.view = view
        with suppress(OSError):
            if view is None:
                self._path.unlink()
                return
            values = {f"{part}_{name}": array for part in _PARTS for name, array in getattr(view, part)._asdict().items()}
            values |= {"configured": self._configured.model_dump_json(), "estimated": view.camera_file.model_dump_json()}
            with write_atomically(self._path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, **values)

    def _read_view(self, size: tuple[int, int]) -> FirstView | None:
        try:
            with self._path.open("rb") as file, np.load(file) as values:
                first, latest = (ViewLandmarks(*(values[f"{p}_{name}"] for name in ViewLandmarks._fields)) for p in _PARTS)
                estimated = CameraFile.model_validate_json(str(values["estimated"]))
                is_current = str(values["configured"]) == self._configured.model_dump_json()
        except FileNotFoundError:
            return None
        except OSError, ValueError, KeyError, EOFError, BadZipFile:
            log.warning("%s cannot be read, so the current view becomes the first view", FIRST_VIEW_FILE)
            return None
        return FirstView(estimated if is_current else self._configured, first, latest) if estimated.image_size == size else None
