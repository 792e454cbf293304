import numpy as np
import pytest

from eventcone_stages.contract import Run
from eventcone_stages.messages import Detections, Stamp
from eventcone_stages.output.stage import TrackFiles


def export_detections(directory, passes):
    stage = TrackFiles(exports=["detections"])
    stage.open(Run(directory))
    for index, rows in passes.items():
        labels, lefts, scores = map(np.array, zip(*rows, strict=True))
        stage.process(Detections(Stamp(index, index / 30), lefts[:, None] * [1, 0, 1, 0] + [0, 0, 40, 80], scores, labels))
    stage.close()
    lines = [line.split(",") for line in (directory / "detections.csv").read_text().splitlines()[1:]]
    return [(int(line[0]), line[1], float(line[2]), pytest.approx(float(line[6]))) for line in lines]


def test_frames_between_detector_passes_are_interpolated(tmp_path):
    passes = {0: [("car", 10, 0.9), ("pedestrian", 12, 0.6)], 3: [("car", 200, 0.3), ("car", 19, 0.6)]}
    assert [row for row in export_detections(tmp_path, passes) if row[0] in (1, 2)] == [
        *[(1, "car", 13, 0.8), (1, "pedestrian", 12, 0.4), (1, "car", 200, 0.1)],
        *[(2, "car", 16, 0.7), (2, "pedestrian", 12, 0.2), (2, "car", 200, 0.2)],
    ]


def test_long_gap_is_not_interpolated(tmp_path):
    assert [row[0] for row in export_detections(tmp_path, {0: [("car", 10, 0.9)], 30: [("car", 12, 0.9)]})] == [0, 30]
