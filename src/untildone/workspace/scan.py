"""Snapshots of a whole workspace. After the first, one costs an `lstat` for each file."""

import contextlib
import os
import stat
import weakref
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from untildone.workspace.disk import shown
from untildone.workspace.store import Entry, Index, Listing, SnapshotError, Store, stamp, unsaved
from untildone.workspace.tree import Found, Ignored, is_debris, is_rebuildable, statuses, walk

MOST_FILES = 400_000  # with the folders
MOST_BYTES = 5_000_000_000
# Of what git ignores: the files in one folder and in all, and the size of one file and of all.
MOST_IGNORED_FILES = 20_000
MOST_IGNORED_IN_ALL = 50_000
LARGEST_IGNORED = 50_000_000
MOST_IGNORED_BYTES = 250_000_000
# To match every name against the ignore patterns would take longer than all the rest.
_WORTH_MATCHING = 1_000_000

# By workspace, for those who want to know what the latest scan found.
scanners: "weakref.WeakValueDictionary[Path, Scanner]" = weakref.WeakValueDictionary()


class TooLarge(SnapshotError):
    """The workspace is past the limits above."""


@dataclass(slots=True)
class _Folder:
    """One folder as it was last read."""

    identity: tuple[int, int] | None = None  # its inode and time; None if it must be read again
    names: list[bytes] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    stamps: dict[str, str] = field(default_factory=dict)
    entries: Listing = field(default_factory=dict)
    subfolders: list[str] = field(default_factory=list)
    size: int = 0
    ignored_size: int = 0
    is_ignored: bool = False
    is_repository: bool = False


class Scanner:
    """Lists all but the `hidden` paths. Rebuildable and huge ignored folders stay opaque."""

    def __init__(self, store: Store, hidden: Collection[str], index: str | None) -> None:
        self.hidden = frozenset(hidden)
        self._store = store
        self._index_name = index
        self._index: Index | None = None
        self._folders: dict[str, _Folder] = {}
        self._files: Listing = {}
        self._ignored = Ignored(store.root)
        self._unread: list[tuple[_Folder, str, os.stat_result]] = []
        self._ignored_size = self._ignored_count = 0

    @property
    def repositories(self) -> list[str]:
        return [path for path, folder in self._folders.items() if folder.is_repository]

    def require_room(self) -> None:
        """Raises `TooLarge`, and reads no file."""
        self._list({}, strict=True)

    def scan(self, *, strict: bool) -> Listing:
        """Save the files. Past the limits this raises, or if not `strict`, saves no new ones."""
        try:
            folders, fits = self._list(self._folders, strict=strict)
        except TooLarge:
            if not self._folders:
                raise
            folders, fits = self._list({}, strict=True)  # the user may have ignored more since
        index = self._index = self._index or Index(self._store, self._index_name)
        for folder, path, found in self._unread:
            keeps = fits or path in self._files
            folder.entries[path] = index.entry(path, found) if keeps else unsaved(found)
        self._folders, self._unread, self._files = folders, [], {}
        for folder in folders.values():
            self._files.update(folder.entries)
        index.keep(self._files)
        scanners[self._store.root] = self
        return self._files

    def _list(self, known: dict[str, _Folder], *, strict: bool) -> tuple[dict[str, _Folder], bool]:
        self._ignored, self._unread = Ignored(self._store.root), []
        self._ignored_size = self._ignored_count = 0
        folders: dict[str, _Folder] = {}
        count, size, root = 0, 0, str(self._store.root)
        waiting = deque([""])  # the shallowest first, so that a .env is saved before old logs
        while waiting:
            path = waiting.popleft()
            folder = known.get(path)
            if folder is None or not _is_untouched(f"{root}/{path}", folder):
                folder = self._read(path, folder or _Folder())
            else:
                self._ignored_size += folder.ignored_size
            folders[path] = folder
            waiting += folder.subfolders
            if folder.is_ignored:
                self._ignored_count += len(folder.names)
            else:
                count, size = count + len(folder.names), size + folder.size
            if strict and count > MOST_FILES:
                weights = {path: len(each.names) for path, each in folders.items()}
                raise too_large(self._store.root, f"{MOST_FILES:,} files", weights)
            if strict and size > MOST_BYTES:
                weights = {path: each.size for path, each in folders.items()}
                raise too_large(self._store.root, f"{MOST_BYTES / 1e9:g} GB", weights)
        return folders, count <= MOST_FILES and size <= MOST_BYTES

    def _read(self, path: str, earlier: _Folder) -> _Folder:
        folder = _Folder()
        try:
            own = os.stat(self._store.root / path)
        except OSError:
            return folder
        is_ignored = folder.is_ignored = bool(path) and self._ignored(path, True)
        for inner, found in statuses(walk(self._store.root, lambda _: False, path)):
            name = inner.rpartition("/")[2]
            folder.is_repository |= name == ".git" and not is_ignored
            if name == ".git" or is_debris(name) or inner in self.hidden:
                continue
            folder.stamps[inner] = now = stamp(found)
            folder.names.append(os.fsencode(name))
            folder.times.append(found.st_ctime_ns if now else 0)
            same = earlier.entries[inner] if now and now == earlier.stamps.get(inner) else None
            if stat.S_ISDIR(found.st_mode):
                listed = inner in earlier.entries and not earlier.entries[inner].is_opaque
                opaque = same.is_opaque if same else self._is_opaque(inner, listed, is_ignored)
                folder.entries[inner] = unsaved(found) if opaque else Entry(found.st_mode)
                folder.subfolders += () if opaque else (inner,)
            elif not self._has_room(folder, inner, found.st_size, is_ignored) or same:
                folder.entries[inner] = same or unsaved(found)
            else:
                self._unread.append((folder, inner, found))
        folder.identity = (own.st_ino, own.st_ctime_ns) if stamp(own) else None
        return folder

    def _is_opaque(self, path: str, was_listed: bool, is_in_ignored: bool) -> bool:
        if is_rebuildable(self._store.root / path):
            return True
        if was_listed or not self._ignored(path, True):
            return False
        is_full = self._ignored_count > MOST_IGNORED_IN_ALL
        return is_full or (not is_in_ignored and is_huge(self._store.root, path))

    def _has_room(self, folder: _Folder, path: str, size: int, is_ignored: bool) -> bool:
        if not (is_ignored or (size > _WORTH_MATCHING and self._ignored(path, False))):
            folder.size += size
            return True
        if size > LARGEST_IGNORED or self._ignored_size + size > MOST_IGNORED_BYTES:
            return False
        folder.ignored_size += size
        self._ignored_size += size
        return True


def is_huge(root: Path, folder: str, most_bytes: float = float("inf")) -> bool:
    """It stops at the limit, and leaves out what is rebuildable."""
    found = walk(root, lambda path: not is_rebuildable(root / path), folder)
    size = 0
    for count, (_, each) in enumerate(statuses(found), 1):
        size += each.st_size
        if count > MOST_IGNORED_FILES or size > most_bytes:
            return True
    return False


def require_room(root: Path, files: Found) -> None:
    """It reads no file, and stops as soon as a limit is passed."""
    sizes, size = {}, 0
    for path, each in statuses(files):
        sizes[path] = each.st_size
        size += each.st_size
        if len(sizes) > MOST_FILES:
            raise too_large(root, f"{MOST_FILES:,} files", dict.fromkeys(sizes, 1))
        if size > MOST_BYTES:
            raise too_large(root, f"{MOST_BYTES / 1e9:g} GB", sizes)


def too_large(root: Path, limit: str, weights: dict[str, int]) -> TooLarge:
    by_top: Counter[str] = Counter()
    for path, weight in weights.items():
        by_top[path.partition("/")[0] or "the files at its top"] += weight
    return TooLarge(
        f"The workspace {root} has over {limit}, which is too much to save for undo. "
        f"Keep what is large, such as {shown(by_top.most_common(1)[0][0])}, out of it with a "
        ".gitignore, and out of --protect, or name a smaller folder with --workspace."
    )


def _is_untouched(path: str, folder: _Folder) -> bool:
    """No program can change a file, or the names in a folder, and keep its ctime."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            own, lstat = os.fstat(descriptor), os.lstat
            return (own.st_ino, own.st_ctime_ns) == folder.identity and folder.times == [
                lstat(name, dir_fd=descriptor).st_ctime_ns for name in folder.names
            ]
        finally:
            os.close(descriptor)
    return False
