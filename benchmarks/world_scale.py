"""A large world on a scripted server: its time, and the memory of all its processes.

    python -m benchmarks.world_scale [AGENTS]

The server is in this process. The world has its own, under a limit of 1,024 open files. The aim
for 1,000 agents is under 60 s and 400 MB. A world a tenth the size shows how the time grows.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.server import ScriptedServer
from tests.world.creator import Script

OPEN_FILES = 1024
REPLY_SECONDS = 0.05


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    server_megabytes: float
    open_files: int
    requests: int
    headline: str


def measure(agents: int) -> Measured:
    script = Script(
        answer=lambda name, prompt: f"An idea of {name}. " + "It pays for itself. " * 20
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedServer(script, delay=REPLY_SECONDS, keep=False) as server,
    ):
        out = Path(folder, "world")
        command = ["sh", "-c", f'ulimit -n {OPEN_FILES} && exec "$@"', "sh", sys.executable]
        command += ["-m", "untildone", "world", "Ideas", "--agents", str(agents), "--seed", "1"]
        command += ["--out", str(out), "--model", "compatible:scripted", "--base-url", server.url]
        environment = {**os.environ, "UNTILDONE_HOME": folder}
        began, memory, files = time.monotonic(), 0, 0
        world = psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        while world.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [world, *world.children(recursive=True)]
                memory = max(memory, sum(each.memory_info().rss for each in family))
                files = max(files, world.num_fds())
            time.sleep(0.05)
        seconds = time.monotonic() - began
        ideas = len(list(out.glob("idea*.md")))
        if world.returncode or ideas != agents:
            sys.exit(f"The world ended with {world.returncode}, and {ideas} ideas of {agents}.")
        own = psutil.Process().memory_info().rss
        headline = world.stdout.read().strip()
        return Measured(seconds, memory / 1e6, own / 1e6, files, server.count, headline)


def main(agents: int = 1000) -> None:
    small, large = measure(max(agents // 10, 1)), measure(agents)
    print(large.headline)
    print(f"{large.requests:,} requests in {large.seconds:.1f} s, {large.open_files} open files")
    print(
        f"{large.megabytes:.0f} MB at the peak, and {large.server_megabytes:.0f} MB for the server"
    )
    print(f"Ten times the agents took {large.seconds / small.seconds:.1f} times as long")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
