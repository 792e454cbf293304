from dataclasses import replace

import pytest
from typer.testing import CliRunner

from eventcone.cli import make_application
from eventcone.runs.configuration import list_presets
from eventcone_stages.errors import UsageError
from eventcone_stages.events.samples import TrackSampler
from eventcone_stages.events.stage import DrivingIncidents, SiteEvents
from eventcone_stages.log.reader import Log
from eventcone_stages.log.track_store import scenes
from eventcone_stages.messages import Fix
from events.scripted_scenes import (
    MIDLINE,
    YARD,
    add_utc_times,
    get_ground_truth,
    make_car,
    make_pedestrian,
    make_site_scene,
    remove_metric_values,
    run_tracker,
    to_tracks,
)
from events.test_driving import make_cut_in_scene
from log.log_helpers import read_stored_events, run_log_stage

NEW_RULES = {"lines": {"gate": MIDLINE}, "zones": {"yard": YARD | {"loiter_s": 2}}, "speed_limit_kmh": 20}


@pytest.fixture(scope="module")
def traffic_tracks():
    actors = (make_pedestrian((0, -5, 16), (12, 5, 16)), make_car((1, 12, 20), (4, -12, 20)), make_car((6, 0, 50), (11, 1, 8)))
    scene = make_site_scene(*actors, seconds=12, fps=15)
    return run_tracker(scene, noise=0.02, miss=0.1)


def run_replay(*arguments):
    return CliRunner().invoke(make_application(), ["replay", *map(str, arguments)], catch_exceptions=False).stdout


def read_observed_intervals(directory):
    with Log(directory) as log:
        return log.list_observed_intervals()


def test_stored_tracks_equal_rule_inputs(tmp_path):
    frames = add_utc_times(
        get_ground_truth(
            make_site_scene(make_pedestrian((0, -5, 16), (4, 5, 16)), make_car((8, 9, 20), (11, 0, 20)), seconds=12, fps=25)
        ),
        "2026-05-01T12:00Z",
    )
    frames[50:80] = remove_metric_values(frames[50:80])
    frames[90:] = [replace(f, stamp=replace(f.stamp, source="b é.mp4", fix=Fix(48.1, 11.5, 3.0, 90.0))) for f in frames[90:]]
    run_log_stage(tmp_path, SiteEvents(), to_tracks(frames))
    with Log(tmp_path) as log:
        assert repr(list(scenes(log, "camera"))) == repr(list(TrackSampler().update(frames)))


def test_replay_matches_direct_run_and_preserves_original_log(traffic_tracks, tmp_path):
    first, direct = tmp_path / "first", tmp_path / "direct"
    run_log_stage(first, SiteEvents(), traffic_tracks)
    run_log_stage(direct, SiteEvents(**NEW_RULES), traffic_tracks)
    original_bytes = (first / "events.db").read_bytes()
    settings = [f"--set=events.{name}={value}".replace("(", "[").replace(")", "]") for name, value in NEW_RULES.items()]
    run_replay(first, "--config", list_presets()["surveillance"], *settings)
    assert {"crossed", "entered", "loitered", "speeding"} <= {event["type"] for event in read_stored_events(direct)}
    assert read_stored_events(first / "replay-1") == read_stored_events(direct)
    assert read_observed_intervals(first / "replay-1") == read_observed_intervals(direct)
    assert (first / "events.db").read_bytes() == original_bytes

    run_replay(first / "replay-1", "--set", "events.speed_limit_kmh=200", "--out", tmp_path / "lenient")
    expected_types = [event["type"] for event in read_stored_events(direct) if event["type"] != "speeding"]
    assert [event["type"] for event in read_stored_events(tmp_path / "lenient")] == expected_types
    with pytest.raises(UsageError, match="already holds"):
        run_replay(first, "--out", first)


def test_driving_replay_keeps_media_files(tmp_path):
    scene = make_cut_in_scene()
    image = scene.frame(0).picture
    run_log_stage(
        tmp_path,
        DrivingIncidents(),
        to_tracks(get_ground_truth(scene)),
        lambda k: replace(scene.frame(k, False), picture=image),
    )
    run_replay(tmp_path, "--set", "events.headway_s=0.1")
    [event] = read_stored_events(tmp_path / "replay-1")
    assert event["type"] == "cut_in"
    assert all((tmp_path / "replay-1" / event[column]).is_file() for column in ("snapshot", "clip"))
    for argument, message in (("--config=surveillance", "dashcam preset"), ("--set=tracks.lag_s=0", "only the options")):
        with pytest.raises(UsageError, match=message):
            run_replay(tmp_path, argument)
    assert not (tmp_path / "replay-2").exists()
