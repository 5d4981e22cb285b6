import json
import os
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "untildone"]


def untildone(*args, cwd=None, env=None, input=None, timeout=100):
    return subprocess.run(
        [*COMMAND, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def spawn(*args, cwd=None, env=None):
    return subprocess.Popen(
        [*COMMAND, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def events(result):
    return [json.loads(line) for line in result.stdout.split("\n") if line]


def wait_until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return found
