"""Prevents library thread pools from competing with the stage threads for cores."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
from threadpoolctl import threadpool_limits


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit BLAS and OpenCV to the calling thread, and restore their settings on exit. Matrices and images are small
    and the stages already occupy the cores, so a pool would only spin.
    """
    previous_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        cv2.setNumThreads(previous_thread_count)
