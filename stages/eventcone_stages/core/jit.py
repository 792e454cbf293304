"""The decorator for every function that Numba compiles."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit

logger = logging.getLogger(__name__)


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(**options)` without the GIL, and cached on disk if Numba finds a writable cache directory."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(function, cache=True, nogil=True, **options)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
        _warn_cache_disabled()
        return njit(function, nogil=True, **options)

    return decorate


@cache
def _warn_cache_disabled() -> None:
    logger.warning(
        "Numba has no writable cache directory, so every start compiles again; set NUMBA_CACHE_DIR to a writable directory"
    )


compiled = jit(error_model="numpy", no_cfunc_wrapper=True)
"""Division by zero gives inf or NaN, as in NumPy."""
