"""Changes to a running site: Apply, Undo, later edits of the site file, and restarts."""

import json
import logging
import sqlite3
import time
from contextlib import closing, contextmanager
from threading import Thread

import pytest

from eventcone.cli.check import check
from eventcone.service.changes import CHANGES_FILE
from eventcone.service.first_view_file import FIRST_VIEW_FILE
from eventcone.service.service import Service
from eventcone.service.site import read_site
from eventcone.service.site_changes import SiteChanges
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.geometry.camera_file import CameraFile
from live_servers import wait_until

GATE, EXIT, MOVED = ({"points": [[0.1, y], [0.9, y]]} for y in (0.2, 0.3, 0.4))
YARD = {"points": [[0.3, 0.5], [0.8, 0.5], [0.8, 0.9], [0.3, 0.9]]}
"""It contains the person that `StaticBoxDetector` reports."""
SURVEYED = CameraFile(fov_deg=60, height_m=7, pitch_deg=30, roll_deg=0)
STILL_SOURCE = "life=size=80x60:rate=10:seed=1,loop=-1:1,scale=320:240,realtime"


@pytest.fixture
def write_site(tmp_path):
    def write_file(events, alerts=None, **camera):
        site = {"out": "out", "web": None, "cameras": {"cam": {"source": "clip.mp4", "events": events} | camera}}
        (tmp_path / "site.yaml").write_text(json.dumps(site | {"alerts": alerts or {}}))
        return tmp_path / "site.yaml"

    return write_file


def load_changes(path):
    """Return the changes of the site file `path`, as a service loads them when it starts."""
    site = read_site(path)
    (directory := site.output_directory / "cameras" / "cam").mkdir(parents=True, exist_ok=True)
    changes = SiteChanges(site.options.alerts)
    changes.add_camera(site.cameras[0], directory)
    return changes


def get_lines(changes):
    return changes.get_history("cam").setup.dump_geometry()["lines"]


def test_changes_survive_restart_and_are_undone_in_reverse_order(write_site, capsys):
    text = (path := write_site({"lines": {"gate": GATE}})).read_text()
    changes = load_changes(path)
    for geometry in ({"lines": {"exit": EXIT}}, {"zones": {"yard": YARD}}, {"lines": {"exit": EXIT}}):
        changes.apply_change("cam", geometry, None, None)
    changes.apply_change("cam", {}, SURVEYED, None)
    check(str(path))
    assert 'line "gate" (removed), line "exit", zone "yard", the calibration' in capsys.readouterr().out

    changes, states = load_changes(path), []
    while (history := changes.get_history("cam")).overrides:
        camera = history.make_camera(history.override)
        rules = camera.create_graph("").nodes["events"].stage
        states.append(([*rules.lines, *rules.zones], camera.camera == SURVEYED))
        changes.undo_change("cam")
    assert states == [(["exit", "yard"], True), (["exit", "yard"], False), (["exit"], False)]
    assert (get_lines(load_changes(path)), path.read_text()) == ({"gate": GATE}, text)
    with pytest.raises(UsageError, match="no applied change"):
        changes.undo_change("cam")


@pytest.mark.parametrize(
    ("name", "geometry", "camera_file", "expected_message"),
    [
        ("cma", {}, None, 'unknown camera "cma"'),
        ("cam", {"lines": {"gate": {"points": [[0, 0], [0, 0]]}}}, None, "lines.gate: a line needs exactly two"),
        ("cam", {"lines": {"gate": GATE | {"classes": ["lorry"]}}}, None, 'unknown class "lorry"'),
        ("cam", {"zones": {"gate": YARD}}, None, "both a line and a zone"),
        ("cam", {"lines": {"exit": EXIT}}, None, 'the alert "night" refers to "Gate"'),
        ("cam", {}, CameraFile(image_size=(1920, 1080), fx=1500), "1920"),
    ],
)
def test_invalid_change_raises_and_stores_nothing(write_site, name, geometry, camera_file, expected_message):
    changes = load_changes(write_site({"lines": {"gate": GATE}}, {"night": {"webhook": "http://127.0.0.1", "zones": "Gate"}}))
    content = (path := changes.get_history("cam").path).read_bytes()
    with pytest.raises(UsageError, match=expected_message):
        changes.apply_change(name, geometry, camera_file, (320, 240))
    assert (path.read_bytes(), get_lines(changes)) == (content, {"gate": GATE})


def test_alert_may_refer_to_applied_line_which_then_cannot_be_undone(write_site):
    load_changes(write_site({})).apply_change("cam", {"lines": {"exit": EXIT}}, None, None)
    changes = load_changes(write_site({}, {"night": {"webhook": "http://127.0.0.1", "zones": "exit"}}))
    with pytest.raises(UsageError, match='refers to "exit"'):
        changes.undo_change("cam")


def test_later_edit_of_site_file_replaces_only_its_own_entries_and_first_view(write_site, caplog):
    changes = load_changes(write_site({"lines": {"gate": GATE}}))
    changes.apply_change("cam", {"lines": {"gate": GATE | {"one_way": "up"}, "exit": EXIT}}, None, None)
    (view_path := changes.get_history("cam").path.with_name(FIRST_VIEW_FILE)).touch()
    load_changes(write_site({"lines": {"gate": GATE, "exit": EXIT}}))
    assert view_path.exists()  # Copying an applied line to the site file changes nothing.

    caplog.clear()
    changes = load_changes(path := write_site({"lines": {"gate": MOVED, "exit": EXIT}}))
    assert (get_lines(changes), view_path.exists()) == ({"gate": MOVED, "exit": EXIT}, False)
    assert 'replaces the applied changes to line "gate"' in caplog.text
    caplog.clear()
    (changes := load_changes(path)).undo_change("cam")
    assert (get_lines(changes)["gate"]["one_way"], "replaces" in caplog.text) == ("up", False)


def test_restart_with_explicit_defaults_and_ground_points_is_no_edit(write_site, caplog):
    corners = {(80, 220): (-3, 5), (240, 220): (3, 5), (200, 120): (3, 12), (120, 120): (-3, 12)}
    camera = {"image_size": [320, 240], "ground_points": [{"pixel": k, "ground_m": v} for k, v in corners.items()]}
    path = write_site({"lines": {"gate": GATE | {"units": "fractions", "classes": []}}}, camera=camera | {"fisheye": False})
    load_changes(path).apply_change("cam", {"lines": {"gate": GATE}}, None, None)
    history = load_changes(path).get_history("cam")
    assert (history.is_edited, history.overrides, caplog.text) == (False, [], "")


def test_edit_that_conflicts_with_applied_changes_replaces_all(write_site):
    load_changes(write_site({})).apply_change("cam", {"lines": {"yard": GATE}}, None, None)
    changes = load_changes(write_site({"zones": {"yard": YARD}}))
    with pytest.raises(UsageError, match="both a line and a zone"):
        changes.undo_change("cam")
    assert changes.get_history("cam").setup.dump_geometry() == {"lines": {}, "zones": {"yard": YARD}}


def test_unwritable_or_corrupt_change_file_is_reported(write_site):
    changes = load_changes(site_path := write_site({}))
    path = changes.get_history("cam").path
    path.unlink()
    path.mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        changes.apply_change("cam", {"lines": {"gate": GATE}}, None, None)
    assert get_lines(changes) == {}
    path.rmdir()
    path.write_text("{")
    with pytest.raises(UsageError, match=f"{CHANGES_FILE}: cannot be read: it is corrupt"):
        load_changes(site_path)
    assert path.read_text() == "{"


@contextmanager
def run_service(path):
    thread = Thread(target=(service := Service(read_site(path))).run)
    thread.start()
    try:
        wait_until(service.get_health, 60)
        yield service
    finally:
        service.stop()
        thread.join()


def test_running_service_applies_changes_without_outage(write_site, tmp_path, caplog):
    source = {"source": STILL_SOURCE, "frame": {"driver": "lavfi", "stall_s": 30}}
    path = write_site({"zones": {"yard": YARD}}, **source, detections={"use": "fake_live_stages:StaticBoxDetector"})

    def query_rows(sql):
        with closing(sqlite3.connect(tmp_path / "out" / "events.db", timeout=30)) as db:
            return db.execute(sql).fetchall()

    def wait_for_entries(count):
        wait_until(lambda: len(query_rows("SELECT id FROM events WHERE type = 'entered'")) == count, 180)

    with run_service(path) as service, caplog.at_level(logging.WARNING):
        service.apply_change("cam", lines={"gate": GATE})  # The camera has no process yet.
        wait_for_entries(1)
        pid, applied_s = service.get_health()["cam"]["pid"], time.time()
        service.apply_change("cam", zones={"yard": YARD, "copy": YARD})
        wait_for_entries(2)
        service.undo_change("cam")
        wait_until(lambda: query_rows("SELECT id FROM events WHERE type = 'exited'"), 60)
        service.apply_change("cam", camera_file=SURVEYED)
        wait_for_entries(3)
        wait_until(lambda: service.get_camera_file("cam").height_m == 7, 60)
        health = service.get_health()["cam"]
        assert (health["state"], health["pid"], health["outages"], "quality" in health) == ("live", pid, 0, True)
        assert (service.get_rules("cam"), service.count_changes("cam")) == (
            {"lines": {"gate": GATE}, "zones": {"yard": YARD}},
            2,
        )

    assert query_rows("SELECT type, zone, track, direction FROM events WHERE type NOT IN ('appeared', 'left')") == [
        ("entered", "yard", 1, ""),
        ("entered", "copy", 1, ""),
        ("exited", "copy", 1, "rules changed"),
        ("exited", "yard", 1, "recording ended"),
        ("entered", "yard", 2, ""),
        ("exited", "yard", 2, "recording ended"),
        ("outage", "", None, "the service was stopped"),
    ]
    starts_s = dict(query_rows("SELECT zone, min(start_s) FROM watched GROUP BY zone"))
    assert starts_s["gate"] == starts_s["yard"] < applied_s and starts_s["copy"] > starts_s["yard"]
    assert (tmp_path / "out" / "cameras" / "cam" / FIRST_VIEW_FILE).exists()
    assert not [record.message for record in caplog.records if record.levelname != "INFO"]
