"""The live commands, run as processes against real servers."""

import json
import os
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest

import eventcone
from eventcone.service.service import Service
from eventcone.service.site import read_site
from eventcone_stages.errors import InputError, UsageError
from live_servers import PASSWORD, SOURCE_ONLY_CONFIG, ManagedProcess, SiteProcess, WebServer, find_password_leaks, wait_until

DETECTOR = "fake_live_stages:StaticBoxDetector"
OTHER_SITE = "out: out\nweb: null\ncameras: {c: clip.mp4}"


def query_events(service, camera):
    sql = "SELECT type, direction, track FROM events WHERE camera = ? ORDER BY clock_s, type = 'outage', id"
    return service.query_rows(sql, camera)


def test_site_recovers_from_faults_and_exits_on_sigterm(rtsp_server, pattern_videos, defer_close, tmp_path):
    camera, webhook, crash = (
        defer_close(rtsp_server.publish(pattern_videos["libx264"], "cam")),
        defer_close(WebServer()),
        tmp_path / "crash",
    )
    rtsp_server.wait_for_publisher("cam")
    cameras = {"a": {"source": rtsp_server.make_url("cam", "${CAMERA_PASSWORD}"), "detections": {"crash": str(crash)}}}
    cameras["../b"] = {"source": "testsrc=size=320x240:rate=10,realtime", "frame": {"driver": "lavfi"}}
    defaults = {"detections": {"use": DETECTOR}, "frame": {"stall_s": 1.5}}
    site = {"defaults": defaults, "cameras": cameras, "hang_s": 3, "alerts": {"all": {"webhook": webhook.url}}}
    service = defer_close(SiteProcess(tmp_path, site))

    def wait_for_appearances(count):
        wait_until(lambda: [row[0] for row in query_events(service, "a")].count("appeared") == count, 180)

    wait_for_appearances(1)
    jpeg = wait_until(lambda: service.get_response("/api/picture?camera=a")[1])
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape == (360, 732, 3)
    assert not find_password_leaks(*Path("/proc").glob(f"{service.get_health('a')['pid']}/cmdline"))
    (tmp_path / "other.yaml").write_text(OTHER_SITE)
    with pytest.raises(UsageError, match="in use by another"):
        Service(read_site(tmp_path / "other.yaml")).run()

    camera.suspend()
    wait_until(lambda: ("left", "recording ended", 1) in query_events(service, "a"))
    camera.resume()
    wait_for_appearances(2)
    crash.touch()
    service.wait_for_state("a", "outage")
    crash.unlink()
    wait_for_appearances(3)
    os.kill(service.get_health("a")["pid"], signal.SIGSTOP)
    wait_for_appearances(4)
    assert [row[0] for row in query_events(service, "../b")] == ["appeared"]

    service.close()
    service.start()
    wait_for_appearances(5)
    assert service.terminate() == 0

    events = query_events(service, "a")
    reasons = [direction for name, direction, _ in events if name == "outage"]
    patterns = ["no pictures|not answer", "failed with ***", "stopped responding", "was down", "was stopped"]
    assert len(reasons) == len(patterns), reasons
    assert all(
        any(part in actual for part in expected.split("|")) for actual, expected in zip(reasons, patterns, strict=True)
    ), reasons
    assert [name for name, *_ in events if name in ("outage", "restored")] == ["outage", "restored"] * 4 + ["outage"]
    ids = [track for name, _, track in events if name == "appeared"]
    assert ids == sorted(set(ids)) and ids[:2] == [1, 2]
    assert ("left", "recording ended", ids[-1]) in events
    assert {alert["event"]["id"] for alert in webhook.alerts} == {
        event_id for (event_id,) in service.query_rows("SELECT id FROM events")
    }
    assert "Traceback" in service.stderr_path.read_text() and not find_password_leaks(
        service.output_directory, service.stderr_path
    )
    assert not (tmp_path / "out" / "b").exists()


def test_run_processes_stream_until_sigterm(rtsp_server, pattern_videos, defer_close, tmp_path):
    defer_close(rtsp_server.publish(pattern_videos["libx264"], "cam"))
    directory, command = (
        tmp_path / "out",
        [sys.executable, "-m", "eventcone", "run", rtsp_server.make_url("cam"), "--config", "live"],
    )
    settings = ["--out", directory, "--set", f"detections.use={DETECTOR}"]
    run = defer_close(ManagedProcess([*command, *settings], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
    wait_until(lambda: (directory / "tracks.jsonl").exists() or run.process.poll(), 180)
    run.process.terminate()
    output = run.process.communicate(timeout=30)[0]
    assert (run.process.returncode, PASSWORD in output, find_password_leaks(directory)) == (0, False, [])
    summary = json.loads((directory / "summary.json").read_text())
    lines = [json.loads(line) for line in (directory / "tracks.jsonl").read_text().splitlines()]
    assert (summary["events"]["appeared"], summary["events"]["left"]) == (1, 1)
    assert lines[-1]["frame"] == summary["frames"] - summary["idle_frames"] - 1 and "dropped_frames" in summary
    assert (directory / "report.html").exists() and (directory / "camera.yaml").exists()


def test_wrong_password_fails_run_without_output(rtsp_server, tmp_path):
    with pytest.raises(InputError, match=r"^rtsp://127.0.0.1:\d+: the user name or password was refused"):
        eventcone.run(rtsp_server.make_url("cam", "wrong"), out=tmp_path / "out", config=SOURCE_ONLY_CONFIG)
    assert not (tmp_path / "out").exists()


def test_track_plays_file_in_real_time_with_built_in_detector():
    campus = Path(__file__).parents[2] / "sample_videos" / "campus.mp4"
    frames = list(islice(eventcone.track(campus, config="live", lag_s=0), 8))
    assert [frame.stamp.index for frame in frames] == list(range(8))
    assert "pedestrian" in frames[-1].labels


def test_site_rejects_output_directory_of_a_recording(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "events.db").touch()
    (tmp_path / "site.yaml").write_text(OTHER_SITE)
    with pytest.raises(UsageError, match="of another run"):
        Service(read_site(tmp_path / "site.yaml")).run()
