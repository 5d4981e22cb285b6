"""Saved copies of one workspace's files, and putting them back.

They are git objects in a folder of our own. All runs in a workspace and in its copies share it,
so only the first pays for saving the files.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from untildone.core.errors import FatalToolError
from untildone.core.permissions import Permissions
from untildone.home import data_folder
from untildone.workspace import disk
from untildone.workspace.tree import statuses, walk

LARGEST_FILE = 250_000_000
_UNSAVED = "unsaved "
# A file that changed this lately can change again without its times showing it.
_SETTLED_NANOSECONDS = 2 * 10**9
_WORTH_PRUNING = 100_000  # the bytes of one object
_PRUNE_AFTER = 16_000_000
_DIGEST = re.compile(rb'"([0-9a-f]{40})"')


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

    @property
    def is_opaque(self) -> bool:
        """A folder whose files are not followed, such as node_modules."""
        return self.is_folder and not self.is_saved


Listing: TypeAlias = dict[str, Entry]  # by path relative to the root
Wanted: TypeAlias = Mapping[str, Entry | None]  # None for a path that is not to exist


def snapshots_folder() -> Path:
    return data_folder() / "snapshots"


def unsaved(found: os.stat_result) -> Entry:
    """An entry that shows a change or a move, and holds no content."""
    if stat.S_ISDIR(found.st_mode):
        return Entry(found.st_mode, f"{_UNSAVED}folder {found.st_ino}")
    return Entry(found.st_mode, f"{_UNSAVED}{found.st_size} {found.st_mtime_ns} {found.st_ino}")


def as_entry(stored: Any) -> Entry | None:
    return Entry(*stored) if stored else None


def as_listing(stored: Mapping[str, Any]) -> Listing:
    return {path: Entry(*entry) for path, entry in stored.items()}


def differing(first: Listing, second: Listing) -> set[str]:
    if first == second:
        return set()
    changed = {path for path, entry in second.items() if first.get(path) != entry}
    if len(first) + sum(path not in first for path in changed) == len(second):
        return changed  # so none is gone
    return changed | (first.keys() - second.keys())


def stamp(found: os.stat_result) -> str:
    """Equal as long as a file is untouched. Empty while that cannot be told."""
    if found.st_ctime_ns > time.time_ns() - _SETTLED_NANOSECONDS:
        return ""
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}"


def key_of(root: Path) -> str:
    return hashlib.sha256(bytes(root)).hexdigest()[:16]


class Store:
    """Hold `locked()` around every use."""

    def __init__(self, root: Path, folder: Path | None = None) -> None:
        self.root = root
        self.folder = folder or snapshots_folder() / key_of(root)
        self._objects = f"{self.folder}/objects"
        self._large: set[str] = set()  # objects that we wrote, and may soon not need
        self._written = 0

    @classmethod
    def of(cls, permissions: Permissions) -> "Store":
        home = Path(permissions.home or ".").resolve()
        return cls(Path(permissions.workspace or ".").resolve(), snapshots_folder() / key_of(home))

    @property
    def has_drafts(self) -> bool:
        return (self.folder / "drafts").is_symlink()

    @property
    def may_shrink(self) -> bool:
        return self._written > 0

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
                self._remove_drafts()
                yield
        except OSError as error:
            raise SnapshotError(
                f"The workspace's files cannot be saved or put back ({error}). "
                f"Check the free space and permissions of {self.root} and {self.folder.parent}."
            ) from error

    @contextlib.contextmanager
    def drafting(self, folder: str) -> Iterator[None]:
        """If we are killed while we write in this folder, the next to take the lock cleans it."""
        self.folder.mkdir(exist_ok=True)
        (self.folder / "drafts").symlink_to(self.root / folder)
        try:
            yield
        finally:
            (self.folder / "drafts").unlink()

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
        return like if like == unsaved(found) else self.entry(path, found, save=save)

    def entry(self, path: str, found: os.stat_result, *, save: bool = True) -> Entry:
        try:
            if stat.S_ISDIR(found.st_mode):
                return Entry(found.st_mode)
            if stat.S_ISLNK(found.st_mode):
                content = disk.read_link(self.root, path)
            elif stat.S_ISREG(found.st_mode) and found.st_size <= LARGEST_FILE:
                content = disk.read(self.root, path)
            else:
                return unsaved(found)
        except OSError:  # not ours to read, or gone already
            return unsaved(found)
        return Entry(found.st_mode, self.save(content) if save else _digest(content))

    def has(self, digest: str) -> bool:
        return os.path.exists(self._file_of(digest))

    def save(self, content: bytes) -> str:
        if self.has(digest := _digest(content)):
            return digest
        file, packer = self._file_of(digest), zlib.compressobj(1)
        os.makedirs(os.path.dirname(file), exist_ok=True)
        with open(f"{file}.lock", "wb") as draft:
            draft.writelines(map(packer.compress, (b"blob %d\0" % len(content), content)))
            draft.write(packer.flush())
        os.replace(draft.name, file)
        if len(content) >= _WORTH_PRUNING:
            self._large.add(digest)
            self._written += len(content)
        return digest

    def content(self, entry: Entry) -> bytes:
        try:
            content = zlib.decompress(Path(self._file_of(entry.digest)).read_bytes())
        except (FileNotFoundError, zlib.error) as error:
            raise self._damaged() from error
        if hashlib.sha1(content).hexdigest() != entry.digest:
            raise self._damaged()
        return content.partition(b"\0")[2]

    def flush(self, entry: Entry) -> None:
        """Make a saved copy outlast a power cut. That is too slow to do for a whole snapshot."""
        if entry.is_saved and not entry.is_folder:
            with open(self._file_of(entry.digest), "rb") as file:
                os.fsync(file.fileno())

    def prune(self, *, now: bool = False) -> None:
        """Drop the versions of large files that lie between a run's first and its latest."""
        if self._written > (0 if now else _PRUNE_AFTER):
            unneeded = self._large - self._needed()
            for digest in unneeded:
                Path(self._file_of(digest)).unlink(missing_ok=True)
            self._large, self._written = self._large - unneeded, 0

    def drop(self, runs: Collection[str]) -> None:
        """Forget these root runs. What was set aside stays: it may exist nowhere else."""
        for each in list(self.folder.glob("runs/*")):
            if each.name in runs:
                shutil.rmtree(each)
        if any(self.folder.glob("runs/*")):
            needed = self._needed()
            for file in self.folder.glob("objects/??/*"):
                if file.parent.name + file.name not in needed:
                    file.unlink()
            return
        for each in self.folder.iterdir():
            if each.name != "set-aside":
                disk.remove(self.folder, each.name)
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def new_aside(self, run: str) -> Path:
        """A folder for files that we replace or remove, since they may be the user's after all."""
        return self.folder / "set-aside" / f"{datetime.now():%Y-%m-%d-%H%M%S.%f}-{run}"

    def put(self, wanted: Wanted, aside: Path | None, sources: Mapping[str, Path] = {}) -> None:
        """Make these paths so, whatever stands in their way. `sources` has what is not saved.

        All that needs space on the disk is written first, and then only renamed. So a full disk
        or a damaged object stops this before it has changed anything.
        """
        if not wanted:
            return
        root, staging = self.root, disk.draft_name()
        entries = {path: entry for path, entry in sorted(wanted.items()) if entry}
        drafts = {path: f"{staging}/{number}" for number, path in enumerate(entries)}
        modes = self._open_up({*wanted, *(p for path in wanted for p in disk.parents(path))})
        try:
            with self.drafting(""), contextlib.ExitStack() as stack:
                stack.callback(disk.remove, root, staging)
                disk.make_folder(root, staging, 0o700)
                for path, entry in entries.items():
                    self._draft(path, entry, drafts[path], sources.get(path))
                if aside:
                    moved = set(sources.values())
                    self._set_aside(
                        {p: e for p, e in wanted.items() if root / p not in moved}, aside
                    )
                for path, entry in entries.items():
                    source = str(sources[path].relative_to(root)) if entry.is_opaque else None
                    self._place(path, entry, source or drafts[path])
                    modes[path] = entry.mode
                for path in sorted(wanted.keys() - entries.keys(), reverse=True):
                    disk.remove(root, path)
        finally:
            for path in sorted(modes, reverse=True):
                if self._is_folder(path):
                    disk.make_folder(root, path, modes[path])

    def _open_up(self, paths: Iterable[str]) -> dict[str, int]:
        """Make the folders among these ours to change. Returns the modes that they had."""
        modes = {}
        for path in sorted(paths):
            if self._is_folder(path) and not os.access(
                self.root / path, os.R_OK | os.W_OK | os.X_OK
            ):
                modes[path] = os.lstat(self.root / path).st_mode
                disk.make_folder(self.root, path, modes[path] | stat.S_IRWXU)
        return modes

    def _draft(self, path: str, entry: Entry, draft: str, source: Path | None) -> None:
        if entry.is_folder:
            disk.make_folder(self.root, draft, entry.mode | stat.S_IRWXU)
        elif source and source.is_relative_to(self.root):
            _link_or_copy(source, self.root / draft)
        elif source:  # no hard link, or a later change to one would reach the other
            shutil.copy2(source, self.root / draft, follow_symlinks=False)
        elif entry.is_link:
            disk.write_link(self.root, draft, self.content(entry))
        else:
            disk.write(self.root, draft, self.content(entry), entry.mode)
        with contextlib.suppress(OSError):  # only root may give a file away
            old = disk.status(self.root, path)
            if old and (old.st_uid, old.st_gid) != (os.geteuid(), os.getegid()):
                os.lchown(self.root / draft, old.st_uid, old.st_gid)

    def _set_aside(self, wanted: Wanted, aside: Path) -> None:
        paths = set(wanted)
        for path, entry in wanted.items():
            paths.update(disk.parents(path) if entry else ())
            if self._is_folder(path) and (entry is None or not entry.is_folder or entry.is_opaque):
                paths.update(p for p, _ in statuses(walk(self.root, lambda _: True, path)))
        for path in paths:
            found = disk.status(self.root, path)
            if found and (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
                (aside / path).parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(PermissionError, FileNotFoundError):
                    _link_or_copy(self.root / path, aside / path)

    def _place(self, path: str, entry: Entry, draft: str) -> None:
        for step in disk.parents(path):
            if not self._is_folder(step):
                disk.remove(self.root, step)
        if self._is_folder(path) and entry.is_folder and not entry.is_opaque:
            return
        if entry.is_folder or self._is_folder(path):
            disk.remove(self.root, path)
        try:
            disk.rename(self.root, draft, path)
        except OSError as error:
            if error.errno != errno.EXDEV:  # another file system is mounted in the workspace
                raise
            shutil.move(self.root / draft, self.root / path)

    def _is_folder(self, path: str) -> bool:
        found = disk.status(self.root, path)
        return found is not None and stat.S_ISDIR(found.st_mode)

    def _remove_drafts(self) -> None:
        if self.has_drafts:
            link = self.folder / "drafts"
            for draft in link.readlink().glob(f"{disk.HALF_WRITTEN}*"):
                disk.remove(draft.parent, draft.name)
            link.unlink()

    def _needed(self) -> set[str]:
        records = [*self.folder.glob("runs/**/*.json"), *self.folder.glob("pins/*.json")]
        return {found.decode() for file in records for found in _DIGEST.findall(file.read_bytes())}

    def _file_of(self, digest: str) -> str:
        return f"{self._objects}/{digest[:2]}/{digest[2:]}"

    def _damaged(self) -> SnapshotError:
        return SnapshotError(
            f"The snapshots in {self.folder} are damaged. Delete that folder to continue: "
            "what earlier runs changed in this workspace can then no longer be undone."
        )


class Index:
    """Digests by the files' stamps, which spare us reading a file that has not been touched."""

    def __init__(self, store: Store, name: str | None) -> None:
        self._store = store
        self._name = name
        self._known: dict[str, list[str]] = (self._name and store.load(self._name)) or {}
        self._learnt = 0

    def entry(self, path: str, found: os.stat_result) -> Entry:
        now = stamp(found)
        then, digest = self._known.get(path, ("", ""))
        if now and now == then and self._store.has(digest):
            return Entry(found.st_mode, digest)
        entry = self._store.entry(path, found)
        if now and entry.digest and entry.is_saved:
            self._known[path] = [now, entry.digest]
            self._learnt += 1
        return entry

    def keep(self, paths: Collection[str]) -> None:
        if self._name and self._learnt > len(paths) // 20:
            self._store.keep(self._name, {p: each for p, each in self._known.items() if p in paths})
            self._learnt = 0


def _digest(content: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(content))
    digest.update(content)
    return digest.hexdigest()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # on another file system
        shutil.copy2(source, target, follow_symlinks=False)
