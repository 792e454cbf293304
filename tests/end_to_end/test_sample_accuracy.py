"""Accuracy on the sample videos with no options. Each bound is slightly worse than the measured value."""

import json
from collections import Counter, defaultdict
from contextlib import closing
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import eventcone
from eventcone_stages.geometry.boxes import compute_iou_matrix

SAMPLES = Path(__file__).parents[2] / "sample_videos"
MIN_HEIGHT_PX = 25
"""As in KITTI, a smaller object need not be found."""
CAMPUS_PEOPLE = {
    0: [(268, 264), (515, 194), (663, 281)],
    70: [(308, 202), (387, 220), (420, 221), (461, 230), (492, 227), (604, 256)],
    140: [(112, 100), (398, 225), (441, 221), (533, 230), (628, 143), (647, 145), (716, 144), (693, 286), (704, 266)],
}
"""The model-labelled centre of each person, in pixels, by frame."""


def read_rows_by_frame(path):
    rows = defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines()):
        rows[row["frame"]].append(row)
    return rows


def match_rows(expected_rows, actual_rows):
    """Return the (expected, actual) pairs of one frame whose boxes have an IoU above 0.5."""
    boxes = (np.reshape([row["box"] for row in rows], (-1, 4)).astype(float) for rows in (expected_rows, actual_rows))
    ious = compute_iou_matrix(*boxes)
    indices = zip(*linear_sum_assignment(-ious), strict=True)
    return [(expected_rows[i], actual_rows[j]) for i, j in indices if ious[i, j] > 0.5]


def is_large(row):
    return row["box"][3] - row["box"][1] >= MIN_HEIGHT_PX


def test_rendered_drive_gives_accurate_tracks_a_report_and_a_preview(tmp_path):
    summary = eventcone.run(SAMPLES / "drive.mp4", out=tmp_path, exports="poses")
    assert (summary["config"], summary["damage"], summary["events"]) == ("dashcam", [], {})
    assert "drive.mp4" in (tmp_path / "report.html").read_text()
    with av.open(tmp_path / "preview.mp4") as preview:
        assert sum(1 for _ in preview.decode(video=0)) == 180

    expected, actual = map(read_rows_by_frame, (SAMPLES / "drive.tracks.jsonl", tmp_path / "tracks.jsonl"))
    pairs = [pair for frame in expected for pair in match_rows(expected[frame], actual[frame])]
    metrics = {
        "recall": sum(is_large(e) for e, _ in pairs) / sum(is_large(e) for rows in expected.values() for e in rows),
        "precision": len(pairs) / sum(map(len, actual.values())),
        "class_accuracy": np.mean([e["class"] == a["class"] for e, a in pairs]),
        "id_switches": len({(e["id"], a["id"]) for e, a in pairs}) - len({e["id"] for e, _ in pairs}),
        "range_error": np.mean([abs((a["range_m"] or 0) / e["range_m"] - 1) for e, a in pairs]),
    }
    assert metrics["recall"] > 0.9
    assert metrics["precision"] > 0.9
    assert metrics["class_accuracy"] > 0.95
    assert metrics["id_switches"] <= 1
    assert metrics["range_error"] < 0.05

    end_positions_m = [np.loadtxt(path)[-1, 3::4] for path in (tmp_path / "poses.txt", SAMPLES / "drive.poses.txt")]
    assert np.linalg.norm(np.subtract(*end_positions_m)) < 0.05 * np.linalg.norm(end_positions_m[1])


def test_real_fixed_camera_gives_each_person_a_box_and_a_walking_speed():
    frames = list(eventcone.track(SAMPLES / "campus.mp4"))
    assert {frame.pose.motion for frame in frames} == {"fixed"}
    match_count = box_count = 0
    for frame_index, centres in CAMPUS_PEOPLE.items():
        boxes = frames[frame_index].boxes[frames[frame_index].labels == "pedestrian"]
        distances_px = np.linalg.norm((boxes[:, None, :2] + boxes[:, None, 2:]) / 2 - centres, axis=2)
        match_count += np.count_nonzero(distances_px[linear_sum_assignment(distances_px)] < 15)
        box_count += len(boxes)
    people = [frame.take(frame.labels == "pedestrian") for frame in frames]
    speed_mps = np.nanmedian(np.concatenate([frame.speed_mps for frame in people]))
    track_count = len({track_id for frame in people for track_id in frame.ids.tolist()})
    assert match_count >= 16
    assert box_count - match_count <= 1
    assert track_count <= 12
    assert speed_mps == pytest.approx(1.1, abs=0.25)


def test_default_model_gives_subclasses_from_pixels():
    with closing(eventcone.track(SAMPLES / "drive.mp4", config="dashcam")) as frames:
        pairs = Counter(pair for frame in islice(frames, 60) for pair in zip(frame.labels, frame.subclasses, strict=True))
    assert pairs.most_common(1)[0][0] == ("car", "car")
