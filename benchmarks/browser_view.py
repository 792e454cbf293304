"""Time the browser view's API on a large log, and what a live image costs the server.

    python benchmarks/browser_view.py [--events 1000000] [--streams 2000] [--corrections 1000] [--directory DIR]

Each figure is the CPU time of the server and the client together, over loopback, as the least of five requests.
"""

import argparse
import json
import tempfile
import time
from functools import partial
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any
from urllib.parse import urlsplit

from event_log import MONTH_S, RULES, START_S, fill_log

from eventcone.web.options import WebOptions
from eventcone.web.server import run_server
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.log import corrections, schema
from eventcone_stages.log.reader import Log

DEEP_CURSOR = f"cursor={START_S + MONTH_S // 10}_0"
REQUESTS = (
    "/api/events",
    f"/api/events?{DEEP_CURSOR}",
    "/api/events?camera=north",
    f"/api/events?type=crossed&class=truck&since=2026-05-02&until=2026-05-30&{DEEP_CURSOR}",
    "/api/events?class=truck&type=speeding",
    "/api/events?severity=severe",
    "/api/events?sort=severity&class=truck",
    f"/api/events?sort=severity&{DEEP_CURSOR}_none",
    "/api/events?sort=id&type=speeding",
    "/api/events?limit=1000",
    "/api/events/1000",
    "/api/total",
    "/api/total?camera=north",
    "/api/total?severity=moderate&class=car",
    "/api/counts?bin=1d",
    "/api/counts?bin=1h&type=crossed&camera=north",
    "/api/speeds",
    "/api/movements",
    "/api/speeds?camera=north",
    "/api/corrections",
    "/api/site",
    "/api/drawing?name=north",
    "/api/health",
    "/metrics",
    "/api/picture?camera=north",
)
IMAGE_BYTES = 100_000


class FakeCameras:
    """They cost nothing, so that the view alone is measured."""

    def get_health(self) -> dict[str, dict[str, Any]]:
        return {name: {"state": "live", "fps": 10.0, "lag_s": 0.1} for name in ("north", "south", "east", "west")}

    def get_image(self, name: str, kind: str) -> bytes:
        return bytes(IMAGE_BYTES)

    def get_camera_file(self, name: str) -> None:
        return None

    def get_rules(self, name: str) -> dict[str, Any]:
        return {}

    def get_site_metrics(self) -> dict[str, Any]:
        return {}


def add_streams(directory: Path, count: int) -> None:
    """A site's log has a stream, with its rules, for each segment between outages."""
    row = {"camera": "north", "kind": "site", "rules": json.dumps(SiteEvents(**RULES).model_dump(mode="json"))}
    with schema.open_transaction(directory / schema.FILE_NAME) as db:
        db.execute("DELETE FROM streams WHERE name LIKE 'segment %'")
        for k in range(count):
            schema.insert_row(db, "streams", row | {"name": f"segment {k}", "start_s": START_S, "end_s": START_S + 1})


def add_corrections(directory: Path, count: int) -> None:
    """Replace the corrections with `count` on random crossings: rejections, confirmations and class changes in turn."""
    with Log(directory) as log:
        if len(corrections.list_corrections(log)) == count:
            return
        log.tables.store_path.unlink(missing_ok=True)
        event_ids = [event_id for (event_id,) in log.db.execute("SELECT id FROM events WHERE type = 'crossed'")]
        actions = cycle([corrections.reject_event, corrections.confirm_event, partial(corrections.change_class, name="bus")])
        start_s = time.process_time()
        for event_id in Random(0).sample(event_ids, count):
            next(actions)(log, event_id)
        print(f"{1000 * (time.process_time() - start_s) / max(count, 1):8.1f} ms  a correction, on average")


def measure_request_ms(connection: HTTPConnection, target: str) -> float:
    before_s = time.process_time()
    connection.request("GET", target)
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body
    return 1000 * (time.process_time() - before_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--streams", type=int, default=2000, help="segments between outages")
    parser.add_argument("--corrections", type=int, default=0)
    parser.add_argument("--directory", type=Path, help="keep the log here, and use it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        if not (directory / schema.FILE_NAME).exists():
            fill_log(directory, arguments.events)
        add_streams(directory, arguments.streams)
        add_corrections(directory, arguments.corrections)
        with run_server(directory, WebOptions(port=0), FakeCameras()) as server:
            connection = HTTPConnection(urlsplit(server.url).netloc)
            for target in REQUESTS:
                print(f"{min(measure_request_ms(connection, target) for _ in range(5)):8.1f} ms  {target}", flush=True)


if __name__ == "__main__":
    main()
