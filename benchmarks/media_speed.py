"""CPU time of decoding, of reading users' tables, and of the report, each at a usual size and at a large one.

python benchmarks/media_speed.py DATA [decoding] [tables] [report]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from eventcone_stages.events.options import DrivingRules
from eventcone_stages.events.samples import EgoState, TrackSample, TrackState
from eventcone_stages.log.writer import LogWriter
from eventcone_stages.media.writer import VideoWriter
from eventcone_stages.messages import Events, Stamp
from eventcone_stages.messages.events import Event, Rulebook, Watch
from eventcone_stages.report.page import write_report
from eventcone_stages.sources.gps.files import read_track
from eventcone_stages.sources.recorded.detections import DetectionFile
from eventcone_stages.sources.video.reader import TripReader, read_frames

FRAMES = 60


def measure_cpu_s(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the minimum CPU time of `function` over `repeats` calls."""
    elapsed = []
    for _ in range(repeats):
        start_s = time.process_time()
        function()
        elapsed.append(time.process_time() - start_s)
    return min(elapsed)


def decode_with_pyav(path: Path) -> None:
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass


def decode_with_reader(path: Path) -> None:
    trip = TripReader([path], threads=1)
    trip.open()
    for _ in trip.read_frames():
        pass


def measure_conversions_s(path: Path) -> float:
    """For one frame: colour 640 pixels wide, and brightness at the same size."""
    elapsed = []
    for frame in islice(read_frames(path), FRAMES):
        size = (640, round(640 * frame.size[1] / frame.size[0]))
        elapsed.append(measure_cpu_s(partial(frame.picture.bgr, size)) + measure_cpu_s(partial(frame.picture.grey, size)))
    return float(np.median(elapsed))


def write_enlarged(source: Path, path: Path, size: tuple[int, int], frames: int) -> Path:
    with VideoWriter(path, size, 30, preset="superfast") as writer:
        for frame in islice(read_frames(source), frames):
            writer.write(frame.picture.bgr(size))
    return path


def measure_decoding(data: Path, temporary_directory: Path) -> None:
    paths = {name: data / "video" / name / "video.mp4" for name in ("pets09-s2l1", "kitti-raw-0001", "mot17-09")}
    write_enlarged(paths["mot17-09"], temporary_directory / "4k.mp4", (3840, 2160), FRAMES)
    print("ms a frame: PyAV alone, the stage, conversions")
    for name, path in (paths | {"mot17-09 at 4K": temporary_directory / "4k.mp4"}).items():
        count = sum(1 for _ in av.open(path).demux(video=0)) - 1
        times_s = [measure_cpu_s(partial(workspace, path), 2) / count for workspace in (decode_with_pyav, decode_with_reader)]
        print(f"  {name:16}", *(f"{1e3 * seconds:6.2f}" for seconds in (*times_s, measure_conversions_s(path))))


def measure_tables(data: Path, temporary_directory: Path) -> None:
    header, *rows = (data / "boxes/kitti-0020/detections-yolox.csv").read_text().splitlines(keepends=True)
    for count in (100_000, 1_000_000):
        (path := temporary_directory / "detections.csv").write_text(header + "".join(rows[k % len(rows)] for k in range(count)))
        print(f"{count:,} detections: {measure_cpu_s(partial(DetectionFile, path)):.2f} s")
    point = '<trkpt lat="{}" lon="9"><time>{}Z</time></trkpt>'
    for count in (8_640, 86_400):
        points = "".join(point.format(48 + k * 1e-4, np.datetime64("2030-01-01T00:00:00") + k) for k in range(count))
        (path := temporary_directory / "track.gpx").write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
        print(f"{count:,} GPX points: {measure_cpu_s(partial(read_track, path, [])):.2f} s")


def write_log(directory: Path, rulebook: Rulebook, hours: float, events: int) -> None:
    """Five cars in view at any time, at two scenes a second for a site and ten for a drive; 1% of events are graded."""
    random, driving = np.random.default_rng(0), rulebook.kind == "driving"
    rate_hz, blank = (
        10 if driving else 2,
        TrackState(*[1.0] * (len(TrackState._fields) - 1))._replace(label="car", length_m=4.0, width_m=1.8),
    )
    count, writer = round(hours * 3600 * rate_hz), LogWriter(directory / "events.db")
    writer.begin_stream(directory.name, "camera")
    for first in range(0, count, 100):
        stamps = [Stamp(k, k / rate_hz, utc_s=1.9e9 + k / rate_hz, utc_origin="gps") for k in range(first, first + 100)]
        scenes = [make_sample(stamp, blank, driving) for stamp in stamps]
        crossing = Event("crossed", stamps[0], 1, label="car", zone="gate", speed_mps=9.0)
        actual = [
            replace(crossing, stamp=stamps[int(100 * when)], direction="in" if direction < 0.6 else "out")
            for when, direction in random.random((events * 100 // count, 2))
        ]
        actual[::100] = [replace(event, type="near_miss", severity=random.random()) for event in actual[::100]]
        writer.write(scenes, Events(tuple(actual), tuple(Watch(s, ("", "gate")) for s in stamps), (), rulebook))
    writer.close(finished=True)


def make_sample(stamp: Stamp, blank: TrackState, driving: bool) -> TrackSample:
    own_m, newest = 15.0 * stamp.time_s * driving, int(stamp.time_s // 2)
    ego = EgoState._make([0.0] * len(EgoState._fields))
    ego = ego._replace(z_m=own_m, speed_mps=15.0 * driving, motion="moving" if driving else "fixed")
    cars = [
        blank._replace(id=k + 5, x_m=3.5 * (k % 3 - 1) + 0.01 * (k % 50), z_m=own_m + 10 + 3 * (stamp.time_s - 2 * k))
        for k in range(newest - 4, newest + 1)
    ]
    return TrackSample(stamp, (640, 360), ego, True, False, tuple(cars), ())


def measure_report(data: Path, temporary_directory: Path) -> None:
    site = Rulebook("site", {"lines": {"gate": {"points": [[-6, 25], [6, 25]], "units": "metres"}}})
    drive = Rulebook("driving", DrivingRules().model_dump())
    for rulebook, hours, events in ((site, 1, 100_000), (site, 10, 1_000_000), (drive, 0.1, 36), (drive, 1, 360)):
        (directory := temporary_directory / f"{rulebook.kind}-{hours}").mkdir()
        write_log(directory, rulebook, hours, events)
        seconds, size = measure_cpu_s(partial(write_report, directory)), (directory / "report.html").stat().st_size
        print(f"report of a {rulebook.kind} log, {hours} h, about {events:,} events: {seconds:.2f} s, {size // 1000} kB")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    cv2.setNumThreads(1)
    for part in (measure_decoding, measure_tables, measure_report):
        if part.__name__.removeprefix("measure_") in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(sys.argv[1]), Path(scratch))
