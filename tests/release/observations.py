"""What a user gets from each stored file, as JSON values.

`fixtures/record.py` calls these functions with the released code and the tests call them with the current code, so they
use only the command line, the HTTP API and documented Python names.
"""

import csv
import hashlib
import io
import json
import re
from collections import Counter
from pathlib import Path

import yaml

import eventcone
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.log.track_store import scenes
from eventcone_stages.report.page import write_report
from release.cli_helpers import run_cli, start_cli

FIXTURE_DIRECTORY = Path(__file__).resolve().parent / "fixtures" / "v1"
OUTPUT_DIRECTORIES = {
    "fixed": "fixed/output",
    "dashcam": "dashcam/output",
    "card": "card/output",
    "site": "site/eventcone-site",
}
CAMERA_FILES = (
    "fixed/output/camera.yaml",
    "cameras/run-vehicle.yaml",
    "cameras/serve-estimated.yaml",
    "cameras/calibrate-points.yaml",
    "cameras/calibrate-lens.yaml",
    "cameras/ground-points.yaml",
)
MODEL_TYPES = ("learned", "classic")


def compute_digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def query_rows(directory, *options):
    return [json.loads(line) for line in run_cli("events", directory, "--format", "jsonl", *options).splitlines()]


def read_events(directory):
    with Log(directory) as log:
        return list(log.events(Query()))


def observe_queries(directory):
    """Every event with every column, each export format and statistic, and the stored track samples per stream."""
    events = read_events(directory)
    with Log(directory) as log:
        sample_counts = {name: len(list(scenes(log, name))) for name in sorted({event["stream"] for event in events})}
    return {
        "python": events,
        "jsonl": query_rows(directory),
        "csv": list(csv.DictReader(io.StringIO(run_cli("events", directory, "--format", "csv")))),
        "geojson": [
            {"geometry": feature["geometry"]}
            for feature in json.loads(run_cli("events", directory, "--format", "geojson"))["features"]
        ],
        "counts": query_rows(directory, "--counts", "--bin", "1h"),
        "movements": query_rows(directory, "--movements"),
        "speeds": query_rows(directory, "--speeds"),
        "track_sample_counts": sample_counts,
    }


def observe_replay(directory):
    """The events that the stored rules raise on the stored tracks, by each object's first id as in the release."""
    run_cli("replay", directory)
    events = read_events(directory / "replay-1")
    return [event | {"track": event["measurements"].pop("first_track", event["track"])} for event in events]


def observe_report(directory):
    """The content of a regenerated report, apart from its wording and layout."""
    (directory / "report.html").unlink(missing_ok=True)
    write_report(directory)
    page = (directory / "report.html").read_text("utf-8")
    page = re.sub(r'(?s)<section id="(?:fleet|study)">.*?</section>', "", page)  # The release had no such tables.
    cells = " ".join(re.sub(r"<[^>]*>", " ", cell) for cell in re.findall(r"(?s)<(?:td|dd)\b.*?</(?:td|dd)>", page))
    return {
        "numbers": dict(Counter(re.findall(r"\d+(?:\.\d+)?", cells))),
        "clips": dict(Counter(re.findall(r'(?:src|href)="([^"#]+\.mp4)', page))),
        "images": {"jpeg": page.count("data:image/jpeg")},
    }


def observe_view(directory):
    """The browser view's API, with each media URL replaced by the digest of what it serves."""
    with start_cli("view", directory, "--port", 0) as view:

        def fetch_json(path):
            return json.loads(view.fetch(f"api/{path}"))

        def resolve_media(item):
            media = {key: url and compute_digest(view.fetch(url)) for key, url in item.items() if key.endswith("_url")}
            return {key: value for key, value in item.items() if key != "text"} | media

        recordings = fetch_json("recordings")
        recordings["recordings"] = [resolve_media(recording) for recording in recordings["recordings"]]
        return {
            "events": [resolve_media(event) for event in fetch_json("events?sort=id&limit=1000")["events"]],
            "recordings": recordings,
            "site": {key: value for key, value in fetch_json("site").items() if key != "version"},
            "drawings": [fetch_json(f"drawing?name={recording['name']}") for recording in recordings["recordings"]],
        } | {path: fetch_json(path) for path in ("total", "counts?bin=1h", "speeds", "movements")}


def observe_camera_file(path, working_directory):
    """The camera of a run that loads the file, from its summary and from the camera file that it writes."""
    detections_path = working_directory / "detections.csv"
    rows = "".join(f"{index},pedestrian,300,130,320,185,0.9\n" for index in range(10))
    detections_path.write_text("frame,class,x1,y1,x2,y2,score\n" + rows)
    run_cli("check", "surveillance", "--camera", path)
    options = {"camera": path, "detections": detections_path, "fps": 10, "config": "surveillance"}
    summary = eventcone.run(out=working_directory / "output", **options)
    return {"camera": summary["camera"], "file": yaml.safe_load((working_directory / "output/camera.yaml").read_text())}


def observe_detections(model_type, working_directory):
    """The label, score and box of each detection that `eventcone detect` lists."""
    stem = FIXTURE_DIRECTORY / "models" / model_type
    output = run_cli("detect", f"{stem}.png", "--model", f"{stem}.ism", "--out", working_directory / f"{model_type}.jpg")
    rows = re.findall(r"(?m)^(\w+) +(\d\.\d+)((?: +-?\d+){4})", output)
    return [{"class": label, "score": float(score), "box": list(map(int, box.split()))} for label, score, box in rows]


DIRECTORY_OBSERVERS = {"queries": observe_queries, "replay": observe_replay, "report": observe_report, "view": observe_view}
