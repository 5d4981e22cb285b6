"""A world's files. The report names its run, which is how a folder is known to be that run's."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.world.registry import CreatedAgent, number_of
from untildone.world.results import Idea, Results

REPORT = "report.html"
_OURS = re.compile(rf"agent\d+\.py|idea\d+\.md|{re.escape(REPORT)}", re.IGNORECASE)
_UNDER_WAY = (
    "<!doctype html><title>untildone</title><p>This world has not ended, or else the "
    "reports extra is missing. "
    'If its process is gone: untildone resume <data id="run" value="{run}">{run}</data>\n'
)


def unused_folder() -> Path:
    names = itertools.chain(["world"], (f"world-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if not os.path.lexists(name))


def claim(folder: Path, run: str) -> None:
    """Keep the folder for this run, unless another's files are there."""
    report = folder / REPORT
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if report.is_file() and f'id="run" value="{run}"'.encode() in report.read_bytes():
            return
        if not (taken := sorted(filter(_OURS.fullmatch, os.listdir(folder)))):
            with contextlib.suppress(FileExistsError), report.open("x") as file:
                file.write(_UNDER_WAY.format(run=run))
                return
    raise SetupError(
        f"{folder} holds {(taken or [REPORT])[0]} of an earlier world, and that is never "
        "overwritten. Name another folder with --out, or move those files away."
    )


def release(folder: Path) -> None:
    """A world that made nothing leaves the folder free for the next try."""
    with _explained(folder):
        (folder / REPORT).unlink(missing_ok=True)


def write_agent(folder: Path, agent: CreatedAgent) -> None:
    _write_once(folder / f"{agent.name}.py", agent.source)


def write_idea(folder: Path, idea: Idea) -> None:
    if idea.text:
        _write_once(folder / f"idea{number_of(idea.agent)}.md", f"{idea.text.strip()}\n")


def write_all(folder: Path, results: Results) -> None:
    for agent in results.agents:
        write_agent(folder, agent)
    for idea in results.ideas:
        write_idea(folder, idea)


def write_report(folder: Path, report: str) -> None:
    _write(folder / REPORT, report)


def _write_once(file: Path, text: str) -> None:
    if not os.path.lexists(file):  # the user may have edited it since
        _write(file, text)


def _write(file: Path, text: str) -> None:
    unfinished = file.with_name(f".{file.name}.{os.getpid()}")
    with _explained(file.parent):
        unfinished.write_text(text, encoding="utf-8", errors="replace")
        unfinished.replace(file)


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"The world's files cannot be written to {folder} ({error.strerror}). "
            "It has to be a writable folder with free space."
        ) from None
