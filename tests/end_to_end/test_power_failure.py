"""The status `done` is written only after every output file is synced."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import eventcone


def test_outputs_are_synced_before_done_status(drive, working_directory, monkeypatch):
    synced_sizes, unsynced_at_done, fsync, replace = {}, [], os.fsync, os.replace

    def record_fsync(descriptor):
        fsync(descriptor)
        synced_sizes[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    def check_replace(source, target):
        if Path(target).name == "summary.json" and json.loads(Path(source).read_text())["status"] == "done":
            paths = [path for path in Path(target).parent.rglob("*") if path.name not in ("trip.lock", "progress.json")]
            unsynced_at_done.append([p.name for p in paths if synced_sizes.get(p.stat().st_ino) != p.stat().st_size])
            synced_sizes.pop(Path(target).parent.stat().st_ino)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(os, "replace", check_replace)
    eventcone.run(drive.video, out="new/out", exports="kitti", settings={"events.headway_s": 2}, **drive.recorded)
    assert list(Path("new/out/snapshots").rglob("*.jpg"))
    assert unsynced_at_done == [[]]
    assert {Path(name).stat().st_ino for name in (".", "new", "new/out")} <= synced_sizes.keys()


def test_finished_trip_with_empty_tracks_file_is_rerun(drive, working_directory):
    drive.write_video(working_directory / "card/clip.mp4")
    with ThreadPoolExecutor(1) as executor:
        options = {"out": "out", "executor": executor, "preview": False, **drive.recorded}
        eventcone.run("card", **options)
        expected = Path("out/tracks.jsonl").read_text()
        Path("out/trips/clip/tracks.jsonl").write_text("")
        assert eventcone.run("card", **options)["trip_counts"] == {"done": 1}
    assert Path("out/tracks.jsonl").read_text() == expected != ""
