"""What every request has to get past: Host, Origin, token and size."""

import hashlib
import hmac
import ipaddress
from collections.abc import Collection
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from untildone.web.refusals import TOO_LARGE, refusal, sign_in
from untildone.web.schemas import LARGEST_BODY, LARGEST_UPLOAD

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_COOKIE_SECONDS = 30 * 24 * 3600
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


class Guard:
    """Answers to `names`, and with `any_address` to IP addresses, which nobody can rebind."""

    def __init__(self, app: ASGIApp, token: str, names: Collection[str], any_address: bool) -> None:
        self._app = app
        self._token = token.encode()
        self._cookie = hmac.new(self._token, b"cookie", hashlib.sha256).hexdigest()
        self._names = {name.lower() for name in (*LOOPBACK, *names)}
        self._any_address = any_address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._own_answer(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send_with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        host, path = request.headers.get("host", "").lower(), request.scope["path"]
        if not self._is_ours(host):
            why = "This server does not answer to that host name. Start it with --server-name NAME."
            return refusal(request, 403, why)
        origin = request.headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return refusal(request, 403, "Requests from another site's page are refused.")
        if path == "/openapi.json" or path.startswith("/static/"):
            return None
        if not path.startswith("/api") and "token" in request.query_params:
            return self._exchange(request)
        if not self._is_authorised(request):
            return sign_in(request)
        length = request.headers.get("content-length", "")
        takes_files = path == "/api/runs" or path.endswith("/message")
        if length.isdecimal() and int(length) > (LARGEST_UPLOAD if takes_files else LARGEST_BODY):
            return refusal(request, 413, TOO_LARGE)
        return None

    def _is_ours(self, host: str) -> bool:
        try:
            parts = urlsplit(f"//{host}")
            if parts.netloc != host or "@" in host or parts.port == 0:
                return False
            name = parts.hostname or ""
            return name in self._names or (self._any_address and bool(ipaddress.ip_address(name)))
        except ValueError:
            return False

    def _is_authorised(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _equal(given.strip(), self._token)
        return _equal(request.cookies.get(_cookie_name(request), ""), self._cookie.encode())

    def _exchange(self, request: Request) -> Response:
        """Trade the link's token for a cookie, and take it out of the address bar."""
        given = request.query_params["token"].strip()  # people paste the whole link too
        if not any(_equal(each, self._token) for each in (given, given.partition("?token=")[2])):
            return sign_in(request, wrong_token=True)
        response = RedirectResponse("/" + quote(request.scope["path"].lstrip("/")), 303)
        response.set_cookie(
            _cookie_name(request),
            self._cookie,
            max_age=_COOKIE_SECONDS,
            httponly=True,
            samesite="lax",  # "strict" would sign out whoever follows a link to a run
            secure=request.scope["scheme"] == "https",
        )
        return response


def _cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and two servers must not replace each other's."""
    return f"untildone-{request.scope['server'][1]}"


def _equal(given: str, expected: bytes) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected)
