"""Runs the command as a user would, in a process of its own, and measures it."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

COMMAND = (sys.executable, "-m", "eventcone")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _THREAD_VARIABLES}
"""Threads are at their defaults, and Python keeps its compiled modules as it usually does."""


@dataclass(frozen=True)
class ProcessCost:
    """Of a whole process, from its start to its exit."""

    seconds: float
    peak_mb: float
    cpu_seconds: float


def measure_command(*arguments: object) -> ProcessCost:
    """Run `eventcone` with these arguments. It must succeed.

    A process inherits its parent's peak memory, so a small one stands between: this file, run as a script.
    """
    between = [sys.executable, __file__, *map(str, arguments)]
    return ProcessCost(*json.loads(subprocess.run(between, stdout=subprocess.PIPE, env=ENVIRONMENT, check=True).stdout))


def _measure_child(arguments: list[str]) -> None:
    start_s = time.perf_counter()
    ended = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    seconds, usage = time.perf_counter() - start_s, resource.getrusage(resource.RUSAGE_CHILDREN)
    if ended.returncode:
        sys.exit(ended.stderr)
    print(json.dumps([seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime]))


def measure_run(*arguments: object) -> tuple[ProcessCost, dict[str, Any]]:
    """`eventcone run` into a directory that is thrown away. Returns the summary too."""
    with tempfile.TemporaryDirectory() as out:
        cost = measure_command("run", *arguments, "--out", out, "--quiet")
        return cost, json.loads(Path(out, "summary.json").read_text())


def get_sequence_arguments(directory: Path, frames: int = 0) -> list[object]:
    """The arguments with which a sequence is scored, for its first `frames` or for all."""
    metadata = yaml.safe_load((directory / "sequence.yaml").read_text())
    first = ["--set", f"frame.duration_s={frames / metadata['fps']}"] if frames else []
    return [directory / "video.mp4", "--config", metadata["preset"], "--camera", directory / "camera.yaml", *first]


if __name__ == "__main__":
    _measure_child(sys.argv[1:])
