"""What one tree of runs has changed, path by path.

A file tool says what it writes. Anything else works inside a `Window`, and is taken to have done
all that differs between the snapshots at its two ends. So what the user changes between tool
calls is never counted as the run's.
"""

import contextlib
import fcntl
import os
import subprocess
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from untildone.workspace import disk
from untildone.workspace.scan import Scan, scan_after, scan_before
from untildone.workspace.store import Entry, Store, as_listing


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None
    shared: bool = False  # someone else may have had a hand in it

    @property
    def is_of_a_file(self) -> bool:
        return any(entry and not entry.is_folder for entry in (self.before, self.after))


class Window:
    """A file that is locked while a tool is at work, and that notes the time if we are killed."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / uuid.uuid4().hex
        self._file = self._path.open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; touch -c "$0"', self._path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": "/usr/bin:/bin"},
            start_new_session=True,
        )

    def close(self, *, recorded: bool) -> None:
        self._witness.communicate()
        if recorded:
            self._path.unlink(missing_ok=True)
        self._file.close()

    @staticmethod
    def abandoned_at(path: Path) -> int | None:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
        return path.stat().st_mtime_ns


class Record:
    """Use it through `opened`, which holds the store's lock."""

    def __init__(self, store: Store, run: str) -> None:
        self.store = store
        self._name = f"runs/{run}"
        self._windows = store.folder / self._name / "windows"
        stored = store.load(f"{self._name}/changes") or {}
        # With those that came to nothing, whose first state an open window has not seen.
        self._touched = {path: _change(*each) for path, each in stored.get("changes", {}).items()}
        self.hidden: list[str] = stored.get("hidden", [])
        self._writing: dict[str, Any] = stored.get("writing", {})

    @classmethod
    @contextlib.contextmanager
    def opened(cls, store: Store, run: str) -> Iterator["Record"]:
        with store.locked():
            record = cls(store, run)
            record._recover()
            yield record

    @property
    def changes(self) -> dict[str, Change]:
        return {path: each for path, each in self._touched.items() if each.before != each.after}

    @contextlib.contextmanager
    def writing(self, path: str, content: bytes) -> Iterator[None]:
        """Around a file tool's write. The old content is safe before the new one lands."""
        missing = [each for each in disk.parents(path) if not self.store.look(each)]
        before = {each: self.store.look(each, save=True) for each in [*missing, path]}
        if old := before[path]:
            self.store.flush(old)
        if not self._open_windows():
            self._notice_others(before)
        self._writing = {"before": before, "path": path, "digest": self.store.save(content)}
        self._keep()
        try:
            yield
        finally:
            self._finish_writing()

    def open_window(self, hidden: Collection[str]) -> Window:
        self.hidden = sorted({*self.hidden, *hidden})
        if self._open_windows():
            self.catch_up()
        else:
            earlier = self._seen()
            scan = scan_before(self.store, self.hidden, earlier.files)
            self._notice_others({path: self._now(path, scan) for path in self._touched})
            self._keep_seen(scan, earlier)
        return Window(self._windows)

    def catch_up(self, until: int | None = None) -> None:
        """Count all that differs from the last snapshot as the run's: surely so `until` a time."""
        earlier = self._seen()
        scan = scan_after(self.store, self.hidden, earlier.files, earlier)
        differing = {path for path, _ in earlier.files.items() ^ scan.files.items()}
        for path in differing | self._touched.keys():
            now = self._now(path, scan)
            found = (
                disk.status(self.store.root, path) if until and now and not now.is_folder else None
            )
            late = bool(found and until and found.st_ctime_ns > until)
            self._note(path, earlier.files.get(path), now, shared=late)
        self._keep_seen(scan, earlier)

    def drop(self, paths: Collection[str]) -> None:
        self._touched = {path: each for path, each in self._touched.items() if path not in paths}
        self._keep()

    def _recover(self) -> None:
        if self._writing:
            folder = self.store.root / os.path.dirname(self._writing["path"])
            for draft in folder.glob(f"{disk.HALF_WRITTEN}*"):
                disk.remove(self.store.root, str(draft.relative_to(self.store.root)))
            self._finish_writing()
        ends = {path: Window.abandoned_at(path) for path in self._open_windows()}
        if abandoned := {path: end for path, end in ends.items() if end}:
            self.catch_up(max(abandoned.values()) if abandoned == ends else None)
            for path in abandoned:
                path.unlink()

    def _finish_writing(self) -> None:
        writing, self._writing = self._writing, {}
        for path, before in writing["before"].items():
            now = self.store.look(path)
            if now and (now.digest == writing["digest"] or path != writing["path"]):
                self._note(path, _entry(before), now)
        self._keep()

    def _note(
        self, path: str, before: Entry | None, after: Entry | None, *, shared: bool = False
    ) -> None:
        first = self._touched.get(path, Change(before, after))
        self._touched[path] = Change(first.before, after, first.shared or shared)

    def _notice_others(self, present: Mapping[str, Entry | None]) -> None:
        """No tool has been at work, so any difference here is someone else's doing."""
        for path in present.keys() & self._touched.keys():
            change, now = self._touched[path], present[path]
            if change.before in (change.after, now):
                del self._touched[path]
            elif now != change.after:
                self._note(path, change.before, now, shared=True)

    def _now(self, path: str, scan: Scan) -> Entry | None:
        """A file tool may have written where a scan does not look."""
        change = self._touched.get(path)
        like = change.after if change else None
        if path in scan.files and (like is None or like.is_saved):
            return scan.files[path]
        return self.store.look(path, save=True, like=like)

    def _keep(self) -> None:
        stored = {"changes": self._touched, "hidden": self.hidden, "writing": self._writing}
        self.store.keep(f"{self._name}/changes", stored)

    def _open_windows(self) -> list[Path]:
        return list(self._windows.glob("*"))

    def _seen(self) -> Scan:
        files, gitignores = self.store.load(f"{self._name}/seen") or ({}, {})
        return Scan(as_listing(files), gitignores)

    def _keep_seen(self, scan: Scan, earlier: Scan) -> None:
        self._keep()  # first: after a crash between the two, the same differences are found again
        if scan != earlier:
            self.store.keep(f"{self._name}/seen", scan)


def _entry(stored: Any) -> Entry | None:
    return Entry(*stored) if stored else None


def _change(before: Any, after: Any, shared: bool) -> Change:
    return Change(_entry(before), _entry(after), shared)
