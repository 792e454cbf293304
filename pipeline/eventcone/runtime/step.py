"""Runs one stage for one tick. Shared by the threaded and the serial runner."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, cast

from eventcone.runtime.delay import DelaySchedule
from eventcone.runtime.graph import StageNode
from eventcone_stages.contract import Run, Source
from eventcone_stages.errors import InputError, UsageError, redact_passwords
from eventcone_stages.messages import Frame

END = object()
"""The sentinel that `Worker.read` returns once the source is exhausted."""


class Tick(NamedTuple):
    """One frame's pass through the graph, or the end of the stream if `closing`."""

    tick_id: int
    closing: bool = False
    time_s: float = math.nan
    """NaN unless the source's value is a `Frame`."""


def make_tick(tick_id: int, value: Any) -> Tick:
    """Return the tick on which the source gives `value`, which may be `END`."""
    return Tick(tick_id, value is END, value.stamp.time_s if isinstance(value, Frame) else math.nan)


class StageError(Exception):
    """A stage raised an unexpected exception, which is this error's `__cause__`."""


class Worker:
    """Wraps a running stage: calls its hooks, times them, and adds the stage name and phase to exceptions."""

    def __init__(self, node: StageNode) -> None:
        self.name, self.edges, self.stage = node.name, node.edges, node.stage
        self.seconds = self.cpu_seconds = 0.0
        """Time in ticks. `seconds` includes waiting for a core; `cpu_seconds` excludes a library's own threads."""
        ports = {name: port for name, port in node.ports.inputs.items() if name in node.edges}
        self._non_null_ports = [name for name, port in ports.items() if not port.accepts_none]
        self._merged_ports = [
            (name, port.merge, [key for key in node.edges if key.partition("+")[0] == name])
            for name, port in ports.items()
            if port.merge and f"{name}+2" in node.edges
        ]
        self.undelayed_ports = [port for port, edge in node.edges.items() if not edge.delay]
        self._schedules = {port: DelaySchedule(edge) for port, edge in node.edges.items() if edge.delay}
        self._values: Iterator[Any] | None = None

    def open(self, run: Run) -> None:
        """Open the stage for `run`."""
        self._call_hook("while opening", self.stage.open, run)

    def get_length(self) -> int | None:
        """Return the source's expected tick count, or None if it is unknown."""
        return self._call_hook("while opening", cast(Source, self.stage).length)

    def receive_feedback(self, take_value: Callable[[str], Any], time_s: float = math.nan) -> dict[str, Any]:
        """Return the value of each delayed port on the tick at `time_s`. `take_value` removes a port's oldest value."""
        inputs = dict.fromkeys(self._schedules)
        for port, schedule in self._schedules.items():
            for _ in range(schedule.count_due_values(time_s)):
                inputs[port] = take_value(port)
        return inputs

    def read(self, index: int, inputs: dict[str, Any]) -> Any:
        """Return the source's value for the tick `index`, or `END`. `inputs` has one value for each feedback edge."""
        return self._call_timed(f"on frame {index}", self._read_next_value, inputs)

    def run_step(self, tick: Tick, inputs: dict[str, Any]) -> Any:
        """Return the stage's output for `tick`. `inputs` has one value for each incoming edge."""
        return self._call_timed("at the end" if tick.closing else f"on frame {tick.tick_id}", self._run_step, tick, inputs)

    def get_summary(self) -> dict[str, Any]:
        """Return the stage's summary entries."""
        return self._call_hook("while summarizing", lambda: dict(self.stage.summary()))

    def close(self) -> None:
        """Close the stage."""
        self._call_hook("while closing", self._close)

    def _read_next_value(self, inputs: dict[str, Any]) -> Any:
        if inputs and self._prepare_inputs(inputs):
            cast(Any, self.stage).receive_feedback(**inputs)
        if self._values is None:
            self._values = iter(cast(Source, self.stage).read())
        return next(self._values, END)

    def _run_step(self, tick: Tick, inputs: dict[str, Any]) -> Any:
        is_idle = tick.closing and all(inputs[port] is None for port in self.undelayed_ports)
        output = cast(Any, self.stage).process(**inputs) if self._prepare_inputs(inputs) and not is_idle else None
        final_output = self.stage.finish() if tick.closing else None
        return output if final_output is None else final_output

    def _prepare_inputs(self, inputs: dict[str, Any]) -> bool:
        """Merge the `inputs` of each port in place, and return whether every port that needs a value has one."""
        for name, merge, keys in self._merged_ports:
            messages = [message for key in keys if (message := inputs.pop(key)) is not None]
            inputs[name] = merge(messages) if messages else None
        return all(inputs[port] is not None for port in self._non_null_ports)

    def _close(self) -> None:
        try:
            if isinstance(self._values, Generator):
                self._values.close()
        finally:
            self.stage.close()

    def _call_timed(self, phase: str, hook: Callable[..., Any], *arguments: Any) -> Any:
        start_s, start_cpu_s = time.perf_counter(), time.thread_time()
        value = self._call_hook(phase, hook, *arguments)
        self.seconds += time.perf_counter() - start_s
        self.cpu_seconds += time.thread_time() - start_cpu_s
        return value

    def _call_hook(self, phase: str, hook: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return hook(*arguments)
        except (InputError, UsageError) as error:
            error.add_note(f'raised by stage "{self.name}" {phase}')
            raise
        except (Exception, SystemExit) as error:
            message = f'stage "{self.name}" failed {phase}: {type(error).__name__}: {error}'
            raise StageError(redact_passwords(message)) from error
