"""What users wait for, by the clock: small commands, the first frame, the preview, 4K, length, and the Python API.

    python benchmarks/scaling.py DATA [commands] [first_frame] [preview] [large_images] [length] [api]
    python benchmarks/scaling.py DATA length --minutes 60

The other benchmarks time their own parts: the tracker alone, the event log, the report and the runtime.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median

import av
from media_speed import decode_with_pyav, measure_cpu_s, write_enlarged
from timed_runs import COMMAND, ENVIRONMENT, get_sequence_arguments, measure_command, measure_run

import eventcone
from eventcone_stages.sources.video.reader import read_frames

SAMPLES = Path(__file__).parents[1] / "sample_videos"
CAMPUS = "--config", "surveillance", "--camera", SAMPLES / "campus.camera.yaml"
REPEAT_COUNT = 3


def measure_commands(args: argparse.Namespace, temporary_directory: Path) -> None:
    """Those that open no video."""
    for arguments in (["--help"], ["check", "dashcam"], ["graph", "dashcam"], ["stages"]):
        print(
            f"eventcone {' '.join(arguments)}: {median(measure_command(*arguments).seconds for _ in range(REPEAT_COUNT)):.2f} s"
        )


def measure_first_frame(args: argparse.Namespace, temporary_directory: Path) -> None:
    """From starting the command until the first line is in tracks.jsonl, with no lag."""
    videos = args.data / "video"
    cases = {
        "fixed camera, complete camera file": [SAMPLES / "campus.mp4", *CAMPUS],
        "dashcam, camera file without angles": get_sequence_arguments(videos / "kitti-raw-0001"),
        "dashcam, no options": [videos / "kitti-raw-0001/video.mp4"],
        "fixed camera at 1080p, no options": [videos / "mot17-09/video.mp4"],
    }
    for title, arguments in cases.items():
        waits_s = [_measure_first_line_s(arguments, Path(tempfile.mkdtemp(dir=temporary_directory))) for _ in range(2)]
        print(f"first frame, {title}: {min(waits_s):.2f} s")


def _measure_first_line_s(arguments: list[object], out: Path) -> float:
    start_s, tracks = time.perf_counter(), out / "tracks.jsonl"
    with subprocess.Popen([*COMMAND, "run", *map(str, arguments), "--lag=0", "-q", "--out", out], env=ENVIRONMENT) as p:
        while not (tracks.exists() and tracks.stat().st_size):
            if p.poll() is not None:
                raise SystemExit(f"no tracks in {arguments[0]}")
            time.sleep(0.01)
        p.kill()
        return time.perf_counter() - start_s


def measure_preview(args: argparse.Namespace, temporary_directory: Path) -> None:
    """With and without it; and peak memory, of which mot17-09 is the case at 1080p."""
    for name, frames in (("kitti-raw-0001", 0), ("pets09-s2l1", 250), ("mot17-09", 0)):
        arguments = get_sequence_arguments(args.data / "video" / name, frames)
        (bare, without), (full, with_it) = measure_run(*arguments, "--no-preview"), measure_run(*arguments)
        more = with_it["seconds"] / without["seconds"] - 1
        rates = f"{without['frames_per_second']:.0f} a second without, {with_it['frames_per_second']:.0f} with"
        print(f"preview, {name}: {rates}, {more:+.0%} in time; peak {bare.peak_mb:.0f} and {full.peak_mb:.0f} MB")


def measure_large_images(args: argparse.Namespace, temporary_directory: Path) -> None:
    """The same footage at two sizes, encoded alike."""
    for size in ((1920, 1080), (3840, 2160)):
        path = write_enlarged(args.data / "video/mot17-09/video.mp4", temporary_directory / f"{size[1]}.mp4", size, 90)
        cost, summary = measure_run(path, "--config", "surveillance", "--no-preview")
        rest_s = sum(elapsed["cpu_seconds"] for stage, elapsed in summary["stages"].items() if stage != "frame")
        rest_ms, decoding_ms = (1000 * s / summary["frames"] for s in (rest_s, measure_cpu_s(partial(decode_with_pyav, path))))
        parts = f"ms of CPU a frame: decoding {decoding_ms:.1f}, all else {rest_ms:.1f}"
        print(f"{size[1]}p: {summary['frames_per_second']:.0f} a second; {parts}; peak {cost.peak_mb:.0f} MB")


def measure_length(args: argparse.Namespace, temporary_directory: Path) -> None:
    """The fixed-camera sample, repeated, on default settings; then the commands that read its results."""
    for minutes in (args.minutes / 10, args.minutes):
        video, out = (
            _write_looped_video(SAMPLES / "campus.mp4", temporary_directory / "long.mp4", 60 * minutes),
            temporary_directory / f"{minutes}",
        )
        cost = measure_command("run", video, *CAMPUS, "--out", out, "--quiet")
        events, replay = (
            measure_command("events", out),
            measure_command("replay", out, "--out", temporary_directory / f"replay-{minutes}"),
        )
        after = f"report.html {(out / 'report.html').stat().st_size // 1000} kB"
        after += f", events {events.seconds:.2f} s, replay {replay.seconds:.2f} s"
        print(f"{minutes:g} minutes: {cost.seconds:.1f} s, peak {cost.peak_mb:.0f} MB; {after}")


def _write_looped_video(source: Path, path: Path, seconds: float) -> Path:
    with av.open(source) as clip, av.open(path, "w") as long:
        stream = clip.streams.video[0]
        copy, period = long.add_stream_from_template(stream), stream.duration or 0
        for turn in count():
            clip.seek(0)
            for packet in (packet for packet in clip.demux(stream) if packet.size):
                packet.pts, packet.dts = packet.pts + turn * period, packet.dts + turn * period
                if packet.is_keyframe and packet.pts * packet.time_base >= seconds:
                    return path
                packet.stream = copy
                long.mux(packet)
    raise AssertionError


def measure_api(args: argparse.Namespace, temporary_directory: Path) -> None:
    """`track()` on a file and on arrays, from the first result to the last."""
    video = SAMPLES / "campus.mp4"
    arrays = [(frame.stamp.time_s, frame.picture.bgr()) for frame in islice(read_frames(video), 200)]
    for title, source in (("a file", video), ("arrays", arrays)):
        start_s, frames = time.perf_counter(), eventcone.track(source, config=CAMPUS[1], camera=CAMPUS[3])
        times_s = [time.perf_counter() - start_s for _ in islice(frames, len(arrays) - 20)]
        frames.close()
        rate = (len(times_s) - 1) / (times_s[-1] - times_s[0])
        print(f"track() on {title}: first result after {times_s[0]:.2f} s, then {rate:.0f} a second")


def main() -> None:
    """Measure the parts that are named, or all."""
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_commands, measure_first_frame, measure_preview, measure_large_images, measure_length, measure_api)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that holds video/SEQUENCE")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--minutes", type=float, default=5, help="of the long video; the short one is a tenth of it")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            parts[name](args, Path(temporary_directory))


if __name__ == "__main__":
    main()
