"""Writes the tracks, the camera parameters used, and the exports."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar, Literal, TextIO

from eventcone_stages.contract import Run, Stage
from eventcone_stages.errors import UsageError
from eventcone_stages.geometry.camera_file import CameraFile, write_camera_file
from eventcone_stages.messages import Detections, Pose, TrackFrame, Tracks
from eventcone_stages.output import formats, geojson
from eventcone_stages.output.ego import EGO_HEADER, format_ego_line, is_moving_camera
from eventcone_stages.output.geolocation import Geolocator
from eventcone_stages.output.interpolation import interpolate_detections

FILE_NAMES = {
    "tracks": "tracks.jsonl",
    "ego": "ego.csv",
    "kitti": "tracks.kitti.txt",
    "mot": "tracks.mot.txt",
    "detections": "detections.csv",
    "poses": "poses.txt",
    "geojson": "tracks.geojson",
}
_HEADERS = {"ego": EGO_HEADER, "detections": formats.DETECTIONS_HEADER, "geojson": geojson.HEADER}


class TrackFiles(Stage):
    """Writes tracks.jsonl from the committed frames, ego.csv for a moving camera, camera.yaml, and the exports."""

    writes_files: ClassVar[bool] = True

    exports: tuple[Literal["kitti", "mot", "detections", "poses", "geojson"], ...] = ()
    """Additional files to write: tracks.kitti.txt, tracks.mot.txt, detections.csv, poses.txt, tracks.geojson."""

    _run: Run
    _formatters: dict[str, Callable[[TrackFrame], str]]
    _geolocator: Geolocator
    _trajectories: geojson.TrajectoryFormatter
    _exit_stack: ExitStack | None = None
    _files: dict[str, TextIO]
    _pose: Pose | None = None
    _previous: Detections | None = None
    _active: dict[int, tuple[str, str]]
    _ended: Counter[tuple[str, str]]
    """Both hold (class, subclass)."""

    def get_exclusive_output(self) -> str:
        return FILE_NAMES["tracks"]

    def open(self, run: Run) -> None:
        if "geojson" in self.exports and run.camera and run.camera.mount == "fixed" and not run.camera.get_origin_deg():
            raise UsageError(
                "--export geojson needs a georeferenced camera: give --camera a file from `eventcone calibrate --points`, "
                "with the points' latitude and longitude"
            )
        self._geolocator, self._trajectories = Geolocator(), geojson.TrajectoryFormatter()
        self._formatters = {
            "ego": lambda frame: format_ego_line(frame, self._pose),
            "kitti": partial(formats.format_kitti_lines, classes=run.classes),
            "mot": formats.format_mot_lines,
            "poses": formats.format_pose_line,
        }
        self._run, self._exit_stack, self._active, self._ended = run, ExitStack(), {}, Counter()
        self._files, self._pose = {}, None
        for name in dict.fromkeys(("tracks", *self.exports)):
            self._open_file(name)

    def process(self, detections: Detections | None = None, tracks: Tracks | None = None) -> None:
        if detections is not None and "detections" in self._files:
            for item in [*interpolate_detections(self._previous, detections), detections]:
                self._write_lines("detections", formats.format_detection_lines(item))
            self._previous = detections
        for frame in tracks.committed if tracks else ():
            if self._pose is None and is_moving_camera(self._run.camera, frame.pose):
                self._open_file("ego")
            locations_deg = self._geolocator.locate_tracks(frame)
            self._write_lines("tracks", formats.format_json_lines(frame, locations_deg))
            if "geojson" in self._files:
                self._write_lines("geojson", self._trajectories.add_frame(frame, locations_deg))
            for name in self._files.keys() & self._formatters.keys():
                self._write_lines(name, self._formatters[name](frame))
            self._pose = frame.pose
            self._count_tracks(frame)

    def finish(self) -> None:
        if self._pose is not None and self._run.out is not None:
            write_camera_file(self._run.out / "camera.yaml", (self._run.camera or CameraFile()).with_camera(self._pose.camera))

    def close(self) -> None:
        if self._exit_stack is not None:
            self._exit_stack.close()

    def summary(self) -> dict[str, Any]:
        by_class, by_subclass = Counter[str](), Counter[str]()
        for (label, subclass), count in sorted((self._ended + Counter(self._active.values())).items()):
            by_class[label] += count
            by_subclass[subclass] += count
        del by_subclass[""]
        return {"tracks_by_class": dict(by_class)} | ({"tracks_by_subclass": dict(by_subclass)} if by_subclass else {})

    def _open_file(self, name: str) -> None:
        assert self._run.out is not None and self._exit_stack is not None
        path = self._run.out / FILE_NAMES[name]
        self._files[name] = self._exit_stack.enter_context(path.open("w", encoding="utf-8", newline=""))
        self._files[name].write(_HEADERS.get(name, ""))
        if name == "geojson":  # On closing, so that the file is valid after an error too.
            self._exit_stack.callback(lambda: self._write_lines(name, self._trajectories.finish() + geojson.FOOTER))

    def _write_lines(self, name: str, lines: str) -> None:
        """Flush after each frame, so that a killed run leaves complete lines and other programs can tail the file."""
        if lines:
            self._files[name].write(lines)
            self._files[name].flush()

    def _count_tracks(self, frame: TrackFrame) -> None:
        names = zip(frame.labels.tolist(), frame.list_subclasses(), strict=True)
        self._active.update(zip(frame.ids.tolist(), names, strict=True))
        self._ended.update(self._active.pop(track_id) for track_id in frame.ended if track_id in self._active)
