"""The results that the pages state for their commands. Each check gets the command's standard output."""

import csv
import json
import re
from pathlib import Path

import cv2
import openpyxl
import pytest

from docs.examples import find_example
from docs.inputs import CLIP_FRAME_COUNT, DRIVE_FRAME_COUNT, GATE_FRAME_COUNT, LEAD_RANGE_M, read_summary, read_tracks
from release.observations import read_events

COMMAND_CHECKS = {}


def register_check(pattern):
    """Run the decorated function after each command that matches the regular expression."""
    return lambda check: COMMAND_CHECKS.setdefault(pattern, check)


def get_latest_output_directory():
    return max(Path().glob("eventcone-out*"))


def select_events(directory, event_type):
    return [event for event in read_events(directory) if event["type"] == event_type]


def assert_car_crossed(directory):
    assert [(event["class"], event["zone"]) for event in select_events(directory, "crossed")] == [("car", "gate")]


@register_check(r"run drive\.mp4$")
def check_default_run(output):
    summary = read_summary("eventcone-out")
    assert (summary["config"], summary["frames"]) == ("dashcam", DRIVE_FRAME_COUNT)
    assert "car" in summary["tracks_by_class"]
    for name in ("tracks.jsonl", "camera.yaml", "preview.mp4", "calibration.jpg", "events.db", "report.html"):
        assert Path("eventcone-out", name).stat().st_size


@register_check(r"run drive\.mp4 .*detections\.classes=car,truck")
def check_run_with_settings(output):
    assert read_summary("eventcone-out")["lag_s"] == 0.5
    assert {row["class"] for row in read_tracks("eventcone-out")} == {"car"}


@register_check(r"run --detections .*--export kitti")
def check_run_without_video(output):
    directory = get_latest_output_directory()
    assert read_tracks(directory)[-1]["range_m"] == pytest.approx(LEAD_RANGE_M, rel=0.1)
    assert (directory / "tracks.kitti.txt").read_text().split()[2] == "Car"
    assert not (directory / "preview.mp4").exists()


@register_check(r"run \S+\.mp4 --config \w+\.yaml .*--out gate")
def check_gate_run(output):
    assert read_summary("gate")["frames"] == GATE_FRAME_COUNT
    assert_car_crossed("gate")


@register_check(r"run gate\.mp4 .*events\.lines\.gate\.points|run gate\.mp4 --config gate\.yaml$")
def check_gate_run_in_default_directory(output):
    assert_car_crossed(get_latest_output_directory())


@register_check(r"run /media/card")
def check_card_run(output):
    summary = read_summary("eventcone-out")
    assert [(trip["facing"], trip["frames"]) for trip in summary["trips"]] == [
        ("front", CLIP_FRAME_COUNT),
        ("rear", CLIP_FRAME_COUNT),
    ]
    root, *rows = find_example("text", r"^eventcone-out/").splitlines()
    names = [name for row in rows for name in re.split(r" {3,}", row.strip())[0].split()]
    assert len(names) >= 5
    assert [name for name in names if not Path(root, name).exists()] == []


@register_check(r"run .*--cluster")
def check_cluster_run(output):
    [trip] = read_summary("mnt/fleet/results")["trips"]
    assert (trip["status"], trip["frames"]) == ("done", DRIVE_FRAME_COUNT)
    assert not list(Path("mnt/fleet/results").rglob("preview.mp4"))


@register_check(r"run .*--config live")
def check_live_run(output):
    directory = get_latest_output_directory()
    assert read_summary(directory)["frames"] > 0
    assert select_events(directory, "appeared")
    assert (directory / "report.html").exists() and not (directory / "preview.mp4").exists()


@register_check(r"check site\.yaml --probe")
def check_probe(output):
    assert re.search(r"gate: .*320", output)


@register_check(r"events (gate|OUT)$")
def check_event_table(output):
    assert all(event_type in output for event_type in ("appeared", "crossed", "left"))


@register_check(r"events drive --sort severity")
def check_incident_table(output):
    assert "short_headway" in output


@register_check(r"events OUT --severity moderate")
def check_severity_filter(output):
    assert "near_miss" in output and "appeared" not in output


@register_check(r"events .*--out crossings\.csv")
def check_csv_export(output):
    rows = csv.DictReader(Path("crossings.csv").read_text("utf-8-sig").splitlines())
    assert [(row["type"], row["zone"], row["class"]) for row in rows] == [("crossed", "gate", "car")]


@register_check(r"events OUT --since .*--format jsonl")
def check_time_filter(output):
    events = [json.loads(line) for line in output.splitlines()]
    assert len(events) == len(read_events("OUT"))
    assert all(re.fullmatch(r"2026-05-01T07:30:.*\+02:00", event["time"]) for event in events)


@register_check(r"events OUT --out incidents\.geojson")
def check_geojson_export(output):
    features = json.loads(Path("incidents.geojson").read_text())["features"]
    assert [feature["geometry"] for feature in features] == [None] * len(read_events("OUT"))


@register_check(r"events \w+ --counts")
def check_counts(output):
    assert re.search(r"crossed +gate +car +((car|suv|van) +)?\w+ +1\b", output)


@register_check(r"events OUT --movements")
def check_movements(output):
    assert re.search(r"far +near +car +1\b", output)


@register_check(r"events OUT --speeds --zone gate")
def check_speeds(output):
    assert float(re.search(r"gate +out +car +1 +([\d.]+)", output)[1]) == pytest.approx(36, rel=0.1)


@register_check(r"replay OUT --config")
def check_replay(output):
    assert read_events("OUT/replay-1") and Path("OUT/replay-1/report.html").exists()
    assert_car_crossed("OUT/replay-1")


@register_check(r"replay gate --config")
def check_replay_equals_run(output):
    replayed, stored = (
        [(event["type"], event["track"], event["time_s"]) for event in read_events(directory)]
        for directory in ("gate/replay-1", "gate")
    )
    assert replayed == stored


@register_check(r"replay OUT --set events\.speed_limit_kmh=30")
def check_replay_with_speed_limit(output):
    directory = max(Path("OUT").glob("replay-*"))
    assert (len(select_events("OUT", "speeding")), len(select_events(directory, "speeding"))) == (0, 1)
    assert_car_crossed(directory)


@register_check(r"study count\S* --out")
def check_study(output):
    workbook = openpyxl.load_workbook(max(Path().glob("*.xlsx"), key=lambda path: path.stat().st_mtime_ns))
    rows = [row[:4] for row in workbook["Summary"].iter_rows(values_only=True)]
    assert ("line 1", "down", 1, 1) in rows and Path("study.yaml").exists()


@register_check(r"find OUT --(color|image)")
def check_find(output):
    assert re.search(r"gate\.mp4 +\d+ +camera +car +(\w+ +)?red", output.splitlines()[1])


@register_check(r"find OUT --like 1 --format jsonl")
def check_find_like(output):
    assert [json.loads(line)["id"] for line in output.splitlines()] == [2]


@register_check(r"detect street\.jpg")
def check_detect(output):
    assert output.startswith("car")
    assert cv2.imread("street-detected.jpg") is not None


@register_check(r"train forklifts/ --out forklift\.ism$")
def check_training(output):
    assert re.search(r"forklifts: AP50 [\d.]+ on 1 held-out", output)
    assert Path("forklift.ism").stat().st_size
