"""Keeps the model's state after a prompt's fixed start on disk, for later commands to use."""

import contextlib
import uuid
from collections.abc import Callable
from http.client import HTTPException
from importlib.metadata import version
from pathlib import Path

from untildone.core.events import Progress
from untildone.core.messages import Json
from untildone.core.text import digest
from untildone.models.embedded.server import Refused, Server

MOST_BYTES = 1_500_000_000
FEWEST_CHARACTERS = 400  # less is read about as fast as it is saved
TASK = "\N{OBJECT REPLACEMENT CHARACTER}task"  # stands for the user's text, where the prefix ends


def load(
    server: Server, slot: int, model: str, body: Json, report: Callable[[Progress], None]
) -> None:
    """Put into a slot all that precedes `TASK` in the request `body`.

    This only saves time, so a failure is left for the request itself to meet and report.
    """
    with contextlib.suppress(OSError, HTTPException):
        prefix = server.ask("/apply-template", body)["prompt"].partition(TASK)[0].rstrip(" ")
        if len(prefix) < FEWEST_CHARACTERS:
            return
        file = server.prefixes / f"{digest(model, version('xllamacpp'), prefix)}.state"
        if not _restore(server, slot, file) and _read(server, slot, prefix, report):
            _save(server, slot, file)


def _restore(server: Server, slot: int, file: Path) -> bool:
    if not file.exists():
        return False
    try:
        server.ask(f"/slots/{slot}?action=restore", {"filename": file.name})
    except Refused:  # it is damaged, or there is no room for it beside the other slots
        return False
    file.touch()
    return True


def _read(server: Server, slot: int, prefix: str, report: Callable[[Progress], None]) -> bool:
    body = {"prompt": prefix, "id_slot": slot, "n_predict": 0, "return_progress": True}
    finished = False
    for event in server.stream("/completion", body):
        if progress := event.get("prompt_progress"):
            report(Progress("Reading the instructions", progress["processed"], progress["total"]))
        finished = bool(event.get("stop"))
    return finished


def _save(server: Server, slot: int, file: Path) -> None:
    partial = file.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        server.ask(f"/slots/{slot}?action=save", {"filename": partial.name})
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    trim(server.prefixes, MOST_BYTES)


def trim(folder: Path, most_bytes: int) -> None:
    """Delete the files that were used longest ago, until the others fit."""
    files = {path: path.stat() for path in folder.iterdir()}
    room = most_bytes
    for path in sorted(files, key=lambda path: files[path].st_mtime_ns, reverse=True):
        if files[path].st_size > most_bytes or (room := room - files[path].st_size) < 0:
            path.unlink(missing_ok=True)
