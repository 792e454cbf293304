"""One thread for each stage, and one queue for each edge.

Queues are unbounded, so a stage blocks only on its inputs and a cycle of stages cannot deadlock. Their length is
limited by the source, which reads a frame only when fewer than `max_in_flight` ticks are in flight.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

from eventcone.runtime.step import END, Tick, Worker, make_tick

HALT_TIMEOUT_S = 3.0
"""How long `halt` waits for stages that are inside a hook. A normal tick takes 1% of this."""


class ThreadedRunner:
    """`workers` are in the graph's order, the source first."""

    def __init__(self, workers: list[Worker], max_in_flight: int) -> None:
        self._workers = workers
        self._permits = _make_queue(max_in_flight)
        self._tick_queues = {worker.name: _make_queue() for worker in workers}
        """Each stage's current tick. The source does not read its queue, so `run_ticks` uses that one."""
        self._input_queues = {w.name: {port: _make_queue() for port in w.edges} for w in workers}
        self._results = {worker.name: _make_queue() for worker in reversed(workers)}
        """Last stage first: once its result is ready, the others usually are, so the caller wakes only once."""
        self._output_queues = {name: [results] for name, results in self._results.items()}
        for worker in workers:
            for port, edge in worker.edges.items():
                self._output_queues[edge.origin].append(self._input_queues[worker.name][port])
        self._threads: dict[Worker, Thread] = {}
        self._dispatch_lock = Lock()
        self._tick_count, self._closed, self._halted = 0, False, False
        self._errors: list[BaseException] = []

    def run_ticks(self) -> Iterator[tuple[Tick, dict[str, Any]]]:
        """Yield each tick with every stage's output by name, the closing tick last. Raises the first stage error."""
        source = self._workers[0]
        for worker in self._workers:
            loop = self._run_source if worker is source else self._run_stage
            thread = Thread(target=self._run_loop, args=(loop, worker), name=f"eventcone-{worker.name}", daemon=True)
            thread.start()
            self._threads[worker] = thread
        while not self._halted:
            outputs = {name: results.get() for name, results in self._results.items()}
            tick = self._tick_queues[source.name].get()
            if self._halted:
                break
            yield tick, outputs
            if tick.closing:
                return
            self._permits.put(None)
        if self._errors:
            raise self._errors[0]

    def stop(self) -> None:
        """Dispatch the closing tick now, even if the source is blocked waiting for a frame."""
        self._dispatch_tick(END)

    def halt(self) -> list[Worker]:
        """Stop every thread and return the workers that are blocked in a hook. Each is closed if its hook returns."""
        self._wake_threads()
        deadline = time.monotonic() + HALT_TIMEOUT_S
        for thread in self._threads.values():
            thread.join(max(deadline - time.monotonic(), 0))
        blocked_workers = [worker for worker, thread in self._threads.items() if thread.is_alive()]
        for worker in blocked_workers:
            Thread(target=self._close_after_join, args=(worker,), daemon=True).start()
        return blocked_workers

    def _run_source(self, source: Worker) -> None:
        for index in count():
            self._permits.get()
            inputs = source.receive_feedback(partial(self._take_value, source))
            if self._closed or self._halted:
                return
            self._dispatch_tick(source.read(index, inputs))

    def _dispatch_tick(self, value: Any) -> None:
        with self._dispatch_lock:
            if self._closed:
                return
            self._closed = value is END
            for tick_queue in self._tick_queues.values():
                tick_queue.put(make_tick(self._tick_count, value))
            self._tick_count += 1
            self._send_output(self._workers[0], None if self._closed else value)

    def _run_stage(self, worker: Worker) -> None:
        take_value = partial(self._take_value, worker)
        while not self._halted:
            inputs = {port: take_value(port) for port in worker.undelayed_ports}
            if tick := self._tick_queues[worker.name].get():
                inputs |= worker.receive_feedback(take_value, tick.time_s)
            if self._halted:
                return
            self._send_output(worker, worker.run_step(tick, inputs))
            if tick.closing:
                return

    def _take_value(self, worker: Worker, port: str) -> Any:
        return None if self._halted else self._input_queues[worker.name][port].get()

    def _send_output(self, worker: Worker, value: Any) -> None:
        for output_queue in self._output_queues[worker.name]:
            output_queue.put(value)

    def _run_loop(self, loop: Callable[[Worker], None], worker: Worker) -> None:
        try:
            loop(worker)
        except BaseException as error:
            self._errors.append(error)
            self._wake_threads()

    def _wake_threads(self) -> None:
        """A loop reads at most one value from each of its queues after `_halted` is set, so one None each unblocks it."""
        self._halted = True
        output_queues = [output_queue for queues in self._output_queues.values() for output_queue in queues]
        for queue in [self._permits, *self._tick_queues.values(), *output_queues]:
            queue.put(None)

    def _close_after_join(self, worker: Worker) -> None:
        self._threads[worker].join()
        with suppress(Exception):  # The run has ended, so no caller can receive the error.
            worker.close()


def _make_queue(none_count: int = 0) -> SimpleQueue[Any]:
    queue: SimpleQueue[Any] = SimpleQueue()
    for _ in range(none_count):
        queue.put(None)
    return queue
