"""Stages without computer vision, written as a third party would write them."""

import random
import time
from collections.abc import Iterator
from typing import Any

from eventcone_stages.contract import Source, Stage
from eventcone_stages.messages import Detections, Frame, Stamp


class TracedStage(Stage):
    journal: Any = None
    """Any object with append(); receives (label, hook) for each call."""
    label: str = ""
    fail_in: str = ""
    fail_at: int = 0
    jitter: int = 0

    def record_call(self, hook):
        if self.journal is not None:
            self.journal.append((self.label, hook))
        if hook == "open":
            self._call_count, self._random = 0, random.Random(self.jitter)
        if hook in ("read", "process"):
            self._call_count += 1
            if self.jitter and self._random.random() < 0.3:
                time.sleep(self._random.random() / 2000)
        if hook == self.fail_in and (hook not in ("read", "process") or self._call_count == self.fail_at + 1):
            raise ZeroDivisionError(f"injected in {hook}")

    def open(self, run):
        self.record_call("open")

    def finish(self):
        self.record_call("finish")

    def summary(self):
        self.record_call("summary")
        return {}

    def close(self):
        self.record_call("close")


class CounterSource(TracedStage, Source):
    count: int = 5

    def read(self) -> Iterator[int]:
        for number in range(self.count):
            self.record_call("read")
            yield number

    def length(self):
        self.record_call("length")
        return self.count


class FeedbackSource(CounterSource):
    """Its output depends on every feedback value so far."""

    def receive_feedback(self, a: int | None = None) -> None:
        self._offset = (31 * self._offset + (a or 0)) % 9973

    def open(self, run):
        self._offset = 0
        super().open(run)

    def read(self) -> Iterator[int]:
        for number in super().read():
            yield number + self._offset


class HashStage(TracedStage):
    """Its output depends on every input value so far, and on their order."""

    blind_every: int = 0
    holds_back: bool = False

    def open(self, run):
        self._state = 1
        super().open(run)

    def process(self, a: int | None = None, b: int | None = None, c: int = 0) -> int | None:
        self.record_call("process")
        self._state = hash((self._state, *(-7 if value is None else value for value in (a, b, c))))
        return None if self.blind_every and self._state % self.blind_every == 0 else self._state

    def finish(self):
        super().finish()
        return self._state + 1 if self.holds_back else None


class SumStage(Stage):
    def process(self, value: int, before: int | None = None) -> int:
        return value + (before or 0)


class FrameSource(Source):
    times_s: list[float]

    def read(self) -> Iterator[Frame]:
        return (Frame(Stamp(index, time_s), (2, 2), None) for index, time_s in enumerate(self.times_s))


class EarlierIndexStage(Stage):
    def process(self, frame: Frame, earlier: Frame | None = None) -> int | None:
        return earlier and earlier.stamp.index


class FormatStage(Stage):
    """Formats a number."""

    model: str = "plain"
    """The format name."""

    def process(self, value: int) -> str:
        return str(value)


class RepeatStage(Stage):
    def process(self, text: str, times: int) -> str:
        return text * times


class PairStage(Stage):
    """Outputs values in pairs, and any remainder on the closing tick."""

    def open(self, run):
        self._buffer = []

    def process(self, value: int) -> list | None:
        self._buffer.append(value)
        return self.finish() if len(self._buffer) == 2 else None

    def finish(self):
        values, self._buffer = self._buffer, []
        return values


class LengthStage(Stage):
    def process(self, values: list) -> int:
        return len(values)


class BlockingSource(Source):
    """A camera that sends two frames and then blocks until `gate` is set."""

    gate: Any
    closed: Any

    def read(self) -> Iterator[int]:
        yield from (0, 1)
        self.gate.wait()
        yield 2

    def close(self):
        self.closed.set()


class WriterStage(Stage):
    writes_files = True

    def process(self, value: int) -> None:
        pass


class EmptyDetector(Stage):
    def process(self, frame: Frame) -> Detections | None:
        return None
