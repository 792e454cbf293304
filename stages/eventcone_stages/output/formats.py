"""Formats one frame's lines for each output file."""

import csv
import io
from typing import Any

import numpy as np
import orjson

from eventcone_stages.core.object_classes import CLASSES, ClassRegistry
from eventcone_stages.messages import Detections, TrackFrame
from eventcone_stages.output.geolocation import Geolocator
from eventcone_stages.parsing.tables import escape_formula

TRACKS_VERSION = 1
"""The schema version of tracks.jsonl. It increases when a field is removed or redefined, not when one is added."""
DETECTIONS_HEADER = "frame,class,x1,y1,x2,y2,score,subclass\n"

_KITTI_UNKNOWN = np.array([-10, *[0] * 4, -1, -1, -1, -1000, -1000, -1000, -10, 0])  # as in KITTI's labels


def track_records(frame: TrackFrame, locations_deg: np.ndarray | None = None) -> list[dict[str, Any]]:
    """Return the tracks.jsonl records of `frame`. Unknown values are None.

    `locations_deg` come from a `Geolocator` that has had the earlier frames; by default, from `frame` alone.
    """
    if not len(frame):
        return []
    stamp = frame.stamp
    latitudes_deg, longitudes_deg = (Geolocator().locate_tracks(frame) if locations_deg is None else locations_deg).T
    columns = {
        "id": frame.ids.tolist(),
        "color": [None] * len(frame),  # See `log.track_colors`.
        "class": frame.labels.tolist(),
        "subclass": [name or None for name in frame.list_subclasses()],
        "box": _round_rows(frame.boxes, 2),
        "score": _round_rows(frame.scores, 4),
        "position_m": _round_rows(frame.position_m, 3),
        "latitude_deg": _round_rows(latitudes_deg, 7),
        "longitude_deg": _round_rows(longitudes_deg, 7),
        "velocity_mps": _round_rows(frame.velocity_mps, 3),
        "range_m": _round_rows(frame.range_m, 3),
        "range_sigma_m": _round_rows(frame.range_sigma_m, 3),
        "speed_mps": _round_rows(frame.speed_mps, 3),
        "speed_sigma_mps": _round_rows(frame.speed_sigma_mps, 3),
        "heading_deg": _round_rows(np.degrees(_wrap_angles(frame.heading_rad)), 1),
        "size_m": _round_rows(frame.size_m, 2),
        "ttc_s": [None] * len(frame) if frame.ttc_s is None else _round_rows(frame.ttc_s, 2),
        "parked": frame.parked.tolist(),
        "observed": frame.observed.tolist(),
    }
    leading = {"frame": int(stamp.index), "time_s": round(float(stamp.time_s), 6)}
    trailing = {"utc_s": None if stamp.utc_s is None else round(float(stamp.utc_s), 3), "version": TRACKS_VERSION}
    return [leading | dict(zip(columns, row, strict=True)) | trailing for row in zip(*columns.values(), strict=True)]


def format_json_lines(frame: TrackFrame, locations_deg: np.ndarray | None = None) -> str:
    """Return the tracks.jsonl lines of `frame`, with `locations_deg` as for `track_records`."""
    records = track_records(frame, locations_deg)
    return b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records).decode()


def format_kitti_lines(frame: TrackFrame, classes: ClassRegistry = CLASSES) -> str:
    """Return the KITTI tracking lines of `frame`, in camera axes.

    The fields are frame, id, type, truncated, occluded, alpha, box, height, width, length, location, rotation_y, score.
    """
    if not len(frame):
        return ""
    rotation, origin = frame.pose.world_from_cam[:3, :3], frame.pose.world_from_cam[:3, 3]
    positions = (frame.position_m - origin) @ rotation
    forward = np.c_[np.sin(frame.heading_rad), np.zeros(len(frame)), np.cos(frame.heading_rad)] @ rotation
    yaws = np.arctan2(-forward[:, 2], forward[:, 0])
    alphas = _wrap_angles(yaws - np.arctan2(positions[:, 0], positions[:, 2]))
    numbers = np.c_[alphas, frame.boxes, frame.size_m[:, ::-1], positions, yaws, frame.scores]
    numbers = np.where(np.isfinite(numbers), numbers, _KITTI_UNKNOWN)
    types = map(classes.get_kitti_name, frame.labels.tolist())
    line = "{} {} {} -1 -1" + " {:.3f}" * 13 + "\n"
    rows = zip(frame.ids.tolist(), types, numbers.tolist(), strict=True)
    return "".join(line.format(frame.stamp.index, track_id, name, *row) for track_id, name, row in rows)


def format_mot_lines(frame: TrackFrame) -> str:
    """Return MOTChallenge lines for `frame`: 1-based frame, id, left, top, width, height, score, 3 unused fields."""
    rows = zip(frame.ids.tolist(), frame.boxes.tolist(), frame.scores.tolist(), strict=True)
    return "".join(
        f"{frame.stamp.index + 1},{track_id},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4f},-1,-1,-1\n"
        for track_id, (x1, y1, x2, y2), score in rows
    )


def format_pose_line(frame: TrackFrame) -> str:
    """Return the KITTI odometry line of `frame`: the top three rows of `world_from_cam`."""
    return " ".join(f"{value:.9g}" for value in frame.pose.world_from_cam[:3].ravel().tolist()) + "\n"


def format_detection_lines(detections: Detections) -> str:
    """Return the CSV rows of `detections`, with the columns of `DETECTIONS_HEADER`."""
    text = io.StringIO()
    numbers = _round_rows(detections.boxes, 2), _round_rows(detections.scores, 4)
    rows = zip(detections.labels.tolist(), *numbers, _list_likeliest_subclasses(detections), strict=True)
    csv.writer(text, lineterminator="\n").writerows(
        (detections.stamp.index, escape_formula(label), *box, score, escape_formula(subclass))
        for label, box, score, subclass in rows
        if box
    )
    return text.getvalue()


def _list_likeliest_subclasses(detections: Detections) -> list[str]:
    """Return the most probable subclass of each of `detections`, or "" where no subclass is more probable still."""
    if (probabilities := detections.subclass_probabilities) is None:
        return [""] * len(detections)
    indices = np.c_[probabilities, 1 - probabilities.sum(axis=1)].argmax(axis=1)
    return [(*detections.subclass_names, "")[index] for index in indices.tolist()]


def _wrap_angles(angles_rad: np.ndarray) -> np.ndarray:
    return (angles_rad + np.pi) % (2 * np.pi) - np.pi


def _round_rows(column: np.ndarray, decimals: int) -> list[Any]:
    """Return the rows of `column` rounded to `decimals`, with None for a row that has a non-finite value."""
    rows = column.astype(float).round(decimals).tolist()
    finite = np.isfinite(column)
    if finite.all():
        return rows
    is_finite = finite.reshape(len(rows), -1).all(axis=1)
    return [row if valid else None for row, valid in zip(rows, is_finite, strict=True)]
