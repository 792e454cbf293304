"""Configures the C library's allocator in eventcone's own processes."""

import ctypes
import os
import sys
from contextlib import suppress

_M_ARENA_MAX = -8


def limit_malloc_arenas() -> None:
    """Use one arena, unless the user set MALLOC_ARENA_MAX. Call before any thread starts; child processes inherit it.

    glibc gives each thread its own arena, so memory freed by one stage or by the survey is not reused by the others.
    The GIL already serializes the stages, so contention for one arena is low.
    """
    if sys.platform == "linux" and "MALLOC_ARENA_MAX" not in os.environ:
        os.environ["MALLOC_ARENA_MAX"] = "1"
        with suppress(AttributeError):  # musl has one heap, and no mallopt().
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
