"""One run of a graph: opens the stages, runs the ticks, collects the summary and closes the stages."""

import time
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, Self

from eventcone.runtime.graph import Graph
from eventcone.runtime.serial import SerialRunner
from eventcone.runtime.step import Worker
from eventcone.runtime.threaded import ThreadedRunner
from eventcone_stages.contract import Run
from eventcone_stages.messages import Events

RESERVED_SUMMARY_KEYS = frozenset(
    {"version", "status", "error", "config", "camera", "video", "damage", "out", "trips", "trip_counts", "skipped"}
    | {"display_units", "quality", "drive"}
)
"""Keys of `summary.json` that are written outside `Execution.summary`, and that a user's stage must not replace."""


class Execution:
    """Entering opens the stages, iterating yields each tick's outputs by stage name, and exiting closes the stages.

    The last item is the closing tick. On every exit path, each opened stage is closed once, and the first exception is
    raised.
    """

    def __init__(self, graph: Graph, run: Run, serial: bool = False) -> None:
        self._workers = [Worker(node) for node in graph.nodes.values()]
        max_in_flight = graph.settings.max_in_flight
        self._runner = SerialRunner(self._workers) if serial else ThreadedRunner(self._workers, max_in_flight)
        self._run = replace(run, classes=graph.classes)
        self._opened_workers: list[Worker] = []
        self._unlogged_counts = {name: Counter[str]() for name in graph.find_unread_stages(Events)}
        self._ticks = self._count_ticks()
        self.expected_frame_count: int | None = None
        """The source's expected frame count, if known."""
        self.frame_count = 0
        self.seconds = 0.0
        """Wall time from the start of the first tick to the end of the latest."""

    def __enter__(self) -> Self:
        try:
            for worker in self._workers:
                self._opened_workers.append(worker)
                worker.open(self._run)
            self.expected_frame_count = self._workers[0].get_length()
        except BaseException as error:
            self._close(error)
            raise
        return self

    def __exit__(self, exception_type: object, error: BaseException | None, traceback: object) -> None:
        self._close(error)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._ticks

    def stop(self) -> None:
        """Stop reading frames. The in-flight ticks finish, and the closing tick follows."""
        self._runner.stop()

    def get_summary(self) -> dict[str, Any]:
        """Return the frame counts, each stage's time, and the stages' own entries. Call after the last tick."""
        summary: dict[str, Any] = {
            "frames": self.frame_count,
            "dropped_frames": 0,
            "seconds": round(self.seconds, 4),
            "frames_per_second": round(self.frame_count / self.seconds, 1) if self.seconds else 0.0,
            "stages": {
                worker.name: {"seconds": round(worker.seconds, 4), "cpu_seconds": round(worker.cpu_seconds, 4)}
                for worker in self._workers
            },
        }
        if unlogged_counts := {name: dict(counts) for name, counts in self._unlogged_counts.items() if counts}:
            summary["unlogged_events"] = unlogged_counts
        built_in = {w: w.get_summary() for w in self._workers if type(w.stage).summary.__module__.startswith("eventcone")}
        for entries in built_in.values():  # The last wins, so `events` is the log's count of every stage's events.
            summary |= entries
        for worker, entries in built_in.items():
            _add_group(summary, worker.name, {key: value for key, value in entries.items() if summary[key] != value})
        for worker in (worker for worker in self._workers if worker not in built_in):
            entries, used_keys = worker.get_summary(), RESERVED_SUMMARY_KEYS | summary.keys()
            summary |= {key: value for key, value in entries.items() if key not in used_keys}
            _add_group(summary, worker.name, {key: value for key, value in entries.items() if key in used_keys})
        return summary

    def _count_ticks(self) -> Generator[dict[str, Any]]:
        start_s = time.perf_counter()
        for tick, outputs in self._runner.run_ticks():
            self.frame_count += not tick.closing
            self.seconds = time.perf_counter() - start_s
            for name, counts in self._unlogged_counts.items():
                if outputs[name] is not None:
                    counts.update(event.type for event in outputs[name].events)
            yield outputs

    def _close(self, pending_error: BaseException | None) -> None:
        blocked_workers, errors = self._runner.halt(), [pending_error] if pending_error else []
        self._ticks.close()  # Breaks a reference cycle that would retain every stage until garbage collection.
        while self._opened_workers:
            try:
                if (worker := self._opened_workers.pop()) not in blocked_workers:
                    worker.close()
            except Exception as error:
                errors.append(error)
        for later_error in errors[1:]:
            errors[0].add_note(f"and then: {later_error}")
        if errors and not pending_error:
            raise errors[0]


def _add_group(summary: dict[str, Any], stage_name: str, entries: dict[str, Any]) -> None:
    """Add a stage's conflicting `entries`, if it has any, to `summary` under an unused key made from `stage_name`."""
    while stage_name in RESERVED_SUMMARY_KEYS or stage_name in summary:
        stage_name += "_summary"
    if entries:
        summary[stage_name] = entries
