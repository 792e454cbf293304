"""Event logs written by the production stages from scripted scenes."""

import json
import sqlite3
from dataclasses import replace
from itertools import product

import numpy as np

from eventcone_stages.calibration.stage import CalibrationImage
from eventcone_stages.contract import Run
from eventcone_stages.core.object_classes import CLASSES
from eventcone_stages.events.stage import DrivingIncidents, SiteEvents
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.log import schema
from eventcone_stages.log.stage import EventLog
from eventcone_stages.log.track_store import pack_samples, unpack_samples
from eventcone_stages.media.image import ArrayImage
from eventcone_stages.messages import Frame
from eventcone_stages.output.stage import TrackFiles
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole
from events.scripted_scenes import add_utc_times, get_ground_truth, make_car, make_pedestrian, make_site_scene, to_tracks

START = "2030-07-01T10:00:00Z"


def make_drive_scene():
    """Return a scene that follows a car at 0.35 s and 72 km/h, then brakes at 5.5 m/s2 at 8 s with no lead car."""
    actors = [Actor("car", Route.straight((0, 10.75), 0, 20), present_s=(0, 6))]
    actors += [Actor("truck", Route.straight((-3.5, 150), 180, 12)), Actor("car", Route.standing((4, 120)))]
    ego_route = Route.driven([(0, 20, 0), (8, 20, 0), (11, 3.5, 0)])
    return Scene(Camera(pinhole((640, 360), 70), height_m=1.4), ego_route, actors, frames=140, fps=10)


def make_street_scene():
    """Return a scene in which three cars move right at 36 km/h, then two pedestrians move left."""
    cars = [make_car((t, -15, 20), (t + 3, 15, 20)) for t in (0, 3, 6)]
    return make_site_scene(
        *cars, make_pedestrian((8, 7, 15), (18, -7, 17)), make_pedestrian((9, 7, 25), (19, -7, 22)), seconds=20
    )


def make_street_rules(gate="gate", west="west", east="east"):
    return SiteEvents(
        lines={gate: {"points": [(0.5, 0.3), (0.5, 0.9)]}},
        zones={
            west: {"points": [(-9, 12), (-3, 12), (-3, 28), (-9, 28)], "units": "metres"},
            east: {"points": [(3, 12), (9, 12), (9, 28), (3, 28)], "units": "metres", "speed_limit_kmh": 20},
        },
    )


def write_scene_log(
    out,
    scene,
    rules=None,
    change=lambda frames: frames,
    source="clip.mp4",
    summary=None,
    paint=None,
    classes=CLASSES,
    live_stream=None,
    **options,
):
    """Write the ground-truth tracks of `scene`, passed through `change`, to the output directory `out`."""
    out.mkdir(parents=True, exist_ok=True)
    frames = [replace(f, stamp=replace(f.stamp, source=source, offset_s=f.stamp.time_s)) for f in get_ground_truth(scene)]
    stages = rules, log, files, calibration = (
        rules or DrivingIncidents(),
        EventLog(**options),
        TrackFiles(),
        CalibrationImage(),
    )
    for stage in stages:
        stage.open(Run(out, classes=classes, live_stream=live_stream))
    size = scene.camera.lens.image_size
    for tracks in to_tracks(change(add_utc_times(frames, START))):
        stamp = tracks.current.stamp
        pixels = paint(stamp.index) if paint else np.full((36, 64), stamp.index, np.uint8)
        frame = Frame(stamp, size, ArrayImage(pixels, size))
        log.process(tracks, frame, None, rules.process(tracks))
        files.process(None, tracks)
        calibration.process(frame, tracks)
    log.process(None, None, None, rules.finish())
    for stage in stages[1:]:
        stage.finish()
    (out / "summary.json").write_text(json.dumps(files.summary() | (summary or {})))
    for stage in stages:
        stage.close()
    return out


def repeat_log(path, copy_count, period_s):
    """Extend the log at `path` to `copy_count` copies of its rows, offset by `period_s` each."""
    with schema.open_transaction(path) as db:
        db.row_factory = sqlite3.Row
        originals = [(t, dict(row)) for t in ("events", "tracks", "watched") for row in db.execute(f"SELECT * FROM {t}")]
        for (table, row), shift_s in product(originals, range(period_s, copy_count * period_s, period_s)):
            shifted = {key: row[key] + shift_s for key in row.keys() & {"time_s", "clock_s", "start_s", "end_s"}}
            if table == "tracks":
                samples = unpack_samples(row["scenes"])
                shifted["scenes"] = pack_samples(
                    [replace(s, stamp=replace(s.stamp, time_s=s.stamp.time_s + shift_s)) for s in samples]
                )
            schema.insert_row(db, table, {key: value for key, value in (row | shifted).items() if key != "id"})
