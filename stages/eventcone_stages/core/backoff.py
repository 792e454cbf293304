"""The delay between attempts at something that keeps failing."""

from dataclasses import dataclass

INITIAL_BACKOFF_S, MAX_BACKOFF_S = 0.25, 30.0


@dataclass
class Backoff:
    """A delay that doubles with each failure.

    >>> backoff = Backoff()
    >>> [backoff.increase_delay(max_s=1) for _ in range(4)], backoff.increase_delay(reset=True)
    ([0.25, 0.5, 1.0, 1], 0.25)
    """

    delay_s: float = 0.0

    def increase_delay(self, max_s: float | None = None, reset: bool = False) -> float:
        """Return the next delay, of at most `max_s` or else `MAX_BACKOFF_S`; with `reset`, the initial one."""
        self.delay_s = INITIAL_BACKOFF_S if reset or not self.delay_s else min(2 * self.delay_s, max_s or MAX_BACKOFF_S)
        return self.delay_s
