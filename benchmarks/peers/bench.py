"""Starts the scripted server and the clients' processes, and checks that they did the work."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
QUIET = {"AGNO_TELEMETRY": "false", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Load:
    steps: int = 1
    tokens: int = 0
    runs: int = 1
    at_once: int = 1
    warm_ups: int = 1


@dataclass(frozen=True)
class Took:
    cpu: float  # seconds in the client, all threads, after the warm-ups
    wall: float  # seconds from the process's start to its end
    kilobytes: int  # the growth of its peak memory
    stored: int  # bytes in its folder afterwards
    sent: int  # bytes in its requests


@contextlib.contextmanager
def scripted_server() -> Iterator[str]:
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout is not None
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def measure(server: str, client: str, load: Load, python: str = sys.executable) -> Took:
    task = f"tokens={load.tokens}" if load.tokens else f"steps={load.steps}"
    counts = map(str, (load.runs, load.at_once, load.warm_ups))
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        printed = subprocess.check_output(
            [python, HERE / "trial.py", client, f"{server}/v1", folder, task, *counts],
            env={k: v for k, v in os.environ.items() if not k.startswith("UNTILDONE_")} | QUIET,
        )
        wall = time.perf_counter() - began
        stored = sum(file.stat().st_size for file in Path(folder).rglob("*"))
    result = json.loads(printed.splitlines()[-1])
    seen = json.load(_direct.open(f"{server}/counts"))
    requests = load.runs * load.steps + load.warm_ups * 3
    assert seen["requests"] == requests, (client, load, seen)
    assert result["calls"] == requests - load.runs - load.warm_ups, (client, load, result)
    return Took(result["cpu"], wall, result["kilobytes"], stored, seen["bytes"])
