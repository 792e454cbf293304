import json

import pytest

import eventcone
from eventcone.runs.configuration import list_presets
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.synthetic import Actor, Scene
from eventcone_stages.synthetic.conflicts import CONFLICT_S, make_conflict_scene
from events.test_driving import CENTRE_OFFSET_M, DASHCAM, make_route
from log.log_helpers import read_stored_events
from log.test_replay import run_replay


def test_rendered_drive_reports_short_headway_once(tmp_path):
    lead = Actor("car", make_route(12, z=0.5 * 12 + CENTRE_OFFSET_M), colour=(40, 40, 170))
    scene = Scene(DASHCAM, make_route(12), [lead], frames=45)
    images = (scene.render(index).bgr for index in range(scene.frames))
    camera = CameraFile(fov_deg=70, height_m=1.4, pitch_deg=0)
    eventcone.run(images, fps=10, config="dashcam", camera=camera, out=tmp_path, preview=False)
    [event] = read_stored_events(tmp_path)
    assert (event["type"], event["class"]) == ("short_headway", "car")
    assert event["measurements"]["headway_s"] == pytest.approx(0.5, abs=0.15)
    assert all((tmp_path / event[column]).stat().st_size > 5000 for column in ("snapshot", "clip"))


@pytest.fixture(scope="module")
def crash_images():
    scene = make_conflict_scene("rear-end", "crash", seed=3)
    return [scene.render(index).bgr for index in range(36)]


def test_rendered_crash_is_the_most_severe_incident_in_run_and_replay(crash_images, tmp_path):
    eventcone.run(iter(crash_images), fps=10, config="dashcam", out=tmp_path, preview=False)
    events = read_stored_events(tmp_path, order="severity")
    assert (events[0]["type"], events[0]["class"], events[0]["time_s"]) == (
        "collision",
        "car",
        pytest.approx(CONFLICT_S, abs=0.3),
    )
    assert events[0]["severity"] > events[1]["severity"]
    rows = [json.loads(line) for line in (tmp_path / "tracks.jsonl").read_text().splitlines()]
    assert [row["ttc_s"] for row in rows if row["frame"] == 22 and row["ttc_s"]] == [pytest.approx(0.95, rel=0.2)]

    run_replay(tmp_path)
    no_media = dict.fromkeys(("snapshot", "clip"))
    replayed = read_stored_events(tmp_path / "replay-1", order="severity")
    assert [event | no_media for event in replayed] == [event | no_media for event in events]


def test_configuration_without_looming_stage_still_runs(crash_images, tmp_path):
    lines = list_presets()["dashcam"].read_text().splitlines(keepends=True)
    (tmp_path / "old.yaml").write_text(
        "".join(line for line in lines if "use: looming" not in line).replace("looming", "tracks")
    )
    eventcone.run(iter(crash_images[15:25]), fps=10, config=tmp_path / "old.yaml", out=tmp_path / "out", preview=False)
    assert {json.loads(line)["ttc_s"] for line in (tmp_path / "out/tracks.jsonl").read_text().splitlines()} == {None}
