"""What one tree of runs has changed in one folder, path by path.

A file tool says what it writes. Anything else works inside a `Window`, and is taken to have done
all that differs between the snapshots at its two ends. So what the user changes between tool
calls is never counted as the run's. A run's own copy is different: the checks judge all that is in
it, so every difference from its start is a change, whoever made it.
"""

import contextlib
import fcntl
import os
import subprocess
import uuid
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from untildone.core.permissions import Permissions
from untildone.workspace import disk
from untildone.workspace.scan import Scanner
from untildone.workspace.store import (
    Entry,
    Listing,
    Store,
    Wanted,
    as_entry,
    as_listing,
    differing,
    key_of,
    unsaved,
)
from untildone.workspace.tree import Ignored, steers_tests

_ALL_ALONG = 1  # a time before any file's: no tool was at work for any of the differences
_MOST_PATCHED = 1_000  # differences that are kept beside a snapshot before it is written anew


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None
    shared: bool = False  # someone else may have had a hand in it
    ignored: bool = False  # by git, and only commands changed it
    by_user: bool = False  # `after` is someone else's version

    @property
    def is_of_a_file(self) -> bool:
        return any(entry and not entry.is_folder for entry in (self.before, self.after))


class Window:
    """A file that is locked while a tool is at work, and that notes the time if we are killed."""

    def __init__(self, folder: Path, *, confined: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / (uuid.uuid4().hex + ("" if confined else ".unconfined"))
        self._file = self._path.open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", 'read _ || touch -c "$0"', self._path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": "/usr/bin:/bin"},
            start_new_session=True,
        )

    def close(self, *, recorded: bool) -> None:
        self._witness.communicate(b"\n" if recorded else b"")
        if recorded:
            self._path.unlink(missing_ok=True)
        self._file.close()


def is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class Record:
    """Use it within `opened`, which holds the store's lock and reads what others have written.

    Attributes:
        touched: The changes, with those that came to nothing.
        undone: What `undo` took back, for `redo`.
        facts: What else is known, such as which of a copy's changes have been applied.
    """

    def __init__(self, permissions: Permissions, run: str) -> None:
        self.store = Store.of(permissions)
        self.run = run
        self._is_copy = permissions.origin is not None
        self.name = f"runs/{run}" + (f"/copies/{key_of(self.store.root)}" if self._is_copy else "")
        self.touched: dict[str, Change] = {}
        self.undone: dict[str, Change] = {}
        self.facts: dict[str, Any] = {}
        self._windows = self.store.folder / self.name / "windows"
        self._scanner: Scanner | None = None
        self._stored = ""  # as it is on disk
        self._hidden: list[str] = []
        self._writing: dict[str, Any] = {}
        # The last snapshot is a large file that is seldom written, and the differences from it.
        self._snapshot: Listing = {}
        self._snapshot_time = 0
        self._gitignores: dict[str, str] | None = None  # as they were at first
        self._since: dict[str, Entry | None] = {}

    @property
    def exists(self) -> bool:
        return (self.store.folder / self.name / "changes.json").exists()

    @property
    def changes(self) -> dict[str, Change]:
        return {path: each for path, each in self.touched.items() if each.before != each.after}

    @property
    def windows(self) -> list[Path]:
        return list(self._windows.glob("*"))

    @contextlib.contextmanager
    def opened(self) -> Iterator["Record"]:
        with self.store.locked():
            self.recovered()
            if self._is_followed:
                self.catch_up(None if self.windows else _ALL_ALONG)
            yield self

    def save_start(self, hidden: Collection[str]) -> None:
        """Take a copy's first snapshot, unless it has one."""
        if not self._is_followed:
            self._hidden = sorted({*self._hidden, *hidden})
            self._keep_seen(self._scan(strict=False), set())

    @property
    def _is_followed(self) -> bool:
        """A copy that has been removed as a whole is not one whose files were all deleted."""
        has_start = (self.store.folder / self.name / "seen.json").exists()
        return self._is_copy and has_start and self.store.root.is_dir()

    def recovered(self) -> "Record":
        """Read it, and finish what a crash cut short."""
        self._load()
        if self._writing:
            self._finish_writing()
        windows = self.windows
        if ends := {path: path.stat().st_mtime_ns for path in windows if not is_locked(path)}:
            self.catch_up(max(ends.values()) if len(ends) == len(windows) else None)
            for path in ends:
                path.unlink()
        return self

    @contextlib.contextmanager
    def writing(self, wanted: Wanted, present: Wanted | None = None) -> Iterator[None]:
        """Around a write of ours. The old content is safe before the new one lands."""
        if self.windows:
            self.catch_up()
        parents = {each for path in wanted for each in disk.parents(path)}
        missing = [each for each in parents if not disk.status(self.store.root, each)]
        before = {path: self._look(path, present or {}) for path in [*missing, *wanted]}
        for old in filter(None, before.values()):
            self.store.flush(old)
        self._notice_others(before)
        for path in wanted:
            self._keep_users_version(path)
        self._writing = {"before": before, "wanted": wanted}
        self.keep()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # on a full disk, the next to open it does this
                self._finish_writing()

    def open_window(self, hidden: Collection[str], *, confined: bool) -> Window:
        self._hidden = sorted({*self._hidden, *hidden})
        if self.windows:
            self.catch_up()
        elif self._is_followed:
            self.catch_up(_ALL_ALONG)
        else:
            files = self._scan(strict=True)
            self._notice_others({path: self._now(path, files) for path in self.touched})
            self._keep_seen(files, differing(self._seen(), files))
        return Window(self._windows, confined=confined)

    def catch_up(self, until: int | None = None) -> None:
        """Count all that differs from the last snapshot as the run's: surely so `until` a time."""
        earlier, files = self._seen(), self._scan(strict=False)
        at_first, at_present = (
            Ignored(self.store.root, self._gitignores or {}),
            Ignored(self.store.root),
        )
        changed = differing(earlier, files)
        for path in changed | self.touched.keys():
            before, now = earlier.get(path), self._now(path, files, earlier.get(path))
            first = self.touched.get(path)
            entry = now or before
            if now == (first.after if first else before) or self._came_into_view(path, earlier):
                continue
            ignored = first.ignored if first else False
            if entry and not first and not steers_tests(path):
                # A .gitignore that the worker wrote hides only new files.
                rules = [at_first] if before else [at_first, at_present]
                ignored = entry.is_opaque or any(each(path, entry.is_folder) for each in rules)
            found = (
                disk.status(self.store.root, path) if until and now and not now.is_folder else None
            )
            late = bool(found and until and found.st_ctime_ns > until)
            self._keep_users_version(path)
            self._note(path, before, now, by_user=late, ignored=ignored)
        self._keep_seen(files, changed)
        self.store.prune()

    def disown(self, paths: Iterable[str]) -> None:
        """The user changed these, even if a window was open."""
        if self.exists and not self._is_copy:
            self._load()
            self._since |= {path: self.store.look(path, save=True) for path in paths}
            self.keep()

    def keep(self) -> None:
        if (text := repr(stored := self._as_stored())) != self._stored:
            self.store.keep(f"{self.name}/changes", stored)
            self._stored = text

    def _as_stored(self) -> dict[str, Any]:
        return {
            "changes": self.touched,
            "undone": self.undone,
            "facts": self.facts,
            "hidden": self._hidden,
            "writing": self._writing,
            "since": self._since,
        }

    def _load(self) -> None:
        stored = self.store.load(f"{self.name}/changes") or {}
        self.touched, self.undone = (
            {path: Change(as_entry(a), as_entry(b), *rest) for path, (a, b, *rest) in each.items()}
            for each in (stored.get("changes", {}), stored.get("undone", {}))
        )
        self.facts = stored.get("facts", {})
        self._hidden = stored.get("hidden", [])
        self._writing = stored.get("writing", {})
        self._since = {path: as_entry(each) for path, each in stored.get("since", {}).items()}
        self._stored = repr(self._as_stored()) if stored else ""

    def _finish_writing(self) -> None:
        writing, self._writing = self._writing, {}
        # Format 1 wrote one file at a time.
        wanted = writing.get("wanted") or {writing.get("path"): (0, writing.get("digest"))}
        for path, before in writing["before"].items():
            meant = as_entry(wanted.get(path))
            now = self.store.look(path, like=meant)
            if path not in wanted:  # a folder on the way
                done = now is not None
            elif now and meant:
                done = now.digest == meant.digest or not meant.is_saved
                now = now if meant.is_saved else self.store.look(path, save=True, like=meant)
            else:
                done = now == meant
            if done:
                self._note(path, as_entry(before), now)
                self._since |= {path: now} if self._is_followed else {}
        self.keep()

    def _note(
        self,
        path: str,
        before: Entry | None,
        after: Entry | None,
        *,
        by_user: bool = False,
        ignored: bool = False,
    ) -> None:
        first = self.touched.get(path, Change(before, after))
        self.touched[path] = Change(first.before, after, first.shared or by_user, ignored, by_user)

    def _notice_others(self, present: Wanted) -> None:
        """No tool has been at work, so any difference here is someone else's doing."""
        for path in present.keys() & self.touched.keys():
            change, now = self.touched[path], present[path]
            if change.before == change.after and self.windows:
                continue  # an open window has not seen its first state
            if change.before in (change.after, now):
                del self.touched[path]
            elif now != change.after:
                self._note(path, change.before, now, by_user=True, ignored=change.ignored)

    def _keep_users_version(self, path: str) -> None:
        """It lies between the run's first version and its last, so `undo` cannot bring it back."""
        change = self.touched.get(path)
        entry = change.after if change and change.by_user else None
        if entry and entry.is_saved and not entry.is_folder:
            aside = self.store.new_aside(self.run)
            aside.mkdir(parents=True, exist_ok=True)
            disk.write(aside, path, self.store.content(entry), 0o600)
            self.facts.setdefault("overwritten", {})[path] = str(aside)

    def _came_into_view(self, path: str, earlier: Listing) -> bool:
        """The files of a folder that was opaque would look new, and `undo` would remove them."""
        if path in self.touched:
            return False
        for folder in (*disk.parents(path), path):
            if (entry := earlier.get(folder)) and entry.is_opaque:
                found = disk.status(self.store.root, folder)
                return found is not None and unsaved(found).digest == entry.digest
        return False

    def _now(self, path: str, files: Listing, like: Entry | None = None) -> Entry | None:
        """A file tool may have written where a scan does not look, or does not save."""
        like = self.touched[path].after if path in self.touched else like
        if path in files and (like is None or like.is_saved == files[path].is_saved):
            return files[path]
        return self.store.look(path, save=True, like=like)

    def _look(self, path: str, present: Wanted) -> Entry | None:
        like = self.touched[path].after if path in self.touched else None
        return self.store.look(path, save=True, like=present.get(path, like))

    def _scan(self, *, strict: bool) -> Listing:
        if self._scanner is None or self._scanner.hidden != set(self._hidden):
            index = f"{self.name}/index" if self._is_copy else "indexes/workspace"
            self._scanner = Scanner(self.store, self._hidden, index)
        return self._scanner.scan(strict=strict)

    def _seen(self) -> Listing:
        file = self.store.folder / self.name / "seen.json"
        if file.exists() and (time := os.stat(file).st_ctime_ns) != self._snapshot_time:
            files, self._gitignores = self.store.load(f"{self.name}/seen")
            self._snapshot, self._snapshot_time = as_listing(files), time
        seen = self._snapshot.copy()
        for path, entry in self._since.items():
            if entry:
                seen[path] = entry
            else:
                seen.pop(path, None)
        return seen

    def _keep_seen(self, files: Listing, changed: set[str]) -> None:
        if self._gitignores is None:
            self._gitignores = {
                path.rpartition("/")[0]: os.fsdecode(self.store.content(entry)).lstrip("\ufeff")
                for path, entry in files.items()
                if f"/{path}".endswith("/.gitignore") and entry.is_saved and not entry.is_folder
            }
        else:
            self._since |= {path: files.get(path) for path in changed}
            self.keep()  # first: it fits the old snapshot and the new one
            if len(self._since) <= _MOST_PATCHED:
                return
        self.store.keep(f"{self.name}/seen", (files, self._gitignores))
        self._snapshot, self._since = files, {}
        self._snapshot_time = os.stat(self.store.folder / self.name / "seen.json").st_ctime_ns
        self.keep()
