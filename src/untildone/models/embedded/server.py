"""Starts llama.cpp's server for a model file, and talks to it about all but replies."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

from untildone.core.errors import ModelError, SetupError
from untildone.core.messages import Json
from untildone.home import cache_folder

_CHILD = Path(__file__).with_name("child.py")
# What Python and llama.cpp need. Nothing else is passed on, so no key is.
_INHERITED = re.compile(r"PATH|HOME|TMPDIR|LANG|PYTHON(PATH|HOME)|(LD|DYLD|OMP|GOMP|GGML|CUDA)_\w+")
_SURELY_SEPARATE_CORES = 4


class Refused(OSError):
    """The server answered with an error."""


class Server:
    def __init__(self, model: Path, context: int, slots: int) -> None:
        self.key = secrets.token_urlsafe(24)
        self.prefixes = cache_folder() / "prefixes"
        self.prefixes.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings = {"model": str(model), "key": self.key, "context": context, "slots": slots}
        settings |= {"prefixes": str(self.prefixes), "threads": _threads()}
        self._process, self._address = _launch(settings)
        self.url = f"http://{self._address}/v1"
        properties = self.ask("/props")
        self.context: int = properties["default_generation_settings"]["n_ctx"]
        # A template drops in silence what it does not know. SmolLM3's drops the earlier calls.
        knows = properties["chat_template_caps"]
        self.takes_tools = bool(knows.get("supports_tools") and knows.get("supports_tool_calls"))

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        with self._process:
            self._process.kill()

    def ask(self, path: str, body: Json | None = None) -> Json:
        with self._response(path, body) as response:
            return dict(json.load(response))

    def stream(self, path: str, body: Json) -> Iterator[Json]:
        with self._response(path, body | {"stream": True}) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    yield json.loads(line.removeprefix(b"data: "))

    @contextlib.contextmanager
    def _response(self, path: str, body: Json | None) -> Iterator[HTTPResponse]:
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        with contextlib.closing(HTTPConnection(self._address)) as connection:
            method, data = ("POST", json.dumps(body)) if body else ("GET", None)
            connection.request(method, path, data, headers)
            response = connection.getresponse()
            if response.status != 200:
                raise Refused(response.read().decode(errors="replace"))
            yield response


def _launch(settings: Json) -> tuple["subprocess.Popen[str]", str]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", str(_CHILD)],  # -P: it must import nothing from a workspace
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            cwd="/",
            env={name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)},
            start_new_session=True,  # Ctrl-C interrupts a run, and a chat goes on after it
        )
        assert process.stdin and process.stdout
        print(json.dumps(settings), file=process.stdin, flush=True)
        if address := process.stdout.readline().strip():
            return process, address.removeprefix("http://")
        process.communicate()
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()
    blamed = [line for line in lines if re.search("error|failed", line, re.IGNORECASE)]
    cause = blamed[0] if blamed else f"it ended with code {process.returncode}"
    raise ModelError(
        f"llama.cpp cannot load {settings['model']}: {cause.strip()}. If the file is damaged, "
        "delete it and get it again. If memory is short, lower --context."
    )


def _threads() -> int | None:
    """None leaves it to llama.cpp, which counts real cores but ignores what it may use of them."""
    if given := os.environ.get("UNTILDONE_THREADS"):
        if not given.isdecimal() or not 0 < int(given) <= 512:
            raise SetupError(f"UNTILDONE_THREADS must be a number from 1 to 512, not {given!r}.")
        return int(given)
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    with contextlib.suppress(OSError, ValueError):  # a container's share; "max" when it has none
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        allowed = min(allowed, max(1, quota // period))
    return allowed if allowed < cores or cores <= _SURELY_SEPARATE_CORES else None
