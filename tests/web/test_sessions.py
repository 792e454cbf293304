"""Sign-in, sign-out and expiry."""

import shutil
import time
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead
from threading import Event, Thread
from types import SimpleNamespace

import pytest

from eventcone.web import sessions
from log.log_helpers import read_stored_events
from web.view_helpers import TOKEN, FakeCameras, serve_view

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def sign_in(client):
    """Return the cookie value of a new session."""
    return client.send_request("/api/session", headers=BEARER, method="POST").headers["Set-Cookie"].split(";")[0].split("=")[1]


def make_headers(client, cookie):
    return {"Cookie": f"eventcone-{client.port}={cookie}"}


def sign_out(client, cookie):
    assert client.send_request("/api/session", headers=make_headers(client, cookie), method="DELETE").status == 200


def get_statuses(client, *cookies):
    return [client.send_request("/api/health", headers=make_headers(client, cookie)).status for cookie in cookies]


def test_sign_out_ends_only_its_own_session(tmp_path):
    with serve_view(tmp_path, token=TOKEN) as client:
        first, second = sign_in(client), sign_in(client)
        assert get_statuses(client, first, second) == [200, 200]
        sign_out(client, first)
        assert get_statuses(client, first, second, "\xe9") == [401, 200, 401]
    assert list(tmp_path.iterdir()) == []


def test_cookie_cannot_create_another_session(tmp_path):
    with serve_view(tmp_path, token=TOKEN) as client:
        assert client.send_request("/api/session", headers=make_headers(client, sign_in(client)), method="POST").status == 401


@pytest.mark.parametrize(("age_days", "expected_status"), [(29.9, 200), (30.1, 401)])
def test_session_expires_after_30_days(tmp_path, monkeypatch, age_days, expected_status):
    with serve_view(tmp_path, token=TOKEN) as client:
        cookie = sign_in(client)
        monkeypatch.setattr(sessions, "time", SimpleNamespace(time=lambda: time.time() + age_days * 86400))
        assert get_statuses(client, cookie) == [expected_status]


def test_oldest_session_ends_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSION_COUNT", 2)
    with serve_view(tmp_path, token=TOKEN) as client:
        assert get_statuses(client, *[sign_in(client) for _ in range(3)]) == [401, 200, 200]


def test_site_sessions_survive_a_restart_but_not_sign_out_or_a_new_token(tmp_path):
    with serve_view(tmp_path, FakeCameras("gate"), token=TOKEN) as client:
        active, ended = sign_in(client), sign_in(client)
        sign_out(client, ended)
    saved_text = (tmp_path / sessions.SESSION_FILE_NAME).read_text()
    assert active not in saved_text and TOKEN not in saved_text
    for token, expected_statuses in ((TOKEN, [200, 401]), (TOKEN + "2", [401, 401])):
        with serve_view(tmp_path, FakeCameras("gate"), token=token) as client:
            assert get_statuses(client, active, ended) == expected_statuses


def test_corrupt_session_file_requires_a_new_sign_in(tmp_path, caplog):
    (tmp_path / sessions.SESSION_FILE_NAME).write_text("[")
    with serve_view(tmp_path, FakeCameras("gate"), token=TOKEN) as client:
        assert get_statuses(client, sign_in(client)) == [200]
    assert "must sign in again" in caplog.text


def test_sign_out_on_a_full_disk_survives_a_restart(tmp_path, monkeypatch):
    def fail_sync(descriptor):
        raise OSError(28, "No space left on device")

    with serve_view(tmp_path, FakeCameras("gate"), token=TOKEN) as client:
        cookie = sign_in(client)
        monkeypatch.setattr("os.fsync", fail_sync)
        sign_out(client, cookie)
    with serve_view(tmp_path, FakeCameras("gate"), token=TOKEN) as client:
        assert get_statuses(client, cookie) == [401]


def test_sign_out_aborts_only_that_sessions_download(street_directory, tmp_path):
    directory, size_bytes = shutil.copytree(street_directory, tmp_path / "out"), 64 << 20
    event = next(event for event in read_stored_events(directory) if event["clip"])
    with (directory / event["clip"]).open("r+b") as file:
        file.truncate(size_bytes)  # Larger than the socket buffers, so the response stays open.
    with (
        serve_view(directory, token=TOKEN) as client,
        closing(HTTPConnection("127.0.0.1", client.port, timeout=60)) as first,
        closing(HTTPConnection("127.0.0.1", client.port, timeout=60)) as second,
    ):
        cookies, responses = [sign_in(client), sign_in(client)], []
        for connection, cookie in zip((first, second), cookies, strict=True):
            connection.request("GET", f"/api/events/{event['id']}/clip", headers=make_headers(client, cookie))
            responses.append(connection.getresponse())
        sign_out(client, cookies[0])
        with pytest.raises(IncompleteRead):
            responses[0].read()
        assert len(responses[1].read()) == size_bytes


def test_sign_out_rejects_a_request_in_progress(tmp_path):
    cameras, started, released, responses = FakeCameras("gate"), Event(), Event(), []
    cameras.get_image = lambda *_: started.set() or (released.wait(60) and b"image")
    with serve_view(tmp_path, cameras, token=TOKEN) as client:
        headers = make_headers(client, cookie := sign_in(client))
        thread = Thread(target=lambda: responses.append(client.send_request("/api/picture?camera=gate", headers=headers)))
        thread.start()
        assert started.wait(60)
        sign_out(client, cookie)
        assert get_statuses(client, cookie) == [401]
        released.set()
        thread.join()
    assert responses[0].status == 401
