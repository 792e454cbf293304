"""eventcone beside Ultralytics YOLO26n in INT8 + OpenVINO + ByteTrack at 640, taking turns on the same frames.

    uv venv PEER && uv pip install --python PEER torch==2.13.0 torchvision ultralytics openvino onnx nncf lap
    python benchmarks/peers.py VIDEO... --peer PEER

Nothing is downloaded. By default the peer's network is untrained, which is enough for timing: it finds nothing, so its
tracker idles, and that is to the peer's advantage.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import av
from timed_runs import ENVIRONMENT, measure_run


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--peer", type=Path, required=True, help="the peer's virtual environment")
    parser.add_argument("--weights", type=Path, help="a trained yolo26n.pt, in place of the untrained network")
    parser.add_argument("--networks", type=Path, help="keep the peer's exported networks in this directory")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    return parser.parse_args()


@contextmanager
def start_peer(args: argparse.Namespace) -> Iterator[Callable[[Path, int], float]]:
    """Gives a function from a video and a number of frames to the peer's frames a second."""
    weights = args.weights.resolve(strict=True) if args.weights else "yolo26n.yaml"
    with tempfile.TemporaryDirectory() as temporary_directory:
        home, script = (args.networks or Path(temporary_directory)).absolute(), Path(__file__).with_name("peer_yolo.py")
        command, pipe = [args.peer / "bin/python", script, home, weights], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=ENVIRONMENT) as process:

            def ask(video: Path, frames: int) -> float:
                assert process.stdin and process.stdout
                print(video.absolute(), frames, sep="\t", file=process.stdin, flush=True)
                return float(process.stdout.readline() or sys.exit("the peer failed; its message is above"))

            yield ask


def measure_decoding_fps(video: Path) -> float:
    """PyAV alone on every core, with no colour conversion."""
    with av.open(video) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        start_s = time.perf_counter()
        return sum(1 for _ in container.decode(video=0)) / (time.perf_counter() - start_s)


def compare_video(video: Path, round_count: int, peer: Callable[[Path, int], float]) -> None:
    """Print the figures of `video` with default settings, each the median of `round_count` rounds."""
    runs, preview_summaries, peer_rates = [], [], []
    for _ in range(round_count):
        runs.append(measure_run(video, "--no-preview"))
        preview_summaries.append(measure_run(video)[1])
        peer_rates.append(peer(video, frame_count := runs[0][1]["frames"]))
    summaries = [summary for _, summary in runs]
    rates, preview_rates = ([each["frames_per_second"] for each in group] for group in (summaries, preview_summaries))
    outside_s = median(cost.seconds - summary["seconds"] for cost, summary in runs)
    print(f"{video}, {frame_count} frames; decoding alone {measure_decoding_fps(video):.0f} a second")
    print(f"  peer          {_format_range(peer_rates)}")
    print(f"  --no-preview  {_format_range(rates)}, {median(rates) / median(peer_rates):.2f} times the peer")
    print(f"  no options    {_format_range(preview_rates)}")
    print(f"  start-up, survey and report {outside_s:.1f} s; peak memory {median(cost.peak_mb for cost, _ in runs):.0f} MB")
    print(f"  ms of CPU a frame: {_format_stage_fractions(summaries)}", flush=True)


def _format_range(rates: list[float]) -> str:
    return f"{median(rates):.0f} a second ({min(rates):.0f} to {max(rates):.0f})"


def _format_stage_fractions(summaries: list[dict[str, Any]]) -> str:
    elapsed_ms = {
        stage: median(1000 * summary["stages"][stage]["cpu_seconds"] / summary["frames"] for summary in summaries)
        for stage in summaries[0]["stages"]
    }
    total_ms = sum(elapsed_ms.values())
    return ", ".join([f"all {total_ms:.1f}", *(f"{s} {ms:.1f} ({ms / total_ms:.0%})" for s, ms in elapsed_ms.items())])


def main() -> None:
    """The median also hides the one run that may have had to compile."""
    args = parse_arguments()
    print(f"The peer's network is {args.weights or 'untrained (yolo26n.yaml)'}.")
    with start_peer(args) as peer:
        for video in args.videos:
            compare_video(video, args.rounds, peer)


if __name__ == "__main__":
    main()
