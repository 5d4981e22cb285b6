"""Saved copies of one workspace's files: git objects in a folder of our own.

All runs in a workspace share it, so only the first pays for saving the files.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from untildone.core.errors import FatalToolError
from untildone.home import data_folder
from untildone.workspace import disk

if TYPE_CHECKING:
    from dulwich.object_store import DiskObjectStore

LARGEST_FILE = 250_000_000
_UNSAVED = "unsaved "
# A file that changed this lately can change again without its times showing it.
_SETTLED_NANOSECONDS = 2 * 10**9


class SnapshotError(FatalToolError):
    """What a run changes cannot be recorded or put back."""


class Entry(NamedTuple):
    """A file, link or folder at one moment."""

    mode: int
    digest: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_saved(self) -> bool:
        return not self.digest.startswith(_UNSAVED)


Listing: TypeAlias = dict[str, Entry]  # by path relative to the root


def snapshots_folder() -> Path:
    return data_folder() / "snapshots"


def unsaved(found: os.stat_result) -> Entry:
    """An entry that shows a change, and cannot undo it."""
    if stat.S_ISDIR(found.st_mode):
        return Entry(found.st_mode)
    return Entry(found.st_mode, f"{_UNSAVED}{found.st_size} {found.st_mtime_ns} {found.st_ino}")


def as_listing(stored: Mapping[str, Any]) -> Listing:
    return {path: Entry(*entry) for path, entry in stored.items()}


class Store:
    """Hold `locked()` around every use."""

    def __init__(self, root: Path, folder: Path | None = None) -> None:
        self.root = root
        self.folder = folder or snapshots_folder() / hashlib.sha256(bytes(root)).hexdigest()[:16]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other threads and processes out, and explains a failure of the disk."""
        # The lock lies outside the folder, which is deleted with the workspace's last run.
        lock = self.folder.parent / "locks" / self.folder.name[:2]
        try:
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.parent.mkdir(exist_ok=True)
            with lock.open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise SnapshotError(
                f"The workspace's files cannot be saved or put back ({error}). "
                f"Check the free space and permissions of {self.root} and {self.folder.parent}."
            ) from error

    def load(self, name: str) -> Any:
        """The JSON data kept under a name, or None."""
        try:
            return json.loads((self.folder / f"{name}.json").read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise self._damaged() from None

    def keep(self, name: str, value: object) -> None:
        self.folder.mkdir(exist_ok=True)
        # Unlike msgspec, json can carry file names that are not UTF-8.
        disk.write(self.folder, f"{name}.json", json.dumps(value).encode())

    def look(self, path: str, *, save: bool = False, like: Entry | None = None) -> Entry | None:
        """What is at a path now. It is taken to be `like` it was, if nothing says otherwise."""
        try:
            found = disk.status(self.root, path)
        except PermissionError:  # in a folder that a command has closed
            return like
        if found is None:
            return None
        return like if like == unsaved(found) else self._entry(path, found, save)

    def snapshot(self, found: Mapping[str, os.stat_result], index: str) -> Listing:
        """Save these files. The `index` spares us reading those that have not been touched."""
        known: dict[str, list[str]] = self.load(f"indexes/{index}") or {}
        settled = time.time_ns() - _SETTLED_NANOSECONDS
        listing, learnt = {}, {}
        for path, each in found.items():
            stamp = f"{each.st_size} {each.st_mtime_ns} {each.st_ctime_ns} {each.st_ino}"
            stamped, digest = known.get(path, ("", ""))
            entry = Entry(each.st_mode, digest) if stamp == stamped else self._entry(path, each)
            listing[path] = entry
            if entry.digest and each.st_ctime_ns < settled:
                learnt[path] = [stamp, entry.digest]
        if learnt != known:
            self.keep(f"indexes/{index}", learnt)
        return listing

    def save(self, content: bytes) -> str:
        from dulwich.objects import Blob

        blob = Blob.from_string(content)
        digest = blob.id.decode()
        if not (file := self._file_of(digest)).exists():
            file.with_suffix(".lock").unlink(missing_ok=True)  # a killed process leaves it
            file.parent.mkdir(parents=True, exist_ok=True)
            self._objects.add_object(blob)
        return digest

    def content(self, entry: Entry) -> bytes:
        try:
            content = self._objects[entry.digest.encode()].as_raw_string()  # type: ignore[index]
        except Exception as error:  # dulwich and zlib have many ways to say so
            raise self._damaged() from error
        if _digest(content) != entry.digest:
            raise self._damaged()
        return content

    def flush(self, entry: Entry) -> None:
        """Make a saved copy outlast a power cut. That is too slow to do for a whole snapshot."""
        if entry.is_saved and not entry.is_folder:
            with self._file_of(entry.digest).open("rb") as file:
                os.fsync(file.fileno())

    def _file_of(self, digest: str) -> Path:
        return self.folder / "objects" / digest[:2] / digest[2:]

    def _entry(self, path: str, found: os.stat_result, save: bool = True) -> Entry:
        try:
            if stat.S_ISLNK(found.st_mode):
                content = disk.read_link(self.root, path)
            elif stat.S_ISREG(found.st_mode) and found.st_size <= LARGEST_FILE:
                content = disk.read(self.root, path, LARGEST_FILE)
            else:
                return unsaved(found)
        except OSError:  # not ours to read, or gone already
            return unsaved(found)
        return Entry(found.st_mode, self.save(content) if save else _digest(content))

    @cached_property
    def _objects(self) -> "DiskObjectStore":
        from dulwich.object_store import DiskObjectStore

        return DiskObjectStore(self.folder / "objects", loose_compression_level=1)

    def _damaged(self) -> SnapshotError:
        return SnapshotError(
            f"The snapshots in {self.folder} are damaged. Delete that folder to go on: "
            "what earlier runs changed in this workspace can then no longer be undone."
        )


def _digest(content: bytes) -> str:
    from dulwich.objects import Blob

    return Blob.from_string(content).id.decode()


_DIGEST = re.compile(rb'"([0-9a-f]{40})"')


def forget(*runs: str) -> None:
    """Drop the snapshots of these root runs. Several at once are quicker than one by one."""
    for folder in snapshots_folder().glob("*"):
        if any((folder / "runs" / run).is_dir() for run in runs):
            with Store(folder, folder).locked():
                _drop(folder, runs)


def _drop(folder: Path, runs: Collection[str]) -> None:
    for each in list(folder.glob("runs/*")):
        if each.name in runs:
            shutil.rmtree(each)
    if not any(folder.glob("runs/*")):
        shutil.rmtree(folder, ignore_errors=True)
        return
    # First the indexes, which promise that their objects exist.
    shutil.rmtree(folder / "indexes", ignore_errors=True)
    records = [*folder.glob("runs/**/*.json"), *folder.glob("pins/*.json")]
    needed = {digest.decode() for file in records for digest in _DIGEST.findall(file.read_bytes())}
    for file in folder.glob("objects/??/*"):
        if file.parent.name + file.name not in needed:
            file.unlink()
