"""A camera's outages across restarts of the service, in its health and in the log."""

from types import SimpleNamespace

import pytest

from eventcone.service import outages
from eventcone.service.camera_runner import CameraContext
from eventcone.service.supervisor import CameraSupervisor
from eventcone_stages.log.reader import Log

STOPPED, DOWN, REFUSED = "the service was stopped", "the service was down", "connection refused"


@pytest.fixture
def run_service(tmp_path, monkeypatch):
    """Returns a function that starts at `start_s`, receives (state, last frame time) reports, and returns the health."""

    def run_reports(start_s, *reports, is_killed=False):
        monkeypatch.setattr(outages, "time", SimpleNamespace(time=lambda: start_s))
        recorder = outages.OutageRecorder(tmp_path / "events.db", "gate", "rtsp://gate")
        camera = SimpleNamespace(name="gate", stream_options=SimpleNamespace(display_name="rtsp://gate"))
        supervisor = CameraSupervisor(camera, CameraContext(None, None, 0), recorder, 15)
        for state, frame_s in reports:
            supervisor.record_report({"state": state, "reason": REFUSED * (state == "outage"), "last_frame_utc_s": frame_s})
        if not is_killed:
            recorder.begin_outage(STOPPED)
        recorder.close()
        return supervisor.get_health()

    return run_reports


def read_events(directory):
    with Log(directory) as log:
        return [(event["type"], event["utc_s"], event["direction"], event["duration_s"]) for event in log.events()]


@pytest.mark.parametrize("is_killed", [False, True])
def test_camera_outage_keeps_start_and_reason_across_restart(run_service, tmp_path, is_killed):
    before = run_service(100, ("live", 110), ("outage", 150), is_killed=is_killed)
    after = run_service(200, ("outage", None), is_killed=is_killed)
    assert [(health["since_s"], health["reason"]) for health in (before, after)] == [(150, REFUSED)] * 2
    run_service(300, ("live", 310), is_killed=True)
    assert read_events(tmp_path) == [("outage", 150, REFUSED, None), ("restored", 310, REFUSED, 160)]


def test_camera_that_fails_while_service_is_stopped_gets_one_outage_of_its_own(run_service, tmp_path):
    run_service(100, ("live", 150))
    run_service(180)
    assert [run_service(start_s, ("outage", None))["since_s"] for start_s in (200, 250)] == [200, 200]
    run_service(300, ("live", 310), ("live", 320), is_killed=True)
    run_service(400, ("live", 410), is_killed=True)
    assert read_events(tmp_path) == [
        *(("outage", 150, STOPPED, None), ("outage", 200, REFUSED, None), ("restored", 310, REFUSED, 160)),
        *(("outage", 310, DOWN, None), ("restored", 410, DOWN, 100)),
    ]
