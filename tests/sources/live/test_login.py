"""How often a camera is sent a wrong password, and which host receives it."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from camera_mocks import MockCamera
from eventcone.service.probe import probe_cameras
from eventcone.service.site import read_site
from eventcone_stages.sources.live.connection import LoginError, StreamError, decode_stream
from eventcone_stages.sources.live.login import LoginState
from eventcone_stages.sources.live.options import StreamOptions
from eventcone_stages.sources.live.stream import LiveStream
from live_servers import SOURCE_ONLY_CONFIG, SiteProcess, wait_until

pytestmark = pytest.mark.filterwarnings("error:The demuxer did not use")


@pytest.mark.parametrize(("scheme", "status"), [("http", 401), ("http", 403), ("rtsp", 401)])
@pytest.mark.parametrize("password", ["wrong", "wr%40ng"])
def test_wrong_password_stays_below_the_lockout_threshold(defer_close, monkeypatch, scheme, status, password):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr("eventcone_stages.sources.live.login.time", clock)
    camera, login_state, login_times_s = defer_close(MockCamera("me:right", refusal_status=status)), LoginState(), []
    options = StreamOptions(input=f"{scheme}://me:{password}@127.0.0.1:{camera.port}/main")
    for _ in range(8):
        with pytest.raises(LoginError):
            next(decode_stream(options, login_state=login_state))
        login_times_s += [clock.now_s] * (len(camera.logins) - len(login_times_s))
        assert login_state.get_remaining_backoff_s() >= 30
        clock.now_s += login_state.get_remaining_backoff_s()
    assert len(login_times_s) >= 8
    assert all(fifth - first > 1800 for first, fifth in zip(login_times_s, login_times_s[4:], strict=False))


def test_stream_backs_off_after_rejected_login_and_recovers(defer_close, monkeypatch):
    monkeypatch.setattr("eventcone_stages.sources.live.login.LOGIN_BACKOFF_S", (1.5,))
    camera = defer_close(MockCamera("me:old"))
    start_time_s = time.monotonic()
    live_stream = defer_close(LiveStream(StreamOptions(input=f"http://me:new@127.0.0.1:{camera.port}"), start_time_s))
    live_stream.start()
    wait_until(lambda: camera.logins and live_stream.error)
    camera.login = "me:new"
    assert live_stream.wait_for_size(30) == (160, 120)
    assert time.monotonic() - start_time_s >= 1.5
    assert live_stream.login_state.history.failure_count == 0


def test_site_shares_backoff_between_channels_and_keeps_it_across_process_restarts(defer_close, tmp_path):
    camera, recorder = defer_close(MockCamera("me:right")), defer_close(MockCamera("me:right"))
    channels = {f"channel{index}": f"http://me:wrong@127.0.0.1:{recorder.port}/{index}" for index in range(2)}
    cameras = channels | {"gate": f"http://me:wr%40ng@127.0.0.1:{camera.port}"}
    service = defer_close(SiteProcess(tmp_path, {"defaults": {"config": SOURCE_ONLY_CONFIG}, "cameras": cameras}))
    assert all("refused" in service.wait_for_state(name, "outage")["reason"] for name in channels)
    assert recorder.logins == ["me:wrong"]
    os.kill(service.wait_for_state("gate", "outage")["pid"], signal.SIGKILL)
    wait_until(lambda: (health := service.get_health("gate"))["restarts"] and "refused" in health["reason"])
    assert camera.logins == ["me:wr@ng", "me:wr%40ng"]


def test_concurrent_channels_stay_below_the_lockout_threshold(defer_close, monkeypatch, tmp_path):
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr("eventcone_stages.sources.live.login.time", clock)
    recorder, login_times_s = defer_close(MockCamera("me:right")), []
    options = StreamOptions(input=f"http://me:wrong@127.0.0.1:{recorder.port}/main")
    states = [LoginState(tmp_path / f"{index}.json") for index in range(16)]

    def connect_channel(state):
        with pytest.raises(LoginError):
            next(decode_stream(options, login_state=state))

    for _ in range(8):
        with ThreadPoolExecutor(len(states)) as pool:
            list(pool.map(connect_channel, states))
        login_times_s += [clock.now_s] * (len(recorder.logins) - len(login_times_s))
        clock.now_s += min(state.get_remaining_backoff_s() for state in states)
    assert login_times_s == [0, 30, 330, *range(2190, 10_000, 1860)]


def test_refusal_delays_other_channels_only_if_it_concerns_the_password(tmp_path):
    forbidden, first, second = (LoginState(tmp_path / f"{index}.json") for index in range(3))
    forbidden.record_login(0, is_accepted=False)
    assert 0 < first.get_remaining_backoff_s() < forbidden.get_remaining_backoff_s() - 1
    first.record_login(0, is_accepted=True)
    forbidden.record_login(0, is_accepted=False)
    assert second.get_remaining_backoff_s() == 0 and forbidden.get_remaining_backoff_s() > 290
    first.record_login(0, is_accepted=False)
    assert second.get_remaining_backoff_s() > 25


def test_reconnection_starts_with_the_accepted_login(defer_close):
    camera, login_state = defer_close(MockCamera("me:a%41")), LoginState()
    for _ in range(3):
        next(
            defer_close(decode_stream(StreamOptions(input=f"http://me:a%41@127.0.0.1:{camera.port}"), login_state=login_state))
        )
    assert camera.logins == ["me:aA", "me:a%41", "me:a%41", "me:a%41"]


def test_probe_sends_a_wrong_password_once_per_account(defer_close, tmp_path, monkeypatch):
    monkeypatch.setattr("eventcone.service.probe.PROBE_DURATION_S", 0.1)
    recorder = defer_close(MockCamera("me:right"))
    entries = (
        f"  camera{index}: http://me:{password}@127.0.0.1:{recorder.port}/{index}\n"
        for index, password in enumerate(["wrong", "right", "wrong", "wrong", "right"])
    )
    (tmp_path / "site.yaml").write_text("cameras:\n" + "".join(entries))
    results = probe_cameras(read_site(tmp_path / "site.yaml", {}).cameras)
    assert [is_usable for is_usable, _ in results.values()] == [False, True, False, False, True]
    assert "password was refused" in results["camera0"][1] and "refused for camera0" in results["camera3"][1]
    assert recorder.logins.count("me:wrong") == 1


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_redirect_does_not_forward_the_password(defer_close, scheme):
    other_host = defer_close(MockCamera("other:login"))
    camera = defer_close(MockCamera("me:secret", redirect_url=f"{scheme}://localhost:{other_host.port}/main"))
    with pytest.raises(StreamError):
        next(decode_stream(StreamOptions(input=f"{scheme}://me:secret@127.0.0.1:{camera.port}/main")))
    assert other_host.targets and not other_host.logins
