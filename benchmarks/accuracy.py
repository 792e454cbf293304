"""Run every sequence of a data directory in one process, and print the scores.

    python benchmarks/accuracy.py DATA/video
    python benchmarks/accuracy.py DATA/boxes --detections yolox --lag 0

A sequence is a directory with `sequence.yaml` (fps, preset), `camera.yaml`, and either `video.mp4` or
`detections-NAME.csv`. Its `poses.txt` is input only where there is no video; beside a video it is the truth.
The scores come from score.py, which needs `uv` on the PATH. See docs/accuracy.md.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

import eventcone
from eventcone.runs.configuration import parse_settings

SCORE_COMMAND = ("uv", "run", "--quiet", "--script", Path(__file__).with_name("score.py"))


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a directory of sequences")
    parser.add_argument("--detections", metavar="NAME", help="use each sequence's detections-NAME.csv")
    parser.add_argument(
        "--detections-from", metavar="DIR", type=Path, help="use the detections of an earlier --out, with the video"
    )
    parser.add_argument("--lag", type=float, metavar="SECONDS", help="the tracker's lag")
    parser.add_argument("--no-camera", action="store_true", help="give the videos no camera file")
    parser.add_argument("--config", help="a preset or file in place of each sequence's preset; `auto` for none")
    parser.add_argument("--set", action="append", metavar="STAGE.OPTION=VALUE", help="change one option")
    parser.add_argument("--only", default="", metavar="A,B", help="only sequences whose names start with one of these")
    parser.add_argument("--preview", action="store_true", help="write the previews too")
    parser.add_argument("--serial", action="store_true", help="run the stages in one thread")
    parser.add_argument("--out", type=Path, help="keep the results in this new directory")
    return parser.parse_args()


def build_run_options(sequence: Path, arguments: argparse.Namespace) -> dict[str, Any] | None:
    """The keywords for `eventcone.run`; None if the sequence lacks the requested input."""
    metadata, video = yaml.safe_load((sequence / "sequence.yaml").read_text()), sequence / "video.mp4"
    options: dict[str, Any] = {
        "config": None if arguments.config == "auto" else arguments.config or metadata["preset"],
        "camera": None if arguments.no_camera and video.exists() else sequence / "camera.yaml",
        "settings": parse_settings(arguments.set),
        "exports": "kitti" if arguments.detections else "kitti,detections,poses",
    } | {"lag_s": arguments.lag, "preview": arguments.preview, "serial": arguments.serial}
    if arguments.detections:
        options["detections"] = sequence / f"detections-{arguments.detections}.csv"
    elif arguments.detections_from:
        options["detections"] = arguments.detections_from / sequence.name / "detections.csv"
    if "detections" in options and not options["detections"].exists():
        return None
    if video.exists():
        return options | {"source": video}
    poses = sequence / "poses.txt"
    options["settings"] = {"frame.frames": metadata["frames"]} | options["settings"]
    return options | {"fps": metadata["fps"], "poses": poses if poses.exists() else None} if arguments.detections else None


def run_sequences(arguments: argparse.Namespace, results: Path) -> int:
    """Print a line for each sequence on standard error, and the scores on standard output."""
    names = tuple(arguments.only.split(","))
    sequences = sorted(path.parent for path in arguments.data.glob("*/sequence.yaml") if path.parent.name.startswith(names))
    run_options = {sequence.name: options for sequence in sequences if (options := build_run_options(sequence, arguments))}
    if not run_options:
        sys.exit(f"{arguments.data} has no such sequence; one without a video needs --detections NAME")
    for name, options in run_options.items():
        start_cpu_s = time.process_time()
        summary = eventcone.run(out=results / name, **options)
        frames, cpu_s = summary["frames"], time.process_time() - start_cpu_s
        stage_times = " ".join(f"{stage} {1000 * t['cpu_seconds'] / frames:.2f}" for stage, t in summary["stages"].items())
        rate = f"{frames} frames, {summary['frames_per_second']:.0f} a second, {cpu_s:.1f} s of CPU"
        print(f"{name}: {rate}; ms a frame: {stage_times}", file=sys.stderr)
    return subprocess.run([*SCORE_COMMAND, arguments.data, results], check=False).returncode


def main() -> None:
    """Exit with the scorer's status."""
    arguments = parse_arguments()
    if shutil.which("uv") is None:
        sys.exit("uv is not on the PATH; it runs score.py in a separate environment")
    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            sys.exit(run_sequences(arguments, arguments.out or Path(temporary_directory)))
    except (eventcone.UsageError, eventcone.InputError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
