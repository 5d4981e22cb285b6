"""A web site on loopback, and a guard that keeps a test from looking up any other host."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest


def page(body, kind="text/html; charset=utf-8", status=200, **headers):
    """A body is text, bytes, or an iterator of bytes. A header's _ stands for -."""
    return status, {"Content-Type": kind, **headers}, body


def redirect(to):
    return page("", status=302, Location=to)


class Site(ThreadingHTTPServer):
    """`pages` maps a path to HTML, a `page`, or a function of the request that gives either."""

    def __init__(self, pages=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.requests, self.connections = pages or {}, [], 0
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def asked(self, path):
        return [request for request in self.requests if request.path == path]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(
            path=url.path, query=dict(parse_qsl(url.query)), headers=self.headers, body=sent
        )
        self.server.requests.append(request)
        answer = self.server.pages.get(url.path, page("Nothing here", status=404))
        answer = answer(request) if callable(answer) else answer
        status, headers, body = page(answer) if isinstance(answer, str) else answer
        body = body.encode() if isinstance(body, str) else body
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as started:
        yield started


@pytest.fixture
def private_site():
    """A second site, which no test allows."""
    with Site({"/": "private"}) as started:
        yield started


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """The names that were looked up. Those under .test are loopback, and no other exists."""
    asked, real = [], socket.getaddrinfo

    def getaddrinfo(host, *args, **options):
        if host != "127.0.0.1":
            asked.append(host)
            if not host.endswith(".test"):
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return asked
