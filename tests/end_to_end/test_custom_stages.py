"""Users' stages beside the built-in ones."""

import json
from pathlib import Path

import pytest
import yaml

STAGES = """
from eventcone_stages.contract import Stage
from eventcone_stages.messages import Events, Tracks
from eventcone_stages.messages.events import Event

class Queue(Stage):
    def process(self, tracks: Tracks) -> Events:
        return Events(tuple(Event("queue", f.stamp) for f in tracks.committed if f.stamp.index % 7 == 1))

class Clash(Stage):
    def process(self, tracks: Tracks) -> None: ...
    def summary(self) -> dict:
        return {"frames": 3, "events": 7, "status": "mine", "lag_s": 9, "own_key": 1}
"""
LOG_INPUTS = "[frame, detections, tracks, events]"
QUEUE = "  queue: {use: custom_stages:Queue, in: tracks}\n"


@pytest.fixture
def write_config(run_cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("custom_stages.py").write_text(STAGES)
    run_cli("init", "dashcam")
    preset = Path("dashcam.yaml").read_text()
    return lambda stages, inputs=LOG_INPUTS: Path("dashcam.yaml").write_text(preset.replace(LOG_INPUTS, inputs) + stages)


def read_events(run_cli, directory):
    lines = run_cli("events", directory, "--format", "jsonl").out.splitlines()
    return [(event["type"], event["frame"]) for event in map(json.loads, lines)]


@pytest.mark.parametrize(
    ("inputs", "flags"),
    [
        ("[frame, detections, tracks, queue, events]", []),
        ("{tracks: tracks, events: [events, queue]}", ["--serial"]),
        (LOG_INPUTS, []),
    ],
)
def test_events_of_two_stages_are_logged_and_replayed(run_cli, drive, read_results, write_config, inputs, flags):
    write_config(QUEUE, inputs)
    arguments = *drive.flags, "--fps", 10, "--config", "dashcam.yaml", "--set", "events.headway_s=2", *flags
    assert run_cli("run", *arguments, "--out", "out").status == 0
    events = read_events(run_cli, "out")
    assert [frame for event_type, frame in events if event_type == "queue"] == [1, 8, 15, 22, 29]
    assert read_results(Path("out"))[0]["events"] == {"queue": 5, "short_headway": 1}
    assert run_cli("replay", "out").status == 0
    assert sorted(read_events(run_cli, "out/replay-1")) == sorted(events)


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("{use: event_log, in: [tracks, queue]}", '"log" already writes the input\'s stream in events.db'),
        ("{use: track_files, in: tracks}", '"files" already writes tracks.jsonl'),
        ("{use: event_log, stream: other, in: [tracks, queue, queue]}", '"queue" is given twice'),
    ],
)
def test_conflicting_or_duplicate_outputs_are_rejected(run_cli, write_config, stage, message):
    write_config(f"{QUEUE}  second: {stage}\n")
    result = run_cli("check", "dashcam.yaml")
    assert (result.status, message in result.err) == (2, True)


def test_conflicting_summary_keys_are_nested_under_stage_name(run_cli, drive, read_results, write_config):
    write_config("  clash: {use: custom_stages:Clash, in: tracks}\n")
    result = run_cli("run", *drive.flags, "--fps", 10, "--lag", 0.5, "--config", "dashcam.yaml", "--out", "out")
    summary = read_results(Path("out"))[0]
    assert result.out.startswith("30 frames")
    expected = [30, {"short_headway": 1}, "done", 0.5, 1]
    assert [summary[key] for key in ("frames", "events", "status", "lag_s", "own_key")] == expected
    assert summary["clash"] == {"frames": 3, "events": 7, "status": "mine", "lag_s": 9}


def test_second_log_named_after_the_input_is_rejected_before_writing(run_cli, drive, write_config):
    write_config(f"{QUEUE}  second: {{use: event_log, stream: {drive.video.name}, in: [tracks, queue]}}\n")
    result = run_cli("run", drive.video, "--config", "dashcam.yaml", "--out", "out")
    assert result.status == 2
    assert f'already writes the stream "{drive.video.name}"' in result.err
    assert not Path("out").exists()


def test_events_without_a_log_are_reported(run_cli, drive, read_results, write_config):
    write_config(QUEUE)
    config = yaml.safe_load(Path("dashcam.yaml").read_text())
    del config["stages"]["log"]
    Path("dashcam.yaml").write_text(yaml.safe_dump(config))
    assert 'the events of "queue" are only counted' in run_cli("check", "dashcam.yaml").out
    assert run_cli("run", *drive.flags, "--fps", 10, "--config", "dashcam.yaml", "--out", "out").status == 0
    assert read_results(Path("out"))[0]["unlogged_events"]["queue"] == {"queue": 5}
