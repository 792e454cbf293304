"""A periodic background task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread


@contextmanager
def run_periodically(task: Callable[[], None], interval_s: float) -> Iterator[None]:
    """While the block runs, call `task` in a separate thread: immediately, and `interval_s` after each call."""
    stop_event = Event()

    def run_loop() -> None:
        task()
        while not stop_event.wait(interval_s):
            task()

    thread = Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
