import os
import shutil
import time
from contextlib import closing
from datetime import UTC

import pytest

from eventcone.service.alerts.options import Alert
from eventcone.service.alerts.outbox import Outbox
from eventcone.service.camera_state import CameraStateStore
from eventcone.service.retention import DAY_S, Retention, RetentionLimits
from eventcone.service.service import Service
from eventcone.service.site import Site, SiteOptions
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.log.reader import Log
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.messages import Events, Stamp
from eventcone_stages.messages.events import Event, Watch
from live_servers import WebServer
from report.report_helpers import make_street_rules, make_street_scene, write_scene_log

NOW_S = time.time()


@pytest.fixture
def add_media_event(tmp_path, write_event):
    """Returns a function that logs an event `days` ago, with a snapshot and a clip."""

    def add_event(days, snapshot_bytes=10, clip_bytes=10):
        event_id = write_event(utc_s=NOW_S - days * DAY_S)
        for column, suffix, size in [("snapshot", "jpg", snapshot_bytes), ("clip", "mp4", clip_bytes)]:
            path = tmp_path / f"{column}s" / "0000" / f"{event_id:07d}-crossed.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(bytes(size))
            os.utime(path, (NOW_S - days * DAY_S,) * 2)
            write_event.writers["gate"].attach_media(column, path, {event_id: 0.0})
        return event_id

    return add_event


def list_retained_events(directory, **limits):
    """Apply `limits`; return (has snapshot, has clip) by event id. Asserts no orphan file and no dangling path."""
    retention = Retention(directory, RetentionLimits(**limits))
    retention.apply_limits(NOW_S)
    retention.close()
    with Log(directory) as log:
        rows = list(log.events())
    referenced = {row[column] for row in rows for column in ("snapshot", "clip")} - {None}
    assert referenced == {path.relative_to(directory).as_posix() for path in directory.glob("*/0000/0*")}
    return {row["id"]: (bool(row["snapshot"]), bool(row["clip"])) for row in rows}


def measure_disk_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def test_age_limit_deletes_media_then_events_but_no_user_files(tmp_path, add_media_event, write_event):
    _, middle, new = add_media_event(40), add_media_event(10), add_media_event(1)
    crashed_id = write_event("left", NOW_S - 50 * DAY_S)
    names = [f"clips/0000/{crashed_id:07d}-left.part", f"clips/0000/{crashed_id:07d}-left.mp4"]
    names += [f"snapshots/0000/{crashed_id:07d}-left.jpg", "tracks.previous.jsonl", "clips/0000/mine.mp4"]
    for name in names:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (NOW_S - 50 * DAY_S,) * 2)
    assert list_retained_events(tmp_path, days=30, picture_days=7) == {middle: (False, False), new: (True, True)}
    assert [(tmp_path / name).exists() for name in names] == [False, False, False, False, True]


def test_size_limit_deletes_oldest_clips_and_keeps_events(tmp_path, add_media_event):
    event_ids = [add_media_event(20 - day, 5_000, 200_000) for day in range(20)]
    retained = list_retained_events(tmp_path, gigabytes=0.002)
    clips = [retained[event_id][1] for event_id in event_ids]
    assert all(snapshot for snapshot, _ in retained.values())
    assert clips == sorted(clips) and sum(clips) == 8
    assert measure_disk_bytes(tmp_path) < 2e6


def test_size_limit_without_media_deletes_oldest_events(tmp_path, add_media_event, write_event):
    add_media_event(21)
    events = [Event("crossed", Stamp(0, 0.0, utc_s=NOW_S - 100 * n)) for n in range(15_000, 0, -1)]
    event_ids = write_event.writers["gate"].write((), Events(tuple(events)))
    assert measure_disk_bytes(tmp_path) > 2e6
    retained = list_retained_events(tmp_path, gigabytes=0.001)
    assert 2000 < len(retained) < 10_000 and list(retained) == event_ids[-len(retained) :]
    assert measure_disk_bytes(tmp_path) < 1.05e6


def test_deleted_interval_stays_unobserved_while_camera_writes(tmp_path, defer_close):
    start_s, old, writer = (
        NOW_S - 2 * DAY_S,
        LogWriter(tmp_path / "events.db"),
        defer_close(LogWriter(tmp_path / "events.db")),
    )
    old.begin_stream("gate before", "gate")
    old.close()
    writer.begin_stream("gate now", "gate")
    stamps = [Stamp(n, 2.0 * n, utc_s=start_s + 2 * n) for n in range(DAY_S)]
    writer.write((), Events((Event("left", stamps[0]),), tuple(Watch(stamp, ("",)) for stamp in stamps[:-1])))
    assert list_retained_events(tmp_path, days=1) == {}
    writer.write((), Events((Event("left", stamps[-1]),), (Watch(stamps[-1], ("",)),)))
    with Log(tmp_path) as log:
        assert [(span["start_s"], span["end_s"]) for span in log.list_observed_intervals()] == [
            (NOW_S - DAY_S, pytest.approx(NOW_S))
        ]
        assert ([stream["name"] for stream in log.list_streams()], log.count_events()) == (["gate now"], 1)


def create_old_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(bytes(600_000))
    for path in directory.rglob("*"):
        os.utime(path, (NOW_S - 60 * DAY_S,) * 2)
    return [directory / name for name in names]


def apply_retention(directory, *times_s, **limits):
    with closing(Retention(directory, RetentionLimits(**limits))) as retention:
        for time_s in times_s or [NOW_S]:
            retention.apply_limits(time_s)


@pytest.mark.parametrize("limits", [{"days": 30}, {"days": 999, "gigabytes": 0.001}], ids=["age", "size"])
def test_user_files_survive_even_with_log_file_names(tmp_path, add_media_event, write_event, limits):
    logged_id, no_media_id = add_media_event(40, 2_000_000, 2_000_000), write_event(utc_s=NOW_S - 40 * DAY_S)
    (tmp_path / "site.lock").touch()
    CameraStateStore(tmp_path / "events.db", "gate.1", CameraFile())
    empty_directories = [tmp_path / "clips" / name for name in ("2025-empty", "2025", "0001")]
    for directory in empty_directories:
        directory.mkdir()
    user_files = create_old_files(
        tmp_path,
        *("clips/2024-holiday/20240101-beach.mp4", "snapshots/1st-floor/01-door.jpg", "clips/2024/2024001-left.mp4"),
        *("clips/0000/0000012-crossed.mp4", "clips/0000/0000012-crossed.part", "snapshots/0000/0000012-crossed.jpg"),
        *(f"clips/0000/{no_media_id:07d}-crossed.mp4", f"clips/0000/{logged_id:07d}-crossed.part"),
        *(f"clips/00000/{logged_id:07d}-crossed.mp4", "tracks.jsonl", "cameras/backup/tracks.jsonl"),
    )
    [track_file] = create_old_files(tmp_path, "cameras/gate%2E1/tracks.jsonl")
    os.truncate(track_file, 2_000_000)
    os.utime(track_file, (NOW_S - 60 * DAY_S,) * 2)
    apply_retention(tmp_path, NOW_S, NOW_S + 3600, **limits)
    assert [path for path in user_files + empty_directories if not path.exists()] == []
    assert not track_file.exists() and not list(tmp_path.glob(f"*/0000/{logged_id:07d}-crossed.[jm]p*"))


@pytest.mark.parametrize(
    "link_name",
    ["clips", "clips/0000", "clips/0000/0000001-crossed.mp4", "cameras", "cameras/gate", "cameras/gate/tracks.jsonl"],
)
def test_symbolic_links_are_not_followed(tmp_path, tmp_path_factory, add_media_event, caplog, link_name):
    add_media_event(40)
    (tmp_path / "site.lock").touch()
    CameraStateStore(tmp_path / "events.db", "gate", CameraFile())
    paths = create_old_files(tmp_path, "clips/0000/0000001-crossed.mp4", "cameras/gate/tracks.jsonl")
    link = tmp_path / link_name
    link.symlink_to(shutil.move(link, tmp_path_factory.mktemp("outside")))
    apply_retention(tmp_path)
    assert [path.exists() for path in paths] == [path.is_relative_to(link) for path in paths]
    assert ("is a symbolic link" in caplog.text) == (link_name in ("clips", "clips/0000"))


def test_everything_that_the_log_stage_wrote_is_deleted(tmp_path):
    write_scene_log(tmp_path, make_street_scene(), make_street_rules("gate"), live_stream=object())
    assert list(tmp_path.glob("clips/*/*.mp4")) and list(tmp_path.glob("snapshots/*/*.jpg"))
    with Log(tmp_path) as log:
        expiry_s = max(time.time(), log.list_streams()[0]["end_s"]) + 31 * DAY_S
    apply_retention(tmp_path, expiry_s)
    assert [*tmp_path.glob("clips/*"), *tmp_path.glob("snapshots/*")] == []


def test_deleting_unsent_alerts_is_logged_for_uncollected_events(tmp_path, write_event, defer_close, caplog):
    webhook = defer_close(WebServer())
    webhook.status = lambda alert: 503
    (tmp_path / "site.lock").touch()
    alerts = {"night": Alert(webhook=webhook.url)}
    Outbox(tmp_path / "events.db", alerts, UTC).close()
    write_event(utc_s=NOW_S - 40 * DAY_S), write_event(utc_s=NOW_S - 35 * DAY_S), write_event()
    Service(Site(tmp_path, [], SiteOptions(web=None, alerts=alerts))).run()
    assert "2 alerts of night were still unsent" in caplog.text
