"""Corrections of scripted traffic, through the real rules, log, replay and commands."""

import csv
import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from random import Random

import pytest

import eventcone
from eventcone.web import paging
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.log import corrections, statistics
from eventcone_stages.log.merge import merge
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.log.replay import replay_stream
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.messages import Events, Stamp
from eventcone_stages.messages.events import Event
from eventcone_stages.report.page import write_report
from eventcone_stages.synthetic.junction import Junction, Trip
from log.log_helpers import read_stored_events, write_stream
from log.test_queries import query_rows, run_events
from release.observations import FIXTURE_DIRECTORY, OUTPUT_DIRECTORIES
from study.study_helpers import GATE, write_gate_log, write_junction_log

JUNCTION = Junction([Trip(start_s, "north", "south", 12.5) for start_s in (1, 3, 5)], rotation_deg=0)
CROSSED = Query(types=["crossed"])
STREAM = "junction.mp4"


def make_rules(z_m=48, x_m=(-9, 9), name="gate", directions=("up", "down")):
    return {"lines": {name: {"points": [(x, z_m) for x in x_m], "units": "metres", "directions": directions}}}


def recount(directory, rules, name="replay-1"):
    (target := directory / name).mkdir()
    with Log(directory, corrected=False) as log:
        replay_stream(log, log.list_streams()[0], SiteEvents(**rules), target / "events.db")
    (target / "summary.json").write_text(json.dumps({"replay_of": str(directory / "events.db")}))
    return target


def list_crossings(directory):
    return [(e["track"], e["subclass"] or e["class"], e["review"]) for e in read_stored_events(directory, CROSSED)]


def make_crossing(time_s, track, direction="in", **details):
    return time_s, "crossed", {"track": track, "label": "car", "zone": "gate", "direction": direction, **details}


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    return write_junction_log(tmp_path_factory.mktemp("junction"), JUNCTION, make_rules())


@pytest.fixture
def directory(template_directory, tmp_path):
    """The crossings of tracks 1 to 3 are rejected, a bus and confirmed, and that of a bicycle is added."""
    directory = shutil.copytree(template_directory, tmp_path / "out")
    with Log(directory) as log:
        first, second, third = log.events(CROSSED)
        corrections.reject_event(log, first["id"])
        corrections.change_class(log, second["id"], "Bus")
        corrections.confirm_event(log, third["id"])
        corrections.add_crossing(log, STREAM, 12.0, "gate", "up", "bicycle")
    return directory


CORRECTED = [(2, "bus", "reclassified"), (3, "car", "confirmed"), (None, "bicycle", "added")]
STATEMENT = "Manual corrections to this log: 1 event rejected, 1 event confirmed, 1 road user reclassified, 1 crossing added."


def test_corrections_apply_without_modifying_the_log_and_can_be_undone(directory, template_directory):
    assert list_crossings(directory) == CORRECTED
    assert (directory / "events.db").read_bytes() == (template_directory / "events.db").read_bytes()
    with Log(directory, corrected=False) as log:
        assert list(log.events()) == read_stored_events(template_directory)
    with Log(directory) as log:
        assert [event["type"] for event in log.events(Query(classes=["truck/bus"]))] == ["appeared", "crossed", "left"]
        rows = corrections.list_corrections(log)
        events = paging.get_by_id(log, [row["event_id"] for row in rows])
        assert [event["review"] for event in events] == ["rejected", "reclassified", "confirmed", "added"]
        assert (events[-1]["frame"], events[-1]["time_s"]) == (120, 12) and events[-1]["id"] < 2**53
        assert rows[-1]["text"] == "Added a crossing at 0:12.0 (gate, up, bicycle)."
        assert corrections.reject_event(log, events[0]["id"]) == rows[0]["id"]
        for row in rows:
            corrections.undo_correction(log, row["id"])
        assert list(log.events()) == read_stored_events(template_directory) and not corrections.describe_corrections(log)


def test_later_corrections_override_earlier_ones(directory):
    with Log(directory) as log:
        rejected_id, bus_id, _, added_id = (row["event_id"] for row in corrections.list_corrections(log))
        corrections.confirm_event(log, rejected_id)
        corrections.change_class(log, bus_id, "car/car")
        corrections.change_class(log, added_id, "pedestrian")
        assert [row[1:] for row in list_crossings(directory)] == [
            *(("car", "confirmed"), ("car", "reclassified"), ("car", "confirmed"), ("person", "added"))
        ]
        corrections.reject_event(log, added_id)
        assert log.count_events(CROSSED) == 3


def test_events_can_be_corrected_while_they_are_iterated(directory):
    assert list_crossings(directory) == CORRECTED
    with Log(directory) as log:
        for event in log.events(CROSSED):
            corrections.reject_event(log, event["id"])
            remaining_count = log.count_events(CROSSED)
    assert remaining_count == 0 and not list_crossings(directory)


def test_recounts_share_corrections_after_a_line_or_the_directory_moves(directory):
    replay = recount(recount(directory, make_rules(z_m=40)), make_rules(z_m=56))
    assert list_crossings(replay.parent) == list_crossings(replay) == CORRECTED
    assert read_stored_events(replay, CROSSED)[0]["time_s"] < read_stored_events(directory, CROSSED)[0]["time_s"] - 0.5
    copy = shutil.copytree(directory, directory.with_name("copy"))
    with Log(copy / "replay-1/replay-1") as log:
        corrections.reject_event(log, next(log.events(CROSSED))["id"])
    assert list_crossings(copy) == CORRECTED[1:] and list_crossings(directory) == CORRECTED


@pytest.mark.parametrize(
    ("rules", "expected"),
    [(make_rules(name="other"), [False, True, False, False]), (make_rules(directions=("n", "s")), [True, True, True, False])],
)
def test_correction_that_matches_nothing_is_reported(directory, rules, expected):
    with Log(recount(directory, rules)) as log:
        assert [row["applied"] for row in corrections.list_corrections(log)] == expected
        assert re.search(f"{expected.count(False)} corrections? not applied", corrections.describe_corrections(log))


def test_added_crossing_is_counted_once_when_a_recount_finds_it(tmp_path):
    directory = write_junction_log(tmp_path, JUNCTION, make_rules(x_m=(20, 30)))
    [first, *_] = read_stored_events(replay := recount(directory, make_rules()), CROSSED)
    with Log(directory) as log:
        arguments = log, STREAM, first["time_s"] + 0.4, "gate", first["direction"], "van", 1
        corrections.add_crossing(*arguments)
        with pytest.raises(UsageError, match="track 1 is already counted"):
            corrections.add_crossing(*arguments)
    assert list_crossings(directory) == [(1, "van", "added")]
    assert list_crossings(replay) == [(1, "van", "confirmed"), (2, "car", ""), (3, "car", "")]


def test_rerun_stream_matches_by_object_and_never_takes_a_neighbouring_crossing(tmp_path):
    stitched = {"measurements": {"first_track": 7}}
    events = [make_crossing(10, 7), make_crossing(12, 7, "out"), make_crossing(14, 8, **stitched), make_crossing(30, 9)]
    write_gate_log(tmp_path, events, [(0, 60)])
    with Log(tmp_path) as log:
        for event_id in (2, 3, 4):
            corrections.reject_event(log, event_id)
        corrections.change_class(log, 3, "suv")
    (trip := tmp_path / "trip").mkdir()
    write_gate_log(trip, [make_crossing(10.2, 7), make_crossing(30, 10), make_crossing(45, 9)], [(0, 60)])
    merge(tmp_path / "events.db", trip)
    assert list_crossings(tmp_path) == [(7, "suv", "reclassified"), (10, "car", "")]


def test_incident_matches_when_its_most_severe_moment_moves(tmp_path):
    def write_drive(time_s, duration_s):
        incidents = [(t, "short_headway", {"track": 1, "duration_s": duration_s}) for t in (time_s, 50)]
        write_stream(tmp_path / "events.db", "trip", incidents)

    write_drive(10, 6)
    with Log(tmp_path) as log:
        corrections.confirm_event(log, 1)
    write_drive(17, 9)
    assert [event["review"] for event in read_stored_events(tmp_path)] == ["confirmed", ""]


def test_live_log_is_corrected_while_a_camera_writes(tmp_path):
    write_gate_log(tmp_path, [], [(0, 60)], name="earlier")
    writer = LogWriter(tmp_path / "events.db")
    writer.begin_stream("feed", "gate")

    def write_event(time_s, event_type):
        return writer.write((), Events((Event(event_type, Stamp(0, time_s), 1, label="car"),)))[0]

    with Log(tmp_path) as log:
        corrections.change_class(log, write_event(1, "appeared"), "bus")
        corrections.add_crossing(log, "earlier", 5, "gate", "in", "car")
        events, cursor = paging.get_page(log, Query(), "id", 10)
    assert [event["review"] for event in events] == ["reclassified", "added"]
    for _ in range(2):  # The second reuses the corrections that the first loaded.
        assert [event["subclass"] for event in read_stored_events(tmp_path)] == ["bus", ""]
    write_event(9, "left")
    with Log(tmp_path) as log:
        assert [(e["type"], e["subclass"]) for e in paging.get_page(log, Query(), "id", 10, cursor)[0]] == [("left", "bus")]
    writer.close()


@pytest.mark.parametrize("seed", range(3))
def test_every_reader_agrees_with_a_log_that_was_written_correctly(tmp_path, seed):
    random, columns = Random(seed), ("time_s", "type", "class", "subclass", "zone", "direction", "severity", "speed_mps")
    rows = [
        (time_s / 2, random.choice(["crossed", "moved", "left"]), {"track": time_s // 3, "label": "car", "zone": "gate"})
        for time_s in range(60)
    ]
    for _, _, details in rows:
        details |= {"direction": random.choice(GATE["directions"]), "speed_mps": random.choice([None, 5, 9])}
        details["severity"] = random.choice([None, 0.2, 0.8])
    for name in ("actual", "expected"):
        (tmp_path / name).mkdir()
    with Log(write_gate_log(tmp_path / "actual", rows, [(0, 40)])) as log:
        for track in random.sample(range(20), 5):
            corrections.change_class(log, 3 * track + 1, "bus")
            for _, _, details in rows[3 * track : 3 * track + 3]:
                details |= {"label": "truck", "subclass": "bus"}
        for index in sorted(random.sample(range(60), 25), reverse=True):
            corrections.reject_event(log, index + 1)
            del rows[index]
        corrections.add_crossing(log, "gate.mp4", 10.25, "gate", "in", "rider")
        rows.append(make_crossing(10.25, None, label="rider"))
    write_gate_log(tmp_path / "expected", rows, [(0, 40)])

    def observe_log(log):
        yield log.list_groups(), paging.count_by_camera_and_type(log)
        for query in (Query(), Query(classes=["bus"]), Query(directions=["in"], since_s=4.5), Query(min_severity=0.4)):
            yield log.count_events(query), statistics.compute_counts(log, query, 10)
            yield statistics.compute_speeds(log, query), statistics.count_movements(log, query)
            for sort in ("time", "latest", "severity"):
                events, cursor = paging.get_page(log, query, sort, 7)
                while cursor:
                    page, cursor = paging.get_page(log, query, sort, 7, cursor)
                    events += page
                assert events == list(log.events(query, sort))
                yield [[event[name] for name in columns] for event in events]

    with Log(tmp_path / "actual") as actual, Log(tmp_path / "expected") as expected:
        assert list(observe_log(actual)) == list(observe_log(expected))


def test_page_cost_with_corrections_is_independent_of_log_size(tmp_path):
    def count_sqlite_steps(count):
        write_stream(path := tmp_path / f"{count}.db", "feed", [make_crossing(k, k) for k in range(count)], observed=((0, 1),))
        steps = []
        with Log(path) as log:
            corrections.reject_event(log, 5)
            log.db.set_progress_handler(lambda: steps.append(1), 10)
            for query in (Query(), CROSSED, Query(streams=["feed"])):
                for sort in ("latest", "time", "severity", "id"):
                    paging.get_page(log, query, sort, 10)
            list(log.events(limit=10))
        return len(steps)

    assert count_sqlite_steps(3000) < 1.2 * count_sqlite_steps(300)


def test_exports_declare_corrections_only_if_there_are_any(directory, template_directory):
    for options in ([], ["--counts"], ["--speeds"]):
        rows = list(csv.DictReader(io.StringIO(run_events(directory, *options, "--format", "csv"))))
        assert {row["corrections"] for row in rows + query_rows(directory, *options)} == {STATEMENT}
        assert run_events(directory, *options).endswith(f"{STATEMENT}\n")
    assert Counter(row["review"] for row in query_rows(directory, "--type", "crossed")).keys() == {r[2] for r in CORRECTED}
    assert json.loads(run_events(directory, "--format", "geojson"))["corrections"] == STATEMENT
    assert [row["action"] for row in query_rows(directory, "--corrections")] == ["reject", "reclassify", "confirm", "add"]
    assert eventcone.read_events(directory).attrs["corrections"] == STATEMENT
    assert write_report(directory).read_text().count(STATEMENT) == 2  # In the header and in the study.
    for output_format in ("table", "csv", "jsonl", "geojson"):
        assert not re.search("review|corrections", run_events(template_directory, "--format", output_format))


@pytest.mark.parametrize("name", ["fixed", "card", "site"])
def test_version_1_log_is_corrected_unchanged_and_its_tracks_follow(tmp_path, name):
    directory = shutil.copytree(FIXTURE_DIRECTORY / OUTPUT_DIRECTORIES[name], tmp_path / name)
    before = eventcone.read_tracks(directory)
    with Log(directory) as log:
        event = [event for event in log.events() if event["track"] is not None][-1]
        corrections.change_class(log, event["id"], "motorcycle")
        assert {e["track"] for e in log.events(Query(classes=["rider/motorcycle"]))} == {event["track"]}
        assert log.db.execute("PRAGMA user_version").fetchone() == (1,)
    after = eventcone.read_tracks(directory)
    is_changed = after["subclass"] == "motorcycle"
    assert after[is_changed][["id", "class"]].drop_duplicates().to_numpy().tolist() == [[event["track"], "rider"]]
    assert after[is_changed]["stream"].nunique() == 1 and after[~is_changed].equals(before[~is_changed])


@pytest.mark.parametrize(
    ("function", "arguments", "expected_message"),
    [
        (corrections.reject_event, [10**30], "there is no event"),
        (corrections.undo_correction, [99], "there is no correction 99"),
        (corrections.change_class, [1, "buss"], 'did you mean "bus"'),
        (corrections.add_crossing, ["other.mp4", 5, "gate", "up", "car"], "no recording named"),
        (corrections.add_crossing, [STREAM, 5, "gait", "up", "car"], 'unknown line "gait"'),
        (corrections.add_crossing, [STREAM, 5, "gate", "sideways", "car"], "choose from up, down"),
        (corrections.add_crossing, [STREAM, 5, "gate", "up", "car", 99], "no id 99"),
        *((corrections.add_crossing, [STREAM, t, "gate", "up", "car"], "outside the") for t in (-1, 99, float("nan"))),
    ],
)
def test_invalid_correction_raises_usage_error_and_stores_nothing(template_directory, function, arguments, expected_message):
    with Log(template_directory) as log, pytest.raises(UsageError, match=expected_message):
        function(log, *arguments)
    assert not (template_directory / "corrections.db").exists()


def test_crash_in_a_transaction_loses_no_correction(directory):
    script = """import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.executescript("PRAGMA cache_size = 1; BEGIN; DELETE FROM corrections; CREATE TABLE t AS SELECT randomblob(99999)")
os._exit(1)"""
    subprocess.run([sys.executable, "-I", "-c", script, directory / "corrections.db"], check=False)
    assert (directory / "corrections.db-journal").exists() and list_crossings(directory) == CORRECTED


def test_unreadable_corrections_are_an_error_and_an_empty_file_is_none(directory):
    db = sqlite3.connect(path := directory / "corrections.db")
    db.execute("PRAGMA user_version = 2")
    db.close()
    for content in (path.read_bytes(), b"damaged" * 100):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"corrections\.db: "):
            list_crossings(directory)
    path.write_bytes(b"")
    assert [review for *_, review in list_crossings(directory)] == [""] * 3
