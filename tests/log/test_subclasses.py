"""Subclasses from the tracker to the rules, the log, its queries, a replay and the report."""

import json

import pytest
from typer.testing import CliRunner

from eventcone.cli import make_application
from eventcone.web import paging
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.errors import UsageError
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.log import statistics
from eventcone_stages.log.filters import parse_query
from eventcone_stages.log.reader import Log
from eventcone_stages.output.formats import track_records
from eventcone_stages.report.page import write_report
from eventcone_stages.synthetic import Actor, Route
from events.scripted_scenes import MIDLINE, find_events, make_site_scene, run_tracker
from log.log_helpers import read_stored_events, run_log_stage

VEHICLES = [("car", "car"), ("car", "suv"), ("car", ""), ("truck", "pickup"), ("truck", "truck")]
FILTERS = {
    "car": VEHICLES[:3],
    "car/car": VEHICLES[:1],
    "suv": VEHICLES[1:2],
    "car/suv,truck/truck": [VEHICLES[1], VEHICLES[4]],
    "truck": VEHICLES[3:],
    "bus": [],
}


@pytest.fixture(scope="module")
def traffic_tracks():
    actors = (
        Actor(label, Route.through([(4 * k, -12, 22), (4 * k + 3, 12, 22)]), present_s=(4 * k, 4 * k + 3), subclass=subclass)
        for k, (label, subclass) in enumerate(VEHICLES)
    )
    return run_tracker(make_site_scene(*actors, seconds=20))


@pytest.fixture(scope="module")
def output_directory(traffic_tracks, tmp_path_factory):
    directory = tmp_path_factory.mktemp("subclasses") / "output"
    run_log_stage(directory, SiteEvents(lines={"gate": MIDLINE}), traffic_tracks)
    return directory


def get_names(rows):
    return [(row["class"], row["subclass"]) for row in rows]


def run_command(*arguments):
    return CliRunner().invoke(make_application(), list(map(str, arguments)), catch_exceptions=False).stdout


def test_track_records_have_the_subclass_or_null(traffic_tracks):
    records = {r["id"]: r for tracks in traffic_tracks for frame in tracks.committed for r in track_records(frame)}
    assert get_names(records.values()) == [(label, subclass or None) for label, subclass in VEHICLES]


@pytest.mark.parametrize(("names", "expected"), FILTERS.items())
def test_rules_and_queries_select_the_same_objects(traffic_tracks, output_directory, names, expected):
    rules = {"lines": {"gate": MIDLINE | {"classes": names.split(",")}}}
    SiteEvents(**rules).validate_classes(CLASSES)
    assert [(event.label, event.subclass) for event in find_events(traffic_tracks, "crossed", **rules)] == expected
    with Log(output_directory) as log:
        query = parse_query(log, types=["crossed"], classes=[names.upper()])
        assert get_names(log.events(query)) == expected
        assert get_names(paging.get_page(log, query, "time", 10)[0]) == expected
        assert get_names(row for row in statistics.compute_counts(log, query) if row["count"]) == sorted(expected)


def test_subclass_of_another_class_is_rejected(output_directory):
    with pytest.raises(ValueError, match="car/bus"):
        SiteEvents(classes=["car/bus"]).validate_classes(CLASSES)
    with Log(output_directory) as log, pytest.raises(UsageError, match="car/bus"):
        parse_query(log, classes=["car/bus"])


def test_speeds_cover_a_class_unless_a_subclass_is_requested(output_directory):
    def query_speeds(*options):
        lines = run_command("events", output_directory, "--speeds", "--type", "crossed", "--format", "jsonl", *options)
        return [(row["class"], row["subclass"], row["count"]) for row in map(json.loads, lines.splitlines())]

    assert query_speeds() == [("car", "", 3), ("truck", "", 2)]
    assert query_speeds("--class", "car,suv,truck/truck") == [("car", "", 3), ("car", "suv", 1), ("truck", "truck", 1)]


def test_replay_filters_the_stored_tracks_by_subclass(output_directory):
    run_command("replay", output_directory, "--set", "events.classes=[pickup]")
    assert set(get_names(read_stored_events(output_directory / "replay-1"))) == {("truck", "pickup")}


def test_report_counts_by_subclass(output_directory):
    page = write_report(output_directory).read_text("utf-8")
    assert "1 × suv" in page and "1 × pickup" in page  # noqa: RUF001
