"""The command line in a process that kills itself with SIGKILL at a chosen point."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path

from untildone.cli import main
from untildone.core.run import Run
from untildone.journal.sqlite import SqliteJournal

# Forked from a process that has imported everything, a command takes milliseconds to start.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        __name__,
        "aiohttp",
        "untildone.agent",
        "untildone.cli.assembly",
        "untildone.cli.runs",
        "untildone.cli.watch",
        "untildone.core.signature",
    ]
)


def point(name):
    """Points are counted in a file, so the count goes on in the next process."""
    log = Path(os.environ["POINTS"])
    with log.open("a") as file:
        file.write(f"{name}\n")
    if str(len(log.read_text().splitlines())) in os.environ["DIE_AT"].split():
        os.kill(os.getpid(), signal.SIGKILL)


def start(args, env, output, barrier=None):
    process = _processes.Process(target=_command, args=(args, os.environ | env, output, barrier))
    process.start()
    return process


def _command(args, env, output, barrier):
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["untildone", *map(str, args)]
    sys.stdout = sys.stderr = Path(output).open("w")  # noqa: SIM115
    if "POINTS" in env:
        _add_points()
    if barrier:
        barrier.wait()
    main()


def barrier(parties):
    return _processes.Barrier(parties)


def _add_points():
    append, emit = SqliteJournal.append, Run.emit

    async def append_between_points(self, events, **options):
        point(f"before {events[-1].type}")
        await append(self, events, **options)
        point(f"after {events[-1].type}")

    def emit_after_point(self, event):
        point(f"in {event.type}")
        emit(self, event)

    SqliteJournal.append, Run.emit = append_between_points, emit_after_point
