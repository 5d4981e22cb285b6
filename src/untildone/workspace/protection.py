"""Holding files as they are: whatever changes them, they can be put back."""

import contextlib
import fcntl
import stat
import time
from collections.abc import Callable, Collection
from typing import IO

from untildone.core.text import digest
from untildone.workspace import disk
from untildone.workspace.globs import Globs
from untildone.workspace.store import (
    Index,
    Listing,
    SnapshotError,
    Store,
    as_listing,
    differing,
    key_of,
)
from untildone.workspace.tree import Found, statuses


class Protection:
    """The files that some globs name. Any number of runs and processes can hold them.

    The first holder takes the files as they are, so the user may change them between runs.
    All methods need the store's lock.

    Args:
        outlasts_crash: After a holder was killed, keep to what it held.
        spared: Says which new files may stay.
    """

    def __init__(
        self,
        store: Store,
        folder: str,
        patterns: Collection[str],
        hidden: Collection[str] = (),
        *,
        outlasts_crash: bool = True,
        find: Callable[[Globs], Found] = Globs.found,
        spared: Callable[[str], bool] = lambda path: False,
    ) -> None:
        self.globs = Globs(store.root, patterns)
        self.files: Listing = {}
        self._store = store
        self._is_copy = store.folder.name != key_of(store.root)
        self._key = digest(ascii(self.globs.patterns)) + self._is_copy * key_of(store.root)
        self._run = folder.removeprefix("runs/").partition("/")[0]
        self._index: Index | None = None
        self._taken = 0  # when the files were taken as they are
        self._inodes: dict[str, int] = {}  # of the files and folders then; 0 for one in doubt
        self._name = f"{folder}/{self._key}"
        self._holders = store.folder / f"{self._name}.holders"
        self._holding: IO[str] | None = None
        self._hidden = tuple(f"{path}/" for path in hidden)
        self._outlasts_crash = outlasts_crash
        self._find = find
        self._spared = spared

    def hold(self, *, follow_links: bool = True) -> list[str]:
        """Returns the files that changed while nobody held them."""
        self._holders.parent.mkdir(parents=True, exist_ok=True)
        crashed = self._outlasts_crash and self._holders.exists()
        stored = self._store.load(self._name)
        earlier = as_listing(stored["files"]) if stored else None
        self._holding = self._holders.open("a")
        if (self._alone() and not crashed) or earlier is None:
            self.globs = self.globs.through_links() if follow_links else self.globs
            self.files, self._taken = self._present(None), time.time_ns()
            if self._outlasts_crash:
                self._inodes = {path: self._inode(path) for path in self.files}
            if self._outlasts_crash or self.files != earlier:
                self._keep()
        else:
            self._load()
        fcntl.flock(self._holding, fcntl.LOCK_SH)
        return [] if earlier is None else _without_folders(earlier, self.files)

    def release(self) -> None:
        if self._holding:
            with self._holding:
                if self._alone():
                    self._holders.unlink(missing_ok=True)
                    if self._is_copy and not self._outlasts_crash:
                        self._holders.with_suffix(".json").unlink(missing_ok=True)
            self._holding = None

    def accept_users_changes(self, *, busy: bool) -> list[str]:
        """Hold the new state of what no command can have changed, and name that.

        Args:
            busy: A command is running.
        """
        self._load()
        present = self._present(self.files)
        changed = differing(self.files, present)
        commands = self._store.load(_commands(self._store)) if changed else None
        commands = commands or {"last": 0, "mounts": {}}
        if commands["last"] >= self._taken:
            mounts = {top for top, open_at in commands["mounts"].items() if open_at < self._taken}
            changed = {path for path in changed if self._was_read_only(path, mounts)}
            # Saving a file under a new inode takes its mount away from a running command.
            bare = {path for path in changed & mounts if busy and self._is_replaced(path)}
        else:
            bare = set()
        if changed:
            self.files = {path: entry for path, entry in self.files.items() if path not in changed}
            self.files |= {path: present[path] for path in changed & present.keys()}
            self._inodes |= {path: 0 if path in bare else self._inode(path) for path in changed}
            self._keep()
        return sorted(changed)

    def _was_read_only(self, path: str, mounts: set[str]) -> bool:
        """A command can write through another hard link, or move the folder around a mount."""
        above = [each for each in disk.parents(path) if not disk.is_below(each, mounts)]
        in_place = not any(map(self._is_replaced, above))
        return disk.is_below(path, mounts) and self._inodes.get(path) != 0 and in_place

    def _is_replaced(self, path: str) -> bool:
        return not self._inodes.get(path) or self._inodes[path] != self._inode(path)

    def _inode(self, path: str) -> int:
        with contextlib.suppress(PermissionError):
            found = disk.status(self._store.root, path)
            if found and (stat.S_ISDIR(found.st_mode) or found.st_nlink == 1):
                return found.st_ino
        return 0

    def _keep(self) -> None:
        held = {"globs": self.globs.patterns, "files": self.files}
        self._store.keep(self._name, held | {"taken": self._taken, "inodes": self._inodes})

    def _load(self) -> None:
        stored = self._store.load(self._name)
        if stored["globs"] != self.globs.patterns:
            self.globs = Globs(self._store.root, stored["globs"])
        self.files = as_listing(stored["files"])
        # Format 1 noted neither, and so nothing counts as the user's.
        self._taken = stored.get("taken", 0)
        self._inodes = stored.get("inodes", dict.fromkeys(self.files, 0))

    def restore(self) -> list[str]:
        """Put back what differs, remove what is new, and name it all."""
        restored = self._restore_once()
        # A folder that had been closed to us shows its files only now.
        again = self._restore_once() if restored else []
        self._drop_bytecode()
        return sorted({*restored, *again})

    def _restore_once(self) -> list[str]:
        present = {
            path: entry
            for path, entry in self._present(self.files).items()
            if path in self.files or not self._spared(path)
        }
        wanted = {path: self.files.get(path) for path in differing(self.files, present)}
        lost = [path for path, entry in wanted.items() if entry and not entry.is_saved]
        saved = {path: entry for path, entry in wanted.items() if path not in lost}
        self._store.put(saved, self._store.new_aside(self._run))
        if wanted and self._outlasts_crash:  # a running command has no mount on what we put back
            self._inodes |= dict.fromkeys(wanted, 0)
            self._keep()
        if lost:
            raise SnapshotError(
                f"{lost[0]} was changed, and is too large or unreadable to have been saved. "
                "Put it back from a copy of your own, and start a new run."
            )
        return _without_folders(self.files, present) or list(wanted)

    def _present(self, held: Listing | None) -> Listing:
        found = statuses(self._find(self.globs))
        kept = {path: each for path, each in found if not f"{path}/".startswith(self._hidden)}
        # With the folders above them: a test in a folder that cannot be listed is not run.
        for folder in sorted(
            {p for path in (kept if held is None else held) for p in disk.parents(path)}
        ):
            with contextlib.suppress(PermissionError):
                if status := disk.status(self._store.root, folder):
                    kept[folder] = status
        index = self._index = self._index or Index(
            self._store, None if self._is_copy else f"indexes/{self._key}"
        )
        present = {path: index.entry(path, each) for path, each in kept.items()}
        index.keep(present)
        return present

    def _alone(self) -> bool:
        assert self._holding
        try:
            fcntl.flock(self._holding, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _drop_bytecode(self) -> None:
        """Python would run a planted .pyc in place of the source that we hold."""
        root = self._store.root
        sources = {path.removesuffix(".py") for path in self.files if path.endswith(".py")}
        for folder in {source[: source.rfind("/") + 1] for source in sources}:
            cache = f"{folder}__pycache__"
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if (root / cache).is_symlink():
                    disk.remove(root, cache)
                for compiled in (root / cache).iterdir():
                    if folder + compiled.name.partition(".")[0] in sources:
                        disk.remove(root, f"{cache}/{compiled.name}")


def note_command(store: Store, mounts: Collection[str]) -> None:
    """A command is about to run, with these paths read-only. Needs the store's lock."""
    earlier = store.load(_commands(store)) or {"last": 0, "mounts": {}}
    # For each, the time of the last command to which it was open.
    open_at = {path: earlier["mounts"].get(path, earlier["last"]) for path in mounts}
    store.keep(_commands(store), {"last": time.time_ns(), "mounts": open_at})


def _commands(store: Store) -> str:
    return f"commands/{key_of(store.root)}"


def _without_folders(first: Listing, second: Listing) -> list[str]:
    return sorted({path for path, entry in first.items() ^ second.items() if not entry.is_folder})
