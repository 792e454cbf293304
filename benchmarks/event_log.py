"""Time queries on a million events, and the rules, the log and a replay on a scripted street.

    python benchmarks/event_log.py [--events 1000000] [--minutes 10] [--directory DIR]

Commands are timed whole, start-up included, as the least CPU time of three runs.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from eventcone.runs.recount import SiteChange, recount
from eventcone_stages.contract import Run
from eventcone_stages.events.stage import SiteEvents
from eventcone_stages.geometry.camera import Camera
from eventcone_stages.geometry.camera_file import CameraFile
from eventcone_stages.log.stage import EventLog
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.messages import Events, Stamp, TrackFrame, Tracks
from eventcone_stages.messages.events import Event, Watch
from eventcone_stages.synthetic import Actor, Route, Scene, pinhole

START_S, MONTH_S = 1_777_593_600, 30 * 86400
CAMERA = Camera(pinhole((1280, 720)), 6.0, 18)
QUERIES = (
    "",
    "--sort severity",
    "--type crossed --zone gate --class truck --sort latest",
    "--class pedestrian --type speeding",
    "--zone yard --class truck --camera north",
    "--camera south --since 2026-05-20 --until 2026-05-20 --type crossed --format csv",
    "--counts --bin 1h",
    "--counts --type crossed --format csv",
    "--movements",
    "--speeds",
)
RULES = {
    "lines": {f"line {k}": {"points": [[x, 0.2], [x, 0.95]]} for k, x in enumerate((0.3, 0.5, 0.7))},
    "zones": {
        "west": {"points": [[0.05, 0.3], [0.3, 0.3], [0.3, 0.9], [0.05, 0.9]], "loiter_s": 20},
        "east": {"points": [[0.7, 0.3], [0.95, 0.3], [0.95, 0.9], [0.7, 0.9]], "speed_limit_kmh": 30},
    },
}


def fill_log(directory: Path, count: int) -> None:
    """Two cameras for a month, where each object makes five events."""
    random = np.random.default_rng(0)
    for camera in ("north", "south"):
        writer = LogWriter(directory / "events.db")
        writer.begin_stream(camera, camera, start_s=START_S, end_s=START_S + MONTH_S)
        events = []
        for track, time_s in enumerate(np.sort(random.uniform(0, MONTH_S, count // 10)).tolist()):
            stamp = Stamp(int(time_s * 10), time_s, 0, "feed", time_s, START_S + time_s)
            label, way = ("car", "car", "truck", "pedestrian")[track % 4], ("in", "out")[track // 4 % 2]
            metadata = {"track": track, "label": label, "speed_mps": random.uniform(1, 20), "position_m": (1.5, 20.25)}
            rare = ("speeding", "", "", random.random()) if track % 100 == 0 else ("moved", "yard", "road", None)
            usual = [("appeared", "", ""), ("crossed", "gate", way), ("entered", "yard", ""), ("left", "", "")]
            for kind, zone, direction, severity in [*((*event, None) for event in usual), rare]:
                events.append(Event(kind, stamp, zone=zone, direction=direction, severity=severity, **metadata))
        watches = (Watch(Stamp(0, t, utc_s=START_S + t), ("", "gate", "yard")) for t in range(0, MONTH_S, 2))
        writer.write((), Events(tuple(events), tuple(watches)))
        writer.close(finished=True)


def measure_command(*arguments: object, runs: int = 3) -> tuple[float, int]:
    """CPU seconds of an eventcone command, and its lines of output."""
    taken = []
    for _ in range(runs):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run([sys.executable, "-m", "eventcone", *map(str, arguments)], capture_output=True, check=True)
        taken.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return min(taken), done.stdout.count(b"\n")


def generate_street_frames(minutes: int) -> Iterator[TrackFrame]:
    """A minute of traffic, with jitter, over and over under new ids."""
    random = np.random.default_rng(0)
    cars = [Actor("car", Route.through([(t, -18, 24), (t + 4, 18, 24)]), present_s=(t, t + 4)) for t in range(0, 56, 2)]
    walks = [(t, random.uniform(12, 20)) for t in range(0, 40, 2)]
    people = [Actor("pedestrian", Route.through([(t, 14, z), (t + 19, -14, z)]), present_s=(t, t + 19)) for t, z in walks]
    scene = Scene(CAMERA, actors=[*cars, *people], frames=600)
    minute = [scene.track_frame(index) for index in range(scene.frames)]
    for k in range(minutes):
        for frame in minute:
            noisy = {name: getattr(frame, name) for name in ("position_m", "velocity_mps", "speed_mps", "range_m")}
            noisy = {name: value + random.normal(0, 0.05, value.shape) for name, value in noisy.items()}
            yield replace(
                frame,
                stamp=Stamp(frame.stamp.index + 600 * k, frame.stamp.time_s + 60 * k),
                ids=frame.ids + 100 * k,
                ended=tuple(track + 100 * k for track in frame.ended),
                boxes=frame.boxes + random.normal(0, 1, frame.boxes.shape),
                **noisy,
            )


def run_street(directory: Path, minutes: int) -> None:
    """Print what the two stages cost with no images, and then recounts and a replay."""
    rules, log, run = SiteEvents(**RULES), EventLog(), Run(out=directory)
    rules.open(run)
    log.open(run)
    elapsed, sightings, peaks = np.zeros(2), 0, []
    for frame in generate_street_frames(minutes):
        tracks, start_s = Tracks(frame, (frame,), frame.boxes, frame.boxes, frame.labels), time.process_time()
        events, between = rules.process(tracks), time.process_time()
        log.process(tracks, events=events)
        elapsed, sightings = elapsed + np.diff([start_s, between, time.process_time()]), sightings + len(frame)
        if frame.stamp.index in (60 * minutes, 600 * minutes - 1):
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    log.process(None, events=rules.finish())
    log.finish()
    log.close()
    rules_ms, log_ms = 1000 * elapsed / (600 * minutes)
    print(f"{sightings / 600 / minutes:.1f} in view: rules {rules_ms:.2f} ms a scene, log {log_ms:.2f} ms")
    print(f"peak memory after a tenth and at the end: {peaks} MB; log {(directory / 'events.db').stat().st_size:,} bytes")
    moved_lines = {name: {"points": [[x + 0.05, y] for x, y in line["points"]]} for name, line in RULES["lines"].items()}
    changes = {"other lines": SiteChange(moved_lines), "a camera file": SiteChange(camera=CameraFile().with_camera(CAMERA))}
    for name, change in changes.items():
        durations_s = timeit.repeat(
            partial(recount, directory, {"camera": change}), "import gc; gc.enable()", time.process_time, 3, 1
        )
        print(f"recount of {minutes} minutes with {name}: {min(durations_s):.1f} s")
    seconds, _ = measure_command("replay", directory, "--set", "events.speed_limit_kmh=40", runs=1)
    print(f"replay of {minutes} minutes, report included: {seconds:.1f} s, {60 * minutes / seconds:.0f} times real time")


def main() -> None:
    """Either part is left out if its size is 0."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--directory", type=Path, help="keep the log of events here, or use the one that is here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as street_directory, tempfile.TemporaryDirectory() as temporary_directory:
        if args.minutes:
            run_street(Path(street_directory), args.minutes)
        directory = args.directory or Path(temporary_directory)
        if args.events and not (directory / "events.db").exists():
            directory.mkdir(exist_ok=True)
            fill_log(directory, args.events)
        for query in QUERIES if args.events else ():
            seconds, lines = measure_command("events", directory, *query.split())
            print(f"{seconds:.2f} s, {lines:>6} lines: eventcone events LOG {query}")


if __name__ == "__main__":
    main()
