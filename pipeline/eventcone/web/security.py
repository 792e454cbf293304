"""The checks that every request passes before it reaches a route."""

import hmac
import re
import socket
from collections import deque
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eventcone.web.local_user import is_own_connection
from eventcone.web.options import WebOptions, is_ip_address, is_loopback
from eventcone.web.responses import RedactedJSONResponse, make_error_response
from eventcone.web.sessions import SESSION_LIFETIME_S, SessionStore

MAX_BODY_BYTES = 1_000_000
"""The size limit of a configuration file. 100 zones of 100 vertices use a fifth of it."""
MAX_UPLOAD_BYTES = 20_000_000
"""For an image to search by. A phone's photograph has about 5 MB."""
UPLOAD_ROUTE = "/api/find"
PURE_ROUTES = ("/api/drawing/rules", "/api/drawing/camera")
"""They take a body but only compute a response. Any other request but GET and HEAD is a write."""
SESSION_ROUTE = "/api/session"
MONITORING_ROUTES = ("/metrics", "/api/health")
"""Without a token, other local users may read only these: Prometheus runs under its own account."""
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; media-src 'self'; "
        "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class SecurityMiddleware:
    """Rejects cross-site and unauthenticated requests, and adds `SECURITY_HEADERS` to every response."""

    def __init__(self, app: ASGIApp, options: WebOptions, session_path: Path | None) -> None:
        self._app = app
        self._own_clients = deque[object](maxlen=32)
        self._is_read_only = options.read_only
        self._token = options.token.get_secret_value() if options.token else ""
        self._sessions = SessionStore(self._token, session_path)
        # Cookies are not scoped by port, so two views on one machine need distinct cookie names.
        self._cookie_name = f"eventcone-{options.port}"
        hostname = socket.gethostname().lower()
        self._allowed_hosts = {"localhost", options.host, hostname, f"{hostname.split('.')[0]}.local", *options.names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_response_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal is_response_started
            if message["type"] == "http.response.start":
                is_response_started = True
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        request = Request(scope)
        error_response = self._check_origin(request) or self._check_token(request) or _check_body_size(request)
        if response := error_response or self._check_write(request) or self._handle_session_route(request):
            await response(scope, receive, send_with_headers)
        elif self._needs_session(request):
            try:
                async with self._sessions.limit_to_session(self._get_cookie(request)):
                    await self._app(scope, receive, send_with_headers)
            except TimeoutError:  # The server closes the connection of a response that is left incomplete.
                if not is_response_started:
                    await _make_unauthorized_response()(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)

    def _check_origin(self, request: Request) -> Response | None:
        headers = request.headers
        host = headers.get("host", "").lower()
        name = match[1] or match[2] if (match := _HOST_PATTERN.fullmatch(host)) else ""
        if not (is_ip_address(name) or name in self._allowed_hosts if self._token else is_loopback(name)):
            return make_error_response(403, "this host name is not allowed; add it to `names`, with a token")
        if not self._token and any(header in headers for header in _PROXY_HEADERS):
            return make_error_response(403, "this request came through a proxy, so the view needs a token")
        # A cross-site link may open the page, which contains no data; the page's own requests are same-origin.
        fetch_metadata = (request.method, request.scope["path"], headers.get("sec-fetch-mode"), headers.get("sec-fetch-dest"))
        is_navigation = fetch_metadata == ("GET", "/", "navigate", "document")
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_navigation
        if is_cross_site or headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return make_error_response(403, "cross-site requests are rejected")
        return None

    def _check_write(self, request: Request) -> Response | None:
        """Another site can send only form and text bodies without a preflight request, which is never granted.

        So requiring another type also protects a browser that sends neither `Origin` nor `Sec-Fetch-Site`.
        """
        path = request.scope["path"]
        if request.method in ("GET", "HEAD") or path in (*PURE_ROUTES, SESSION_ROUTE):
            return None
        if self._is_read_only:
            return make_error_response(403, "this view is read-only")
        expected_type = "application/octet-stream" if path == UPLOAD_ROUTE else "application/json"
        if request.method == "POST" and request.headers.get("content-type", "").partition(";")[0].lower() != expected_type:
            return make_error_response(415, f"the Content-Type must be {expected_type}")
        return None

    def _get_cookie(self, request: Request) -> str:
        return request.cookies.get(self._cookie_name, "")

    def _is_protected(self, request: Request) -> bool:
        path = request.scope["path"]
        return bool(self._token) and path != "/" and not path.startswith("/static/")

    def _needs_session(self, request: Request) -> bool:
        """Signing in needs the token itself, or a copied cookie could create a session that outlives sign-out."""
        is_sign_in = (request.method, request.scope["path"]) == ("POST", SESSION_ROUTE)
        return self._is_protected(request) and not is_sign_in and not request.headers.get("authorization")

    def _is_own_connection(self, scope: Scope) -> bool:
        """The lookup takes 10 ms, so it is made once for each connection.

        Uvicorn gives all requests of a connection one `client` object. A later connection may have an equal one.
        """
        if not any(scope["client"] is client for client in self._own_clients):
            if not is_own_connection(scope["client"][1], scope["server"][1]):
                return False
            self._own_clients.append(scope["client"])
        return True

    def _check_token(self, request: Request) -> Response | None:
        if not self._token and request.scope["path"] not in MONITORING_ROUTES:
            is_own = self._is_own_connection(request.scope)
            return None if is_own else make_error_response(403, "another user runs this view, so it needs a token")
        if not self._is_protected(request):
            return None
        if self._needs_session(request):
            is_authorized = self._sessions.get_remaining_s(self._get_cookie(request)) > 0
        else:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            is_authorized = scheme.lower() == "bearer" and _matches_secret(token.strip(), self._token)
        return None if is_authorized else _make_unauthorized_response()

    def _handle_session_route(self, request: Request) -> Response | None:
        """Sign in or out. Images and videos cannot send a header, so a browser exchanges the token for a cookie."""
        if request.scope["path"] != SESSION_ROUTE or request.method not in ("POST", "DELETE") or not self._token:
            return None
        self._sessions.end_session(self._get_cookie(request))
        cookie, max_age_s = (self._sessions.create_session(), SESSION_LIFETIME_S) if request.method == "POST" else ("", 0)
        response, secure = RedactedJSONResponse({}), request.headers.get("origin", "").startswith("https:")
        response.set_cookie(self._cookie_name, cookie, max_age_s, secure=secure, httponly=True, samesite="strict")
        return response


def _make_unauthorized_response() -> Response:
    return make_error_response(401, "send the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})


def _check_body_size(request: Request) -> Response | None:
    if "transfer-encoding" in request.headers:
        return make_error_response(411, "the Content-Length header is required")
    max_bytes = MAX_UPLOAD_BYTES if request.scope["path"] == UPLOAD_ROUTE else MAX_BODY_BYTES
    if int(request.headers.get("content-length", 0)) > max_bytes:
        return make_error_response(413, f"the request body exceeds {max_bytes:,} bytes")
    return None


def _matches_secret(provided: str, secret: str) -> bool:
    return hmac.compare_digest(provided.encode(), secret.encode())
