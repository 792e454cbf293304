"""Assembles the routes, the static files and the security middleware."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp

from eventcone.web import applying, calibration, counts, drawing, events, finding, metrics, overview, playback, review, sharing
from eventcone.web.context import AppContext
from eventcone.web.responses import describe_error, make_error_response
from eventcone.web.security import SecurityMiddleware
from eventcone.web.sessions import SESSION_FILE_NAME
from eventcone_stages.errors import InputError, UsageError

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_app(context: AppContext) -> ASGIApp:
    """Return the ASGI application that serves `context`."""
    app = FastAPI(
        title="eventcone",
        version=version("eventcone"),
        openapi_url="/api/openapi.json",
        docs=None,  # FastAPI's documentation pages load their scripts from the internet.
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.context = context
    for module in (overview, events, counts, playback, drawing, calibration, applying, review, finding, sharing, metrics):
        app.include_router(module.router)
    _add_static_routes(app)
    for error_type in (HTTPException, RequestValidationError, UsageError, InputError, OSError, Exception):
        app.add_exception_handler(error_type, _handle_error)
    # A site's sessions persist across restarts. Those of a finished run's view are kept in memory.
    return SecurityMiddleware(app, context.options, context.directory.path / SESSION_FILE_NAME if context.cameras else None)


def _add_static_routes(app: FastAPI) -> None:
    """Read the static files once and serve them by name, so that no request path reaches the file system."""
    sources = {file.name: file for file in files("eventcone.web").joinpath("static").iterdir()}
    sources["report.css"] = files("eventcone_stages.report").joinpath("templates", "style.css")
    assets = {name: file.read_bytes() for name, file in sources.items() if PurePath(name).suffix in _MEDIA_TYPES}

    @app.get("/static/{name}", include_in_schema=False)
    async def get_asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name], media_type=_MEDIA_TYPES[PurePath(name).suffix])

    @app.get("/", include_in_schema=False)
    async def get_index_page() -> Response:
        return await get_asset("index.html")


async def _handle_error(_: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        messages = [f"{'.'.join(map(str, detail['loc'][1:4]))}: {detail['msg']}" for detail in error.errors()[:5]]
        return make_error_response(400, "\n".join(dict.fromkeys(messages)))
    return make_error_response(*describe_error(error), getattr(error, "headers", None))
