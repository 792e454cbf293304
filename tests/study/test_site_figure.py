import json

import cv2
import numpy as np
import pytest

import eventcone
from study.study_helpers import make_crossing, write_gate_log

IMAGE_FROM_GROUND = [[0.8, 0.5, 0], [0, 0.2, 8], [0, 1, 0]]
"""A level camera: the point (x, z) is at the fractions (0.5 + 0.8 x / z, 0.2 + 8 / z)."""


def draw_figure(directory, line, summary):
    directory.mkdir()
    write_gate_log(directory, [make_crossing(1)], [(0, 60)], rules={"lines": {"gate": line}})
    (directory / "summary.json").write_text(json.dumps(summary))
    figure = eventcone.study(directory).sites[0].sections["Summary"][1]
    return cv2.imdecode(np.frombuffer(figure.data, np.uint8), cv2.IMREAD_COLOR).astype(int), figure.note


@pytest.mark.parametrize(
    ("points_m", "fractions"),
    [([(-5, 20), (5, 20)], [(0.3, 0.6), (0.7, 0.6)]), ([(0, 40), (0, -9.9)], [(0.5, 0.4), (0.5, 1)])],
    ids=["in_view", "passing_behind_the_camera"],
)
def test_line_in_metres_is_drawn_like_its_projection(tmp_path, points_m, fractions):
    actual, note = draw_figure(
        tmp_path / "a", {"points": points_m, "units": "metres"}, {"image_from_ground": IMAGE_FROM_GROUND}
    )
    expected, expected_note = draw_figure(tmp_path / "b", {"points": fractions}, {})
    assert note == expected_note and np.ptp(expected) > 100
    assert (abs(actual - expected) > 60).sum() < 0.1 * (abs(expected - 60) > 60).sum()


@pytest.mark.parametrize("summary", [{}, {"image_from_ground": IMAGE_FROM_GROUND}], ids=["no_plane", "out_of_view"])
def test_line_that_cannot_be_drawn_is_named(tmp_path, summary):
    image, note = draw_figure(tmp_path / "a", {"points": [(-5, -20), (5, -20)], "units": "metres"}, summary)
    assert np.ptp(image) == 0 and note.endswith("gate.")
