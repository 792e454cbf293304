"""Runs the view in a thread for the duration of a `with` block."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from eventcone.web.app import create_app
from eventcone.web.context import AppContext, CameraProvider
from eventcone.web.media_cache import MediaCache
from eventcone.web.options import WebOptions
from eventcone.web.output_directory import OutputDirectory
from eventcone.web.tasks import TaskRunner
from eventcone_stages.errors import UsageError, redact_passwords

SHUTDOWN_TIMEOUT_S = 1
"""How long a download may delay shutdown. A paused player keeps its connection open indefinitely."""
MAX_CONNECTION_COUNT = 400
"""A browser opens six. Above this the response is 503, which reserves file descriptors for the log and alerts."""


@dataclass(frozen=True)
class Server:
    url: str
    """The view's URL. It never contains the token."""


@contextmanager
def run_server(
    directory: Path, options: WebOptions, cameras: CameraProvider | None = None, blur_people: bool = False
) -> Iterator[Server]:
    """Serve `directory` and the `cameras` writing to it. Raises `UsageError` if it cannot listen as in `options`."""
    with (
        _open_listener(options) as listener,
        TemporaryDirectory(prefix="eventcone-view-", ignore_cleanup_errors=True) as temporary_name,
        closing(TaskRunner(Path(temporary_name))) as tasks,
    ):
        address, port = listener.getsockname()[:2]
        options, media_cache = options.model_copy(update={"port": port}), MediaCache(Path(temporary_name))
        context = AppContext(OutputDirectory(directory, blur_people, cameras is not None), options, tasks, media_cache, cameras)
        config = uvicorn.Config(
            create_app(context),
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MAX_CONNECTION_COUNT,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
        server, logger = uvicorn.Server(config), logging.getLogger("uvicorn.error")
        logger.addFilter(_filter_log_record)
        thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        thread.start()
        host = socket.gethostname() if ip_address(address).is_unspecified else options.host
        try:
            yield Server(f"http://{f'[{host}]' if ':' in host else host}:{port}/")
        finally:
            server.should_exit = True
            thread.join(SHUTDOWN_TIMEOUT_S + 2)


def _open_listener(options: WebOptions) -> socket.socket:
    """Listen before the server thread starts, so that an early request is queued."""
    try:
        addresses = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
        if options.token is None and not ip_address(address[0]).is_loopback:
            raise UsageError(f"{options.host} is {address[0]} here, which is not loopback, so a token is required")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UsageError(f"the browser view cannot listen on {options.host} port {options.port}: {reason}") from None
    # Connections inherit this. Without it, a response body waits 40 ms for the ACK of the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _filter_log_record(record: logging.LogRecord) -> bool:
    """Keep only server exceptions, with passwords redacted; drop invalid requests and downloads ended by shutdown."""
    if not record.exc_info or not isinstance(record.exc_info[1], Exception):
        return False
    record.exc_text = redact_passwords(logging.Formatter().formatException(record.exc_info))
    record.exc_info = None
    return True
