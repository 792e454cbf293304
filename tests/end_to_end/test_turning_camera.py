"""A fixed camera that pans, zooms, is knocked or is slow, from its images to the log and its replay."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

import eventcone
from eventcone_stages.geometry.adjustment import scale_focal_length
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.cuboids import make_yaw_rotation
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.output import formats
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

CAMERA = Camera(pinhole((384, 216), 60), height_m=5, pitch_deg=15)
WIDE_CAMERA = replace(CAMERA, lens=pinhole((1200, 600), 122))
CAMERA_VALUES = {"fov_deg": 60, "height_m": 5, "pitch_deg": 15, "roll_deg": 0}
WALKER = Actor("pedestrian", Route.straight((-4, 16), 90, 1.2))
"""Crosses x = 0 at 3.3 s."""
BYSTANDERS = [Actor("pedestrian", Route.standing((2, 20))), Actor("car", Route.standing((-9, 24), 90))]
LINES = {
    "centre": {"points": [[0.5, 0.35], [0.5, 0.75]]},
    "metric": {"points": [[0, 12], [0, 22]], "units": "metres"},
    "left": {"points": [[0.12, 0.3], [0.12, 0.5]]},
    "metric left": {"points": [[-10.5, 20], [-10.5, 28]], "units": "metres"},
}
MOTIONS = {
    "pan": lambda time_s: replace(CAMERA, yaw_deg=np.interp(time_s, (1, 4), (0, 15))),
    "knock": lambda time_s: replace(CAMERA, yaw_deg=12, pitch_deg=12, roll_deg=3) if time_s > 2.95 else CAMERA,
    "zoom": lambda time_s: scale_focal_length(CAMERA, np.interp(time_s, (1, 4), (1, 1.6))),
}


@cache
def render_background():
    return Scene(WIDE_CAMERA, frames=1).render(0).bgr


def run_site(directory, get_camera, fps=10, duration_s=6, **options):
    """Run on the background as `get_camera` sees it at each time, with the true boxes of the actors as detections."""
    images, lines = [], [formats.DETECTIONS_HEADER]
    for index in range(round(duration_s * fps)):
        camera = get_camera(index / fps)
        rotation = (make_yaw_rotation(np.radians(camera.yaw_deg)) @ camera.level_from_cam).T @ WIDE_CAMERA.level_from_cam
        warp = camera.lens.matrix @ rotation @ np.linalg.inv(WIDE_CAMERA.lens.matrix)
        images.append(cv2.warpPerspective(render_background(), warp, camera.lens.image_size))
        lines.append(formats.format_detection_lines(Scene(camera, actors=[WALKER, *BYSTANDERS], fps=fps).detections(index)))
    (directory / "detections.csv").write_text("".join(lines))
    settings = {"events.lines": LINES, "log.clips": "none", "tracks.appearance": False}
    options = {"camera": CAMERA_VALUES, "preview": False, "detections": directory / "detections.csv"} | options
    return eventcone.run(images, out=directory / "out", fps=fps, config="surveillance", settings=settings, **options)


def read_log(directory):
    """Return the events, and the observed seconds of each line."""
    with Log(directory) as log:
        observed_s = dict(log.db.execute("SELECT zone, sum(end_s - start_s) FROM watched GROUP BY zone").fetchall())
        return [event | {"snapshot": None} for event in log.events(Query())], observed_s


@pytest.mark.parametrize("motion", MOTIONS)
def test_lines_and_tracks_stay_on_the_ground(motion, working_directory, run_cli, read_results):
    summary = run_site(working_directory, MOTIONS[motion])
    events, observed_s = read_log(working_directory / "out")
    crossings = sorted((event["zone"], event["time_s"]) for event in events if event["type"] == "crossed")
    assert crossings == [(name, pytest.approx(4 / 1.2, abs=0.3)) for name in ("centre", "metric")]
    assert (summary["events"]["camera_moved"], summary["camera_knocks"], summary["events"]["appeared"]) == (1, 1, 3)
    assert observed_s["centre"] == observed_s["metric"] == pytest.approx(6)
    assert 1 < observed_s["left"] < 3.2 and 1 < observed_s["metric left"] < 3.2
    bystander = [row for row in read_results(working_directory / "out")[1] if abs(row["position_m"][2] - 20) < 1.5]
    assert len(bystander) == 60 and len({row["id"] for row in bystander}) == 1
    assert max(abs(row["position_m"][0] - 2) for row in bystander) < 0.3 and max(row["speed_mps"] for row in bystander) < 0.4
    assert run_cli("replay", "out", "--out", "replay").status == 0
    assert read_log(working_directory / "replay") == (events, observed_s)


@pytest.mark.parametrize(("fps", "expected_observed_s"), [(1, 10), (0.5, 0)])
def test_slow_camera_counts_or_is_not_observed(fps, expected_observed_s, working_directory):
    run_site(working_directory, lambda _: CAMERA, fps, duration_s=10)
    events, observed_s = read_log(working_directory / "out")
    assert observed_s["centre"] == expected_observed_s
    assert not expected_observed_s or sorted(e["zone"] for e in events if e["type"] == "crossed") == ["centre", "metric"]
