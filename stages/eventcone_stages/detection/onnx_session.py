"""Running ONNX networks."""

import io
import logging
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from eventcone_stages.errors import InputError

logger = logging.getLogger(__name__)

CUDA_PROVIDER, CPU_PROVIDER = "CUDAExecutionProvider", "CPUExecutionProvider"
FATAL_SEVERITY = 4


def open_network(
    network: Path | bytes,
    threads: int,
    run_trial: Callable[[Any], object] = lambda session: None,
    cpu_network: bytes | None = None,
) -> Any:
    """An onnxruntime session of `network` on CUDA if that works; otherwise of `cpu_network` or `network` on the CPU.

    `run_trial` runs one inference on a CUDA session, because some CUDA libraries load only then.
    """
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Windows' event tracing does not read ORT_DISABLE_TELEMETRY.
    cuda_error = None
    if CUDA_PROVIDER in onnxruntime.get_available_providers():
        try:
            return _open_on_cuda(network, threads, run_trial)
        except Exception as error:  # onnxruntime's errors share no base class
            cuda_error = str(error).strip().partition("\n")[0]
    try:
        session = _create_session(cpu_network or network, threads, [CPU_PROVIDER])
    except Exception as error:
        name = network if isinstance(network, Path) else "the model's network"
        raise InputError(f"{name}: not an ONNX network that onnxruntime can run: {error}") from None
    if cuda_error is not None:
        _warn_cuda_unusable(cuda_error)
    return session


def _open_on_cuda(network: Path | bytes, threads: int, run_trial: Callable[[Any], object]) -> Any:
    preload_errors = _preload_cuda_libraries()
    session = _create_session(network, threads, [CUDA_PROVIDER, CPU_PROVIDER])
    if CUDA_PROVIDER not in session.get_providers():
        raise RuntimeError(preload_errors or f"onnxruntime could not start its {CUDA_PROVIDER}")
    run_trial(session)
    return session


@cache
def _preload_cuda_libraries() -> str:
    """Load CUDA's libraries, including those installed by pip, and return the errors that onnxruntime prints."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(FATAL_SEVERITY)  # It would repeat those errors for each session.
    with redirect_stdout(io.StringIO()) as output:
        onnxruntime.preload_dlls()
    return output.getvalue()


def _create_session(network: Path | bytes, threads: int, providers: list[str]) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, FATAL_SEVERITY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other stages need the core
    options.enable_mem_pattern = False  # it would keep a memory plan for every image size
    return onnxruntime.InferenceSession(network, options, providers, enable_fallback=False)


@cache
def _warn_cuda_unusable(reason: str) -> None:
    logger.warning("CUDA is not usable, so the detector runs on the CPU: %s", reason)
