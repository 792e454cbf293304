"""Runs the stages sequentially in the caller's thread: the test oracle, and the mode for profiling."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from eventcone.runtime.step import END, Tick, Worker, make_tick


class SerialRunner:
    """`workers` are in the graph's order, the source first."""

    def __init__(self, workers: list[Worker]) -> None:
        self._workers = workers
        self._stopping = False
        self._delay_queues: dict[tuple[Worker, str], deque[Any]] = {
            (worker, port): deque() for worker in workers for port, edge in worker.edges.items() if edge.delay
        }

    def run_ticks(self) -> Iterator[tuple[Tick, dict[str, Any]]]:
        """Yield each tick with every stage's output by name, the closing tick last."""
        source, *consumers = self._workers
        for index in count():
            value = END if self._stopping else source.read(index, source.receive_feedback(partial(self._take_value, source)))
            tick = make_tick(index, value)
            outputs = {source.name: None if tick.closing else value}
            for worker in consumers:
                inputs = {port: outputs[worker.edges[port].origin] for port in worker.undelayed_ports}
                inputs |= worker.receive_feedback(partial(self._take_value, worker), tick.time_s)
                outputs[worker.name] = worker.run_step(tick, inputs)
            for (worker, port), delay_queue in self._delay_queues.items():
                delay_queue.append(outputs[worker.edges[port].origin])
            yield tick, outputs
            if tick.closing:
                return

    def stop(self) -> None:
        """Make the next tick the closing tick."""
        self._stopping = True

    def halt(self) -> list[Worker]:
        """Return no blocked workers: nothing runs between ticks, so the caller closes every worker."""
        return []

    def _take_value(self, worker: Worker, port: str) -> Any:
        return self._delay_queues[worker, port].popleft()
