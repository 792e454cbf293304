"""What the runtime itself costs, at a usual size and at ten times that.

python benchmarks/runtime_overhead.py
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from eventcone.batch.clips import CardClip
from eventcone.batch.trips import join_trips
from eventcone.runtime import Config, Execution, build_graph
from eventcone_stages.contract import Run, Source, Stage
from eventcone_stages.parsing import parse_yaml

STAGES = 11
"""As many as a preset has."""


class CountingSource(Source):
    """Gives a kilobyte on each tick, so that a leak would show."""

    ticks: int

    def read(self) -> Iterator[bytes]:
        return (bytes(1000) for _ in range(self.ticks))


class IdleStage(Stage):
    """Does nothing."""

    def process(self, value: bytes, late: bytes | None = None) -> bytes:
        return value


def run_ticks(ticks: int, serial: bool) -> None:
    """A chain of idle stages, with feedback from its end."""
    lines = [f"s0: {{use: __main__:CountingSource, ticks: {ticks}}}"]
    lines += [f"s1: {{use: __main__:IdleStage, in: [s0, {{from: s{STAGES - 1}, delay: 2}}]}}"]
    lines += [f"s{number}: {{use: __main__:IdleStage, in: s{number - 1}}}" for number in range(2, STAGES)]
    with Execution(build_graph(Config.from_text("\n  ".join(["stages:", *lines]))), Run(), serial) as execution:
        for _ in execution:
            pass


def read_zones(count: int) -> None:
    """A file of zones with four corners each."""
    text = "".join(f"zone{number}: [[0.1, 0.5], [0.5, 0.5], [0.5, 0.9], [0.1, 0.9]]\n" for number in range(count))
    parse_yaml(text, dict[str, list[tuple[float, float]]])


def group_clips(count: int) -> None:
    """Drives of twenty one-minute clips."""
    times_s = [60.0 * number + 3600 * (number // 20) for number in range(count)]
    join_trips(CardClip(Path(f"{time_s}.mp4"), "", (1920, 1080), 1, time_s, 60, "", b"", ("",)) for time_s in times_s)


def measure_scaling(title: str, function: Callable[[int], None], usual: int) -> None:
    """Print CPU time and the process's peak memory."""
    for size in (usual, 10 * usual):
        start_s = time.process_time()
        function(size)
        elapsed_s, peak_mb = time.process_time() - start_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{title}: {size:,} in {elapsed_s:.2f} s of CPU, {1e6 * elapsed_s / size:.0f} us each; peak {peak_mb:.0f} MB")


def main() -> None:
    """Measure each in turn."""
    start_s = time.perf_counter()
    subprocess.run([sys.executable, "-m", "eventcone", "--help"], check=True, capture_output=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"--help: {time.perf_counter() - start_s:.2f} s, {usage.ru_utime + usage.ru_stime:.2f} s of CPU")
    measure_scaling("ticks, threaded", lambda ticks: run_ticks(ticks, serial=False), 2000)
    measure_scaling("ticks, serial", lambda ticks: run_ticks(ticks, serial=True), 2000)
    measure_scaling("zones read", read_zones, 100)
    measure_scaling("clips grouped", group_clips, 5000)


if __name__ == "__main__":
    main()
