import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote, urlsplit

import pytest

from eventcone_stages.errors import InputError
from eventcone_stages.log import schema
from eventcone_stages.log.merge import delete_stream, merge
from eventcone_stages.log.reader import Log
from log.log_helpers import read_stored_events, write_events, write_stream

WRITER = [sys.executable, str(Path(__file__).with_name("log_helpers.py"))]
UNSHARE = ["unshare", "--mount", "--map-root-user"]


def is_log_intact(directory):
    with Log(directory) as log:
        return log.db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_committed_events_survive_sigkill_and_log_stays_writable(tmp_path):
    committed = set()
    for count in (100_001, 100_002):
        with subprocess.Popen([*WRITER, tmp_path, str(count), "0"], stdout=subprocess.PIPE, text=True) as writer:
            committed |= {int(writer.stdout.readline()) for _ in range(150)}
            writer.kill()
            committed |= set(map(int, writer.stdout))
        assert committed <= {event["id"] for event in read_stored_events(tmp_path)}
        assert is_log_intact(tmp_path)
    with Log(tmp_path) as log:
        assert [stream["finished"] for stream in log.list_streams()] == [0, 0]


@pytest.fixture
def run_on_small_disk(tmp_path):
    """Runs a shell script in a private 6 MB file system, and copies the resulting files out."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=6m tmpfs {shlex.quote(str(disk))}"
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "sh", "-c", mount], check=False).returncode:
        pytest.skip("a full disk needs Linux user namespaces")

    def run_script(script):
        command = f"{mount} && cd {shlex.quote(str(disk))} && {{ {script}; cp -r . ../copy; }}"
        paths = {"PYTHONPATH": str(Path(__file__).parents[1])}
        return subprocess.run([*UNSHARE, "sh", "-c", command], capture_output=True, text=True, env=os.environ | paths)

    return run_script


def test_full_disk_evicts_clips_then_fails_without_losing_committed_events(run_on_small_disk, tmp_path):
    query = shlex.join([sys.executable, "-m", "eventcone", "events", ".", "--format", "jsonl"])
    result = run_on_small_disk(f"{shlex.join(WRITER)} . 100000 450000; cat /dev/zero > rest; {query} > ../read.jsonl")
    committed = list(map(int, result.stdout.split()))
    assert "the disk is full; the events committed so far are safe" in result.stderr
    assert len(committed) > 150  # Without evicting the clips, about 30 would fit.
    read_while_full = [json.loads(line) for line in (tmp_path / "read.jsonl").read_text().splitlines()]
    assert [event["id"] for event in read_while_full] == committed
    assert not any(event["clip"] for event in read_while_full)
    assert not list((tmp_path / "copy" / "clips").iterdir())
    assert is_log_intact(tmp_path / "copy")


def test_full_disk_discards_clips_and_keeps_events(run_on_small_disk, tmp_path):
    (tmp_path / "noisy.py").write_text("""
import numpy as np
from pathlib import Path
from events.scripted_scenes import MIDLINE, get_ground_truth, make_pedestrian, make_site_scene, to_tracks
from log.log_helpers import run_log_stage
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.messages import Frame
from eventcone_stages.media.image import ArrayImage
scene = make_site_scene(make_pedestrian(*[(2 * k, 2 * (-1) ** k, 15) for k in range(5)]), seconds=8)
noise = np.random.default_rng(0).integers(0, 256, (5, 360, 640, 3), np.uint8)
frames = lambda index: Frame(scene.stamp(index), (640, 360), ArrayImage(noise[index % 5]))
tracks = to_tracks(get_ground_truth(scene))
print(run_log_stage(Path(), SiteEvents(lines={"gate": MIDLINE}), tracks, frames, reserve_mb=0).damage)
""")
    result = run_on_small_disk(f"head -c 4000000 /dev/zero > rest; {shlex.quote(sys.executable)} ../noisy.py")
    assert "clips and snapshots were discarded" in result.stdout, result.stderr
    events = read_stored_events(tmp_path / "copy")
    assert [event["type"] for event in events] == ["appeared", *["crossed"] * 4, "left"]
    referenced = {event[column] for event in events for column in ("snapshot", "clip")} - {None}
    assert referenced == {p.relative_to(tmp_path / "copy").as_posix() for p in (tmp_path / "copy").glob("*/*/*")}


def test_concurrent_writers_create_and_share_one_log(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda count: write_events(tmp_path, count, 0), (30, 31, 32)))
    assert len({event["id"] for event in read_stored_events(tmp_path)}) == 93


def test_merge_is_idempotent(tmp_path):
    target, trips = tmp_path / "events.db", [tmp_path / "trips" / name for name in "ab"]
    for trip, count in zip(trips, (2, 3), strict=True):
        trip.mkdir(parents=True)
        write_events(trip, count, 10)
        merge(target, trip)
    write_events(trips[0], 2, 10)
    for trip in trips:
        merge(target, trip / "events.db")
    events = read_stored_events(target)
    assert sorted(event["stream"] for event in events) == ["feed-2"] * 2 + ["feed-3"] * 3
    assert all((tmp_path / event["clip"]).is_file() and event["snapshot"] is None for event in events)
    delete_stream(target, "feed-3")
    assert len(read_stored_events(target)) == 2


def test_closed_log_is_a_single_file(tmp_path):
    write_stream(tmp_path / "events.db", "a", [(1, "left", {})])
    assert len(read_stored_events(tmp_path)) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["events.db"]


def test_incompatible_file_raises_input_error_and_is_unchanged(tmp_path):
    (tmp_path / "text.db").write_text("not a database, though long enough to have a header" * 9)
    sqlite3.connect(tmp_path / "other.db").executescript("CREATE TABLE t (x)").connection.close()
    write_stream(tmp_path / "newer.db", "a", [])
    sqlite3.connect(tmp_path / "newer.db").executescript("PRAGMA user_version = 9").connection.close()
    expected_messages = {"text.db": "not a database", "other.db": "not an eventcone log", "newer.db": "version 9"}
    for name, expected in expected_messages.items():
        original_bytes = (tmp_path / name).read_bytes()
        for open_log in (Log, lambda path: write_stream(path, "a", [])):
            with pytest.raises(InputError, match=f"{name}.*{expected}"):
                open_log(tmp_path / name)
        assert (tmp_path / name).read_bytes() == original_bytes
    with pytest.raises(InputError, match="no event log here"):
        Log(tmp_path)


def test_merging_never_uses_write_ahead_logging(tmp_path):
    """A second host cannot open a log in that mode, and an open connection would keep the log in it."""
    write_stream(tmp_path / "trip.db", "a", [(1, "left", {})])
    with schema.open_transaction(tmp_path / "events.db") as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)
    merge(tmp_path / "events.db", tmp_path / "trip.db")
    assert len(read_stored_events(tmp_path)) == 1


@pytest.mark.parametrize("path", [r"\\nas\share\a b\events.db", r"C:\results #1\events.db"])
def test_windows_path_gives_uri_with_empty_authority(path):
    uri = urlsplit(schema.make_uri(PureWindowsPath(path)))
    assert (uri.netloc, uri.query) == ("", "mode=rw")
    assert PureWindowsPath(unquote(uri.path).replace("/C:", "C:")) == PureWindowsPath(path)
