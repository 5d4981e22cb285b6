"""The workspace of a run in progress."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path

from untildone.core.ending import Ending
from untildone.core.errors import ToolError
from untildone.core.permissions import Permissions
from untildone.core.protocols import FileChange
from untildone.core.run import Run
from untildone.core.text import cut
from untildone.core.threads import finished
from untildone.workspace import disk
from untildone.workspace.copies import make_copy
from untildone.workspace.diffs import file_changes
from untildone.workspace.pins import Pin
from untildone.workspace.record import Record, Window
from untildone.workspace.rules import Rules, guard_imports
from untildone.workspace.scan import TooLarge, within_limits
from untildone.workspace.steering import steers_tests
from untildone.workspace.store import Store
from untildone.workspace.tree import visible

_MOST_NAMED = 20
_LONGEST_NAME = 255
_LONGEST_PATH = 800


class Folder:
    """A core `Workspace`, and the way in for the built-in tools. Sync methods block."""

    def __init__(self, permissions: Permissions, root_run: str) -> None:
        self.rules = Rules(permissions)
        self.root = self.rules.root
        folders = [path for path in self.rules.frozen if path.is_dir()]
        self.hidden = self.rules.inside(self.rules.private + folders)
        self._permissions = permissions
        self._run = root_run
        self._store = Store(self.root)
        self._unsaved = self.hidden + self.rules.inside(self.rules.installed)
        pins = f"runs/{root_run}/pins"
        self._pins = [Pin(self._store, pins, [glob], self.hidden) for glob in self.rules.protect]
        self._log = f"runs/{root_run}/restored"  # shared, since any run of the tree may restore
        self._reported = 0
        self._too_large = False
        self._cautions: list[str] = []

    async def changes(self) -> Sequence[FileChange]:
        def present() -> list[FileChange]:
            with self._record() as record:
                return file_changes(self._store, record.changes, on_disk=True)

        return await finished(present) if self._has_record() else ()

    async def restore_protected(self) -> Sequence[str]:
        return _few(await finished(self._restore)) if self._pins else []

    async def cautions(self) -> Sequence[str]:
        def of_changes() -> list[str]:
            with self._record() as record:
                changes = sorted(record.changes.items())
            steering = [path for path, c in changes if c.is_of_a_file and steers_tests(path)]
            lost = [path for path, c in changes if c.before and not c.before.is_saved]
            return [
                *(f"The run changed {p}, which can steer a test runner." for p in _few(steering)),
                *(f"The change to {p} cannot be undone: it was not saved." for p in _few(lost)),
            ]

        found = await finished(of_changes) if self._has_record() else []
        return list(dict.fromkeys(self._cautions + found))

    @contextlib.asynccontextmanager
    async def scratch_copy(self) -> AsyncIterator[Permissions]:
        scratch = tempfile.TemporaryDirectory(prefix="untildone-", ignore_cleanup_errors=True)
        try:
            folder = Path(scratch.name).resolve() / self.root.name
            yield await finished(lambda: make_copy(self._permissions, folder))
        finally:
            await finished(scratch.cleanup)

    async def conclude(self, run: Run, ending: Ending) -> Ending:
        return ending

    def caution(self, text: str) -> None:
        self._cautions.append(text)

    @contextlib.asynccontextmanager
    async def recording(self, *, required: bool = True) -> AsyncIterator[list[str]]:
        """Count what changes meanwhile as the run's doing.

        Afterwards, the list holds the protected files that had to be put back. A workspace that
        is too large raises, or if that is not `required`, goes unrecorded with a caution.
        """
        restored: list[str] = []
        window = None
        try:
            if required or not self._too_large:
                window = await finished(self._open_window, self._close_window)
        except TooLarge as error:
            if required:
                raise
            self._too_large = True
            self.caution(f"Some changes may not have been recorded. {error}")
        try:
            yield restored
        finally:
            if window:
                restored += _few(await finished(lambda: self._close_window(window)))

    def locate(self, given: str, *, to_write: bool = False) -> str:
        """A model's path, relative to the root and free of links. Raises `ToolError`."""
        if "\0" in given or "\n" in given:
            raise ToolError(f"{cut(given, 80)!r} is no path. Give a file's name, such as a.txt.")
        steps = os.fsencode(given).split(b"/")
        if max(map(len, steps)) > _LONGEST_NAME or len(given) > _LONGEST_PATH:
            raise ToolError(f"{cut(given, 80)!r} is too long. Use another path.")
        real = os.path.realpath(self.root / given)
        if given.startswith("~/") or os.path.commonpath([real, self.root]) != str(self.root):
            raise ToolError(
                f"{given} is outside the workspace. Use a relative path, such as a.txt."
            )
        path = os.path.relpath(real, self.root)
        if self.rules.is_private(path):
            raise ToolError(f"{given} belongs to the run itself. Leave it alone.")
        if to_write:
            as_given = os.path.relpath(self.root / given, self.root)
            if self.rules.is_frozen(path) or self._is_protected(path, as_given):
                raise ToolError(f"{given} is protected and must stay as it is. Change other files.")
        return path

    def write(self, path: str, make: Callable[[], tuple[bytes, int | None]]) -> None:
        """Replace a located file with the content and mode that `make` gives. No edit overlaps."""
        with self._record() as record:
            try:
                content, mode = make()
            except OSError as error:
                raise _unwritable(path, error) from None
            with record.writing(path, content):
                try:
                    disk.write(self.root, path, content, mode)
                except OSError as error:
                    raise _unwritable(path, error) from None

    @contextlib.asynccontextmanager
    async def held(self, *, for_commands: bool) -> AsyncIterator[None]:
        """While a run advances. One that will run commands learns at once if it cannot."""
        guard_imports(self.rules)
        with contextlib.suppress(OSError):  # whatever needs the folder will say so
            self._store.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._store.folder / "runs" / self._run).mkdir(parents=True, exist_ok=True)
        if for_commands and not self._has_record():
            await finished(lambda: within_limits(self._store, visible(self.root, self._unsaved)))
        if not self._pins:
            yield
            return
        await finished(self._hold, lambda _: self._release())
        try:
            yield
        finally:
            await finished(self._release)

    def _has_record(self) -> bool:
        return (self._store.folder / "runs" / self._run / "changes.json").exists()

    @contextlib.contextmanager
    def _record(self) -> Iterator[Record]:
        with Record.opened(self._store, self._run) as record:
            yield record

    def _is_protected(self, *paths: str) -> bool:
        return any(pin.globs.matches(path) for pin in self._pins for path in paths)

    def _hold(self) -> None:
        for pin in self._pins:
            within_limits(self._store, pin.globs.found())
        with self._store.locked():
            for glob, pin in zip(self.rules.protect, self._pins, strict=True):
                for path in _few(pin.hold()):
                    self.caution(f"{path} is protected, and changed while the run was at rest.")
                if not pin.files:
                    self.caution(f"No file matches the protected glob {glob}.")
            self._reported = len(self._store.load(self._log) or [])
            # Before the record recovers from a crash, or it would count these as changes.
            self._put_back()

    def _release(self) -> None:
        with self._store.locked():
            self._put_back()
            for pin in self._pins:
                pin.release()

    def _restore(self) -> list[str]:
        with self._store.locked():
            self._put_back()
            log: list[str] = self._store.load(self._log) or []
        news, self._reported = log[self._reported :], len(log)
        return news

    def _put_back(self) -> list[str]:
        restored = [path for pin in self._pins for path in pin.restore()]
        if restored:
            self._store.keep(self._log, [*(self._store.load(self._log) or []), *restored])
        return restored

    def _open_window(self) -> Window:
        with self._record() as record:
            self._put_back()
            return record.open_window(self._unsaved)

    def _close_window(self, window: Window) -> list[str]:
        recorded = False
        with self._record() as record:
            try:
                restored = self._put_back()
                record.catch_up()
                recorded = True
            finally:
                window.close(recorded=recorded)
        return restored


def _few(paths: Sequence[str]) -> list[str]:
    names = [disk.shown(path) for path in dict.fromkeys(paths)]
    more = len(names) - _MOST_NAMED
    return names if more <= 0 else [*names[:_MOST_NAMED], f"each of {more:,} more files"]


def _unwritable(path: str, error: OSError) -> ToolError:
    return ToolError(f"{path} cannot be written: {error.strerror}. Use another path.")
