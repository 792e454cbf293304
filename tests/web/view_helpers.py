"""A server on loopback, an HTTP client that sends requests verbatim, and fake cameras."""

import json
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import cv2
import numpy as np

from eventcone.runs.configuration import load_config
from eventcone.runtime import build_graph
from eventcone.web.options import WebOptions
from eventcone.web.server import run_server
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera_file import CameraFile, format_camera_file
from eventcone_stages.media.writer import VideoWriter
from events.scripted_scenes import MAST_CAMERA, get_ground_truth, make_car, make_site_scene
from media.video_helpers import read_video
from report.report_helpers import write_scene_log

TOKEN = "0123456789abcdef-token"
MARKUP = '<img src=x onerror="document.title=1">&amp; ../#?%2f'
START_S = 1_909_130_400
"""2030-07-01 10:00 UTC, the start time of `report_helpers.write_scene_log`."""
RED, BLUE = (30, 30, 200), (200, 60, 30)
CAR_COLORS = {1: RED, 2: BLUE, 3: RED}
"""BGR by track id, in `write_recording`."""


class Client:
    def __init__(self, url):
        self.url, self.port = url, urlsplit(url).port

    def send_request(self, path, query=None, headers=None, body=None, method=None):
        target = f"{path}?{urlencode(query, doseq=True)}" if query else path
        headers = ({} if body is None else {"Content-Type": "application/json"}) | (headers or {})
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(method or ("GET" if body is None else "POST"), target, data, headers)
            response = connection.getresponse()
            content = response.read()
        parsed = json.loads(content) if response.headers["Content-Type"] == "application/json" else None
        return SimpleNamespace(status=response.status, headers=response.headers, body=content, json=parsed)

    def get_json(self, path, **query):
        response = self.send_request(path, query)
        assert response.status == 200, response.body
        return response.json

    def run_task(self, path, body, **query):
        """Start the task at `path`, and return it once it has ended."""
        response = self.send_request(path, query, body=body)
        assert response.status == 202, response.body
        while not (task := self.get_json(f"/api/tasks/{response.json['id']}"))["done"]:
            time.sleep(0.02)
        return task


@contextmanager
def serve_view(directory, cameras=None, blur_people=False, **options):
    with run_server(directory, WebOptions(port=0, **options), cameras, blur_people) as server:
        yield Client(server.url)


def write_recording(directory):
    """Write a source video and its run, with no lines, into `directory`; return the output directory.

    At 36 km/h, cars 1 and 2 pass the centre to the right at 1.5 and 4.5 s, and car 3 to the left at 7.5 s.
    """
    cars = [make_car((t, -15 * sign, 20), (t + 3, 15 * sign, 20)) for t, sign in ((0, 1), (3, 1), (6, -1))]
    scene, source = make_site_scene(*cars, seconds=9.5), directory / "road.mp4"
    images = np.full((scene.frames, 360, 640, 3), 110, np.uint8)
    with VideoWriter(source, (640, 360), 10, preset="ultrafast") as writer:
        for image, frame in zip(images, get_ground_truth(scene), strict=True):
            for track, box in zip(frame.ids.tolist(), frame.boxes.round().astype(int).tolist(), strict=True):
                cv2.rectangle(image, box[:2], box[2:], CAR_COLORS[track], cv2.FILLED)
            writer.write(image)
    summary = {"version": 1, "status": "done", "video": read_video(source)[2] | {"time_zone": "UTC"}}
    output_directory = write_scene_log(
        directory / "out", scene, SiteEvents(), source=str(source), summary=summary, paint=images.__getitem__
    )
    (output_directory / "camera.yaml").write_text(format_camera_file(CameraFile(mount="fixed").with_camera(MAST_CAMERA)))
    return output_directory


def make_jpeg(grey_level, size=(640, 360)):
    return cv2.imencode(".jpg", np.full(size[::-1], grey_level, np.uint8))[1].tobytes()


def make_ground_points():
    """Return five ground points projected by MAST, positioned at (100, 200)."""
    pixels = np.array([(60, 330), (580, 320), (540, 130), (90, 140), (320, 220)], float)
    ground_m = (MAST_CAMERA.project_to_ground(pixels) @ MAST_CAMERA.level_from_cam.T)[:, ::2] + (100, 200)
    points = [{"pixel": p, "ground_m": g} for p, g in zip(pixels.tolist(), ground_m.round(2).tolist(), strict=True)]
    return {"image_size": [640, 360], "ground_points": points}


class FakeCameras:
    """A `CameraProvider` whose camera k shows the uniform grey level 20 * (k + 1)."""

    def __init__(self, *names):
        defaults = {"state": "live", "reason": "", "since_s": time.time(), "fps": 9.5, "lag_s": 0.12, "tracks": 3}
        self.states = {name: defaults | {"frames": 980, "dropped_frames": 20, "outages": 0} for name in names}
        self.views = {name: make_jpeg(20 * (k + 1), (160, 72)) for k, name in enumerate(names)}
        self.estimated_camera, self.changes = None, []

    def get_health(self):
        return self.states

    def get_image(self, name, kind):
        return self.views[name] if kind == "view" else make_jpeg(128)

    def get_camera_file(self, name):
        return self.estimated_camera

    def get_rules(self, name):
        return {"lines": self.changes[-1]["lines"] if self.changes else {}, "zones": {}}

    def apply_change(self, name, **change):
        self.changes.append(change | {"name": name})

    def undo_change(self, name):
        self.changes.pop()

    def count_changes(self, name):
        return len(self.changes)

    def get_site_metrics(self):
        return {"outbox": {"guard": 2}, "alerts_sent": {"guard": 5}, "alerts_failed": {"guard": 1}, "disk_bytes": 4096}


def load_stages(name):
    return {node.name: node.stage for node in build_graph(load_config(name)).nodes.values()}
