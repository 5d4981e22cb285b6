"""Holding files as they are: whatever changes them, they can be put back."""

import contextlib
import fcntl
from collections.abc import Callable, Collection
from typing import IO

from untildone.core.text import digest
from untildone.workspace import disk
from untildone.workspace.globs import Globs
from untildone.workspace.restoring import put
from untildone.workspace.store import Listing, SnapshotError, Store, as_listing
from untildone.workspace.tree import Found, statuses


class Pin:
    """The files that some globs name. Any number of runs and processes can hold one pin.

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
        self._key = digest(ascii(self.globs.patterns))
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
            self.files = self._present(None)
            if self.files != earlier or self.globs.patterns != stored["globs"]:
                self._store.keep(self._name, {"globs": self.globs.patterns, "files": self.files})
        else:
            self.globs, self.files = Globs(self._store.root, stored["globs"]), earlier
        fcntl.flock(self._holding, fcntl.LOCK_SH)
        return [] if earlier is None else _without_folders(earlier, self.files)

    def release(self) -> None:
        if self._holding:
            with self._holding:
                if self._alone():
                    self._holders.unlink(missing_ok=True)
            self._holding = None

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
        wanted = {path: self.files.get(path) for path in _differing(self.files, present)}
        lost = [path for path, entry in wanted.items() if entry and not entry.is_saved]
        put(self._store, {path: entry for path, entry in wanted.items() if path not in lost})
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
        return self._store.snapshot(kept, self._key)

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


def _differing(first: Listing, second: Listing) -> list[str]:
    return sorted({path for path, _ in first.items() ^ second.items()})


def _without_folders(first: Listing, second: Listing) -> list[str]:
    return sorted({path for path, entry in first.items() ^ second.items() if not entry.is_folder})
