"""Real cameras, servers and receivers on loopback, for the tests and the benchmark of live cameras."""

import base64
import hashlib
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import quote

USER, PASSWORD = "viewer", "s3@c#r%e/t"
SOURCE_ONLY_CONFIG = str(Path(__file__).with_name("source_only.yaml"))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_s=300):
    """Poll `condition` for up to `timeout_s`, and return its first truthy value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition is still false after {timeout_s} s")
        time.sleep(0.05)
    return value


def is_port_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class ManagedProcess:
    """A process that can be killed, suspended and restarted."""

    def __init__(self, command, port=None, **options):
        self.command, self.port, self._options = list(map(str, command)), port, options
        self.start()

    def start(self):
        null_streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self.process = subprocess.Popen(self.command, **null_streams | self._options)
        wait_until(lambda: not self.port or is_port_listening(self.port))

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.process.kill()
        self.process.wait()


class RtspServer(ManagedProcess):
    """mediamtx, which requires `PASSWORD` from readers. With `certificate`, it also serves RTSPS on `tls_port`."""

    def __init__(self, directory, certificate=None):
        port, digest = find_free_port(), base64.b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
        settings = dict.fromkeys(("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"), False)
        settings |= {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "readTimeout": "60s"}
        if certificate:
            self.tls_port = find_free_port()
            settings |= {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{self.tls_port}"}
            settings |= {"rtspServerCert": str(certificate), "rtspServerKey": str(certificate.with_suffix(".key"))}
        settings["paths"] = {"all_others": {}}
        settings["authInternalUsers"] = [
            {"user": USER, "pass": f"sha256:{digest}", "permissions": [{"action": "read"}]},
            {"user": "any", "permissions": [{"action": "publish"}]},
        ]
        (directory / "mediamtx.yml").write_text(json.dumps(settings))
        super().__init__(["mediamtx", directory / "mediamtx.yml"], port, cwd=directory)

    def make_url(self, path, password=PASSWORD):
        return f"rtsp://{USER}:{password}@127.0.0.1:{self.port}/{path}"

    def wait_for_publisher(self, path):
        """Wait until a camera publishes at `path`."""
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        request = f"DESCRIBE rtsp://127.0.0.1/{path} RTSP/1.0\r\nCSeq: 1\r\nAuthorization: Basic {login}\r\n\r\n"

        def is_published():
            with socket.create_connection(("127.0.0.1", self.port), 30) as connection:
                connection.sendall(request.encode())
                return b" 200 " in connection.recv(20)

        wait_until(is_published)

    def publish(self, video, path):
        arguments = ["-re", "-stream_loop", -1, "-i", video, "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp"]
        return ManagedProcess(["ffmpeg", *arguments, f"rtsp://127.0.0.1:{self.port}/{path}"])


def encode_video(source, target, size, fps, codec="libx264", seconds=30):
    """Encode `source` to `target` as a camera would: at most 2 Mbit/s, no B-frames, and a keyframe every second."""
    filters = ["-vf", f"scale={size[0]}:{size[1]},fps={fps}", "-t", seconds, "-pix_fmt", "yuv420p", "-threads", 1]
    encoding = ["-c:v", codec, "-preset", "superfast", "-g", fps, "-bf", 0, "-x265-params", "log-level=none:open-gop=0"]
    encoding += ["-maxrate", "2M", "-bufsize", "2M"]
    subprocess.run(list(map(str, ["ffmpeg", "-v", "error", "-y", *source, *filters, *encoding, target])), check=True)
    return target


class Broker(ManagedProcess):
    """mosquitto, with the lines of `extra_config` appended to its configuration."""

    def __init__(self, directory, extra_config=""):
        port = find_free_port()
        (directory / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nuser root\n{extra_config}")
        super().__init__(["mosquitto", "-c", directory / "mosquitto.conf"], port)


class WebServer(ThreadingHTTPServer):
    """Accepts alerts by POST, responding with `status(alert)`, and serves `jpegs` as an MJPEG camera on GET."""

    def __init__(self, jpegs=(), fps=10):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.jpegs, self.fps, self.is_sending, self.status = jpegs, fps, True, lambda alert: 200
        self.alerts, self.requests, self.url = [], [], f"http://127.0.0.1:{self.server_port}"
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.jpegs = ()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers))
        if (status := self.server.status(alert)) == 200:
            self.server.alerts.append(alert)
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        self.send_response(self.server.status(self.headers))
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=picture")
        self.end_headers()
        with suppress(OSError):
            while jpegs := self.server.jpegs:
                if self.server.is_sending:
                    jpeg = jpegs[int(time.monotonic() * self.server.fps) % len(jpegs)]
                    head = f"--picture\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                    self.wfile.write(head.encode() + jpeg + b"\r\n")
                time.sleep(1 / self.server.fps)

    def log_message(self, *arguments):
        pass


class SiteProcess(ManagedProcess):
    """`eventcone serve` for a site that is given as a dictionary, with `PASSWORD` in the environment."""

    def __init__(self, directory, site):
        self.output_directory, self.stderr_path, self._web_port = (
            directory / "out",
            directory / "messages.txt",
            find_free_port(),
        )
        (directory / "site.yaml").write_text(json.dumps(site | {"out": "out", "web": {"port": self._web_port}}))
        self._file = self.stderr_path.open("ab")
        command = [sys.executable, "-m", "eventcone", "serve", directory / "site.yaml"]
        super().__init__(command, self._web_port, stderr=self._file, env=os.environ | {"CAMERA_PASSWORD": PASSWORD})

    def get_response(self, path):
        with closing(HTTPConnection("127.0.0.1", self._web_port, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()

    def get_site_health(self):
        return json.loads(self.get_response("/api/health")[1])

    def get_health(self, name):
        return next(camera for camera in self.get_site_health()["cameras"] if camera["name"] == name)

    def wait_for_state(self, name, state, timeout_s=180):
        return wait_until(lambda: (health := self.get_health(name))["state"] == state and health, timeout_s)

    def query_rows(self, sql, *values):
        with closing(sqlite3.connect(self.output_directory / "events.db", timeout=30)) as db:
            return db.execute(sql, values).fetchall()

    def terminate(self):
        self.process.terminate()
        return self.process.wait(30)


def find_password_leaks(*roots):
    """Return the files at or under `roots` that contain the password, raw or percent-encoded."""
    pattern = re.compile(b"|".join(re.escape(text.encode()) for text in (PASSWORD, quote(PASSWORD, safe=""))))
    files = (path for root in map(Path, roots) for path in (root, *root.rglob("*")) if path.is_file())
    return [path for path in files if pattern.search(path.read_bytes())]
