"""Access control. Every server here listens on loopback."""

import json
import os
import shutil
import socket
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from pydantic import ValidationError

from eventcone.web.local_user import is_own_connection
from eventcone.web.options import WebOptions
from eventcone.web.server import run_server
from eventcone_stages.errors import UsageError
from eventcone_stages.log import schema
from log.log_helpers import read_stored_events, write_stream
from web.view_helpers import TOKEN, FakeCameras, serve_view

BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def token_client(street_directory):
    with serve_view(street_directory, FakeCameras("camera"), token=TOKEN, names=["Cameras.example"]) as client:
        yield client


@pytest.fixture
def directory(street_directory, tmp_path):
    return shutil.copytree(street_directory, tmp_path / "out")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", "0", "192.0.2.7", "cams.example", "127.0.0.1.example"])
def test_non_loopback_host_requires_token(host):
    with pytest.raises(ValidationError, match="a token is required"):
        WebOptions(host=host)
    assert TOKEN not in repr(WebOptions(host=host, token=TOKEN))


def test_default_host_is_loopback_and_proxy_name_requires_token():
    assert WebOptions().host == "127.0.0.1"
    assert [WebOptions(host=host).token for host in ("localhost", "[::1]", "127.0.0.2")] == [None] * 3
    with pytest.raises(ValidationError, match="a token is required"):
        WebOptions(names=["cams.example"])


@pytest.mark.parametrize("token", ["", "hunter2", "hunter2 hunter2 hunter2", "hunter2-ü-hunter2-hunter2"])
def test_invalid_token_is_rejected_without_being_echoed(token):
    with pytest.raises(ValidationError, match="16 to 512") as raised:
        WebOptions(host="0.0.0.0", token=token)
    assert "hunter2" not in str(raised.value)


def test_non_loopback_localhost_is_rejected_before_listening(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, 1, 6, "", ("192.0.2.7", 0))])
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    with pytest.raises(UsageError, match="token is required"), run_server(tmp_path, WebOptions(host="localhost")):
        pass


def test_port_in_use_raises_usage_error(street_client, tmp_path):
    with (
        pytest.raises(UsageError, match=f"port {street_client.port}: Address already in use$"),
        run_server(tmp_path, WebOptions(port=street_client.port)),
    ):
        pass


def test_every_route_requires_token(token_client):
    routes = token_client.send_request("/api/openapi.json", headers=BEARER).json["paths"]
    assert len(routes) > 15
    invalid_headers = [
        {},
        {"Authorization": f"Bearer {TOKEN[:-1]}"},
        {"Authorization": "Bearer \xe9"},
        {"Authorization": TOKEN},
    ]
    invalid_headers.append({"Cookie": f"eventcone-{token_client.port}="})
    for path, methods in (routes | {"/api/openapi.json": ["get"], "/api/session": ["post"]}).items():
        for method in methods:
            target = path.format(key=1, kind="snapshot")
            assert {
                token_client.send_request(target, {"token": TOKEN}, h, method=method.upper()).status for h in invalid_headers
            } == {401}
    assert token_client.send_request("/metrics", headers=BEARER).status == token_client.send_request("/").status == 200


def test_session_cookie_authorizes_and_omits_token(token_client):
    cookie = token_client.send_request("/api/session", headers=BEARER, method="POST").headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert token_client.send_request("/api/events", headers={"Cookie": cookie.split(";")[0]}).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "localhost:80@other.example"},
        {"Host": ""},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_cross_site_requests_are_rejected_even_with_token(street_client, token_client, headers):
    for client in (street_client, token_client):
        for path, body in (("/", None), ("/api/events/1/snapshot", None), ("/api/drawing/rules", {})):
            response = client.send_request(path, headers=headers | BEARER, body=body)
            assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers


def test_cross_site_navigation_opens_only_index_page(street_client):
    link_headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}
    assert [street_client.send_request(path, headers=link_headers).status for path in ("/", "/api/events.csv")] == [200, 403]


def test_proxied_request_requires_token(street_client, token_client):
    proxy_headers = {"X-Forwarded-For": "192.0.2.7"}
    assert street_client.send_request("/api/events", headers=proxy_headers).status == 403
    host_headers = {"Host": "cameras.example", "Origin": "https://cameras.example"}
    assert (
        "Secure"
        in token_client.send_request("/api/session", headers=BEARER | proxy_headers | host_headers, method="POST").headers[
            "Set-Cookie"
        ]
    )
    assert token_client.send_request("/api/events", headers=BEARER | {"Host": "192.0.2.7:8377"}).status == 200


@pytest.mark.parametrize("path", ["/", "/api/events/1/snapshot", "/nothing", "/api/events?limit=x"])
def test_every_response_forbids_framing_and_external_scripts(street_client, path):
    headers = street_client.send_request(path).headers
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(
        headers["Content-Security-Policy"].split("; ")
    )
    assert (headers["X-Content-Type-Options"], headers["Cache-Control"]) == ("nosniff", "no-store")


def test_oversized_body_is_rejected_before_reading(street_client):
    for headers, status in (({"Content-Length": "1000001"}, 413), ({"Transfer-Encoding": "chunked"}, 411)):
        assert street_client.send_request("/api/drawing/rules", headers=headers, method="POST").status == status


def test_file_path_urls_return_404(street_client):
    paths = ["/events.db", "/summary.json", "/camera.yaml", "/static/../app.py", "/static/..%2fapp.py", "/static/.."]
    assert {street_client.send_request(path).status for path in paths} == {404}


def test_log_paths_to_outside_or_configuration_files_return_404(directory):
    (outside := directory.parent / "private.jpg").write_text("private")
    (directory / "site.yaml").write_text("private")
    (directory / "link.jpg").symlink_to(outside)
    (directory / "site.jpg").symlink_to("site.yaml")
    (directory / "loop.jpg").symlink_to("loop.jpg")
    (directory / "up").symlink_to(directory.parent)
    names = ["../private.jpg", str(outside), "link.jpg", "up/private.jpg", "site.yaml", "site.jpg", "loop.jpg", "a\0.jpg"]
    with schema.open_transaction(directory / "events.db") as db:
        db.executemany("UPDATE events SET snapshot = ?2, clip = ?2 WHERE id = ?1", enumerate(names, 1))
    for name in ("preview.mp4", "calibration.jpg"):
        (directory / name).unlink(missing_ok=True)
        (directory / name).symlink_to(outside)
    with serve_view(directory) as client:
        for event_id in range(1, len(names) + 1):
            assert client.get_json(f"/api/events/{event_id}")["snapshot_url"] is None
            assert {client.send_request(f"/api/events/{event_id}/{kind}").status for kind in ("snapshot", "clip")} == {404}
        for kind in ("preview", "calibration"):
            assert client.send_request(f"/api/recordings/{kind}", {"name": "clip.mp4"}).status == 404
        assert client.send_request(f"/api/events/{len(names) + 1}/snapshot").body.startswith(b"\xff\xd8")


def test_summary_path_outside_directory_returns_404(directory, street_directory):
    trips = [{"name": "a", "folder": str(street_directory)}, {"name": "b", "folder": "."}]
    (directory / "summary.json").write_text(json.dumps({"trips": trips}))
    with serve_view(directory) as client:
        assert [client.send_request("/api/recordings/calibration", {"name": name}).status for name in "ab"] == [404, 200]


def test_blur_people_hides_earlier_unblurred_media(directory):
    event_id = next(event["id"] for event in read_stored_events(directory) if event["clip"] and event["snapshot"])
    paths = [f"/api/events/{event_id}/snapshot", f"/api/events/{event_id}/clip"]
    paths += ["/api/drawing/still?name=clip.mp4", "/api/recordings/calibration?name=clip.mp4"]
    with serve_view(directory, blur_people=True) as client:
        assert [client.send_request(path).status for path in paths] == [404] * 4
        with schema.open_transaction(directory / "events.db") as db:
            db.execute("UPDATE streams SET blurred = 1")
        assert [client.send_request(path).status for path in paths] == [200] * 4


def test_camera_that_starts_blurring_hides_its_unblurred_media(directory):
    with serve_view(directory) as client:
        statuses = []
        for camera in ("other", "camera"):
            write_stream(directory / "events.db", camera, [], camera=camera, blurred=True)
            statuses.append(client.send_request("/api/events/1/snapshot").status)
    assert statuses == [200, 404]


def test_responses_and_tracebacks_redact_passwords(tmp_path, caplog):
    url, cameras = "rtsp://admin:s3cr@t/#%@gate.example/main", FakeCameras("gate")
    write_stream(tmp_path / "events.db", url, [(1, "outage", {"direction": f"{url} is silent"})])
    cameras.states["gate"] |= {"state": "outage", "reason": f"cannot open {url}"}
    cameras.get_image = lambda *_: {}[url]
    with serve_view(tmp_path, cameras) as client:
        for path in ("/api/health", "/api/events", "/api/events/1", "/api/events.csv"):
            assert b"s3cr" not in (body := client.send_request(path).body) and b"rtsp://***@gate.example" in body
        response = client.send_request("/api/picture?camera=gate")
    assert response.status == 500 and b"s3cr" not in response.body
    assert "KeyError" in caplog.text and "s3cr" not in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="it creates a socket as another Linux user")
def test_view_without_token_refuses_other_local_users(street_directory, monkeypatch):
    def request_as_other_user(path):
        if os.getuid() == 0:
            os.seteuid(65534)
            connection = socket.socket()
            os.seteuid(0)
        else:
            monkeypatch.setattr("eventcone.web.local_user.os", SimpleNamespace(getuid=lambda: -1))
            connection = socket.socket()
        with connection:
            connection.connect(("127.0.0.1", urlsplit(server.url).port))
            connection.sendall(f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            return int(connection.recv(100).split()[1])

    with run_server(street_directory, WebOptions(port=0), FakeCameras("camera")) as server:
        paths = ["/api/events", "/api/picture?camera=camera", "/api/events/1/snapshot", "/metrics", "/api/health"]
        assert [request_as_other_user(path) for path in paths] == [403, 403, 403, 200, 200]


def test_own_connection_is_recognised_without_the_linux_socket_table(monkeypatch):
    monkeypatch.setattr("eventcone.web.local_user.sys", SimpleNamespace(platform="darwin"))
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        assert is_own_connection(client.getsockname()[1], listener.getsockname()[1])
        assert not is_own_connection(1, listener.getsockname()[1])
