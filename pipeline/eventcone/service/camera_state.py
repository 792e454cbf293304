"""The camera state that persists across runs and crashes: its track ids and its calibration."""

from pathlib import Path

from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.log import schema

ID_RESERVATION_SIZE = 1000
"""Ids are reserved in the log this far ahead, and again when half are used. A crash skips the remainder."""

_TABLE = """CREATE TABLE IF NOT EXISTS cameras (
    name TEXT PRIMARY KEY, last_track INTEGER NOT NULL DEFAULT 0, given TEXT, learnt TEXT)"""


class CameraStateStore:
    """Stored in the table `cameras` of the log at `path`, or only in memory if `path` is None."""

    def __init__(self, path: Path | None, name: str, configured: CameraFile) -> None:
        self._path, self._name, self._configured = path, name, configured
        self.last_track_id = self._reserved_id = 0
        self._estimated: CameraFile | None = None
        if path is None:
            return
        with schema.open_transaction(path) as db:
            db.execute(_TABLE)
            db.execute("INSERT OR IGNORE INTO cameras (name) VALUES (?)", [name])
            sql = "SELECT last_track, iif(given = ?, learnt, NULL) FROM cameras WHERE name = ?"
            self.last_track_id, estimated = db.execute(sql, [configured.model_dump_json(), name]).fetchone()
        self._reserved_id, self._estimated = self.last_track_id, estimated and CameraFile.model_validate_json(estimated)

    def get_camera_file(self, size: tuple[int, int]) -> CameraFile:
        """Return the estimated camera, or the configured one if that or the image `size` has changed."""
        return self._estimated if self._estimated and self._estimated.image_size == size else self._configured

    def set_configured(self, configured: CameraFile) -> None:
        """Use the camera file `configured`. If it is new, discard the estimate that was made from the previous one."""
        if configured != self._configured:
            self._configured, self._estimated = configured, None

    def record_track_id(self, track_id: int) -> None:
        """Reserve ids beyond `track_id`. Call before a run, and with the highest id of each frame."""
        self.last_track_id = max(self.last_track_id, track_id)
        if self.last_track_id + ID_RESERVATION_SIZE // 2 > self._reserved_id:
            self._reserved_id = self.last_track_id + ID_RESERVATION_SIZE
            self._update_row("last_track = max(last_track, ?)", self._reserved_id)

    def release_ids(self) -> None:
        """Release the unused ids after a clean exit, unless a successor has reserved more."""
        self._update_row("last_track = iif(last_track = ?, ?, last_track)", self._reserved_id, self.last_track_id)

    def save_estimate(self, camera: Camera) -> CameraFile:
        """Store `camera` as the current estimate, and return its camera file."""
        estimated = self.get_camera_file(camera.lens.image_size).with_camera(camera)
        if estimated != self._estimated:
            self._update_row("given = ?, learnt = ?", self._configured.model_dump_json(), estimated.model_dump_json())
        self._estimated = estimated
        return estimated

    def _update_row(self, assignments: str, *values: object) -> None:
        if self._path:
            with schema.open_transaction(self._path) as db:
                db.execute(f"UPDATE cameras SET {assignments} WHERE name = ?", [*values, self._name])
