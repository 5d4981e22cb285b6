"""The workspace of a run in progress."""

import asyncio
import contextlib
import fcntl
import os
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path

from msgspec import structs

from untildone.core import secrets
from untildone.core.ending import Ending, Halt
from untildone.core.errors import RunConflict, SetupError, ToolError
from untildone.core.permissions import Permissions
from untildone.core.protocols import FileChange
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.core.text import cut
from untildone.core.threads import finished
from untildone.workspace import disk, git
from untildone.workspace.copies import copies_folder, make_copy, remove_copy
from untildone.workspace.diffs import file_changes, readable_patch
from untildone.workspace.protection import Protection, note_command
from untildone.workspace.record import Change, Record, Window, is_locked
from untildone.workspace.rollback import plan, unapplied
from untildone.workspace.rules import Rules, guard_imports
from untildone.workspace.scan import Scanner, TooLarge, require_room
from untildone.workspace.store import Entry, SnapshotError, Store
from untildone.workspace.tree import steers_tests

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
        self._record = Record(permissions, root_run)
        self._store = self._record.store
        self._unsaved = [
            *self.hidden,
            *self.rules.inside(self.rules.installed),
            *permissions.shared,
        ]
        self._protections = [
            Protection(self._store, f"{self._record.name}/pins", [glob], self._unprotected())
            for glob in self.rules.protect
        ]
        self._log = f"{self._record.name}/restored"  # shared: any run of the tree may restore
        self._reported = 0
        self._too_large = False
        self._cautions: list[str] = []

    @property
    def storage(self) -> Path:
        """A folder for this tree of runs, out of the worker's reach, that `forget` removes."""
        copies_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := copies_folder() / self._run / "storage").mkdir(parents=True, exist_ok=True)
        return folder

    async def changes(self) -> Sequence[FileChange]:
        """Without what commands did to ignored files, since a test run writes those each time."""

        def present() -> list[FileChange]:
            with self._record.opened():
                return file_changes(self._store, self._not_ignored(), on_disk=True)

        return await finished(present) if self._record.exists else ()

    async def diff(self) -> str:
        def present() -> str:
            with self._record.opened():
                return readable_patch(self._store, self._not_ignored())

        return await finished(present) if self._record.exists else ""

    def write_start(self, folder: Path) -> None:
        """In a copy of the workspace as it is now, put back all that the run has changed."""
        with self._record.opened() as record:
            wanted = {
                path: change.before
                for path, change in record.changes.items()
                if change.before is None or change.before.is_saved
            }
            # Dependencies that the run installed stay, as they do after an undo.
            installed = [p for p, c in record.changes.items() if c.after and c.after.is_opaque]
            kept = {each for path in installed for each in (*disk.parents(path), path)}
            wanted = {path: entry for path, entry in wanted.items() if entry or path not in kept}
            Store(folder, self._store.folder).put(wanted, None)

    async def restore_protected(self) -> Sequence[str]:
        return _few(await finished(self._restore)) if self._protections else []

    async def cautions(self) -> Sequence[str]:
        def of_changes() -> list[str]:
            with self._record.opened() as record:
                changes = sorted(record.changes.items())
                any_unsaved = any(c.before and not c.before.is_saved for _, c in changes)
                lost = plan(record, None).lost if any_unsaved else ()
                overwritten = list(record.facts.get("overwritten", {}).items())[:_MOST_NAMED]
            steering = [path for path, c in changes if c.is_of_a_file and steers_tests(path)]
            return [
                *(f"The run changed {p}, which can steer a test runner." for p in _few(steering)),
                *(f"The change to {p} cannot be undone: it was not saved." for p in _few(lost)),
                *(
                    f"The run changed {disk.shown(path)} after you did. Your version is in {aside}."
                    for path, aside in overwritten
                ),
            ]

        found = await finished(of_changes) if self._record.exists else []
        return list(dict.fromkeys(self._cautions + found))

    @contextlib.asynccontextmanager
    async def scratch_copy(self) -> AsyncIterator[Permissions]:
        scratch = self.storage / uuid.uuid4().hex
        try:
            yield await finished(lambda: make_copy(self._permissions, scratch / self.root.name))
        finally:
            await finished(lambda: remove_copy(scratch))

    async def conclude(self, run: Run, ending: Ending) -> Ending:
        """Commit an isolated run's work if it has a branch, and say where that work is."""
        if run.state.copy is None:
            return ending
        notes = await finished(lambda: self._hand_over(run.state, ending))
        return structs.replace(ending, notes=(*ending.notes, *notes))

    def commit(self, name: str, task: str) -> str:
        with self._record.opened() as record:
            return git.commit_copy(record, self.rules.home, name, task, self.hidden)

    def caution(self, text: str) -> None:
        self._cautions.append(text)

    @contextlib.asynccontextmanager
    async def recording(self, *, required: bool = True) -> AsyncIterator[list[str]]:
        """Count what changes meanwhile as the run's doing.

        Afterwards, the list holds the protected files that had to be put back. A workspace that
        is too large raises, or if that is not `required`, goes unrecorded with a caution.
        Only commands require it, so anything else is taken to work outside the sandbox.
        """
        restored: list[str] = []
        window = None
        try:
            if required or not self._too_large:
                window = await finished(lambda: self._open_window(required), self._close_window)
        except TooLarge as error:
            if required:
                raise
            self._too_large = True
            self.caution(f"Some changes may not have been recorded. {error}")
        try:
            try:
                yield restored
            finally:
                if window:
                    restored += _few(await finished(lambda: self._close_window(window)))
        except SnapshotError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            # The call may have done its work. Left without a result, it is in doubt on a resume.
            raise Halt(Ending("failed", detail=str(error))) from None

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
            if disk.is_below(path, self.rules.shared):
                raise ToolError(
                    f"{given} is shared with the user's own folder. Change other files."
                )
        return path

    def write(self, path: str, make: Callable[[], tuple[bytes, int | None]]) -> None:
        """Replace a located file with the content and mode that `make` gives. No edit overlaps."""
        with self._record.opened() as record:
            try:
                content, mode = make()
                self._refuse_removed_key(path, content)
            except OSError as error:
                raise _unwritable(path, error) from None
            wanted = {path: Entry(mode or 0, self._store.save(content))}
            with record.writing(wanted), self._store.drafting(os.path.dirname(path)):
                try:
                    disk.write(self.root, path, content, mode)
                except OSError as error:
                    raise _unwritable(path, error) from None
            self._store.prune()

    @contextlib.asynccontextmanager
    async def held(self, *, for_commands: bool, confined: bool = True) -> AsyncIterator[None]:
        """While a run advances. One that will run commands learns at once if it cannot.

        Args:
            confined: False for an outside worker, which can write where our commands cannot.
        """
        guard_imports(self.rules)
        with contextlib.suppress(OSError):  # whatever needs the folder will say so
            self._store.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._store.folder / self._record.name).mkdir(parents=True, exist_ok=True)
        if for_commands and not self._record.exists:
            await finished(Scanner(self._store, self._unsaved, None).require_room)
        if self._protections or self._store.has_drafts:
            await finished(lambda: self._hold(confined), lambda _: self._release())
        # Beside the first request, since this takes seconds in a large repository.
        is_copy = self._permissions.origin is not None
        saving = asyncio.ensure_future(finished(self._save_start)) if is_copy else None
        try:
            yield
        finally:
            if saving:
                await saving
            if self._protections or self._store.may_shrink:
                await finished(self._release)

    @contextlib.contextmanager
    def announced(self) -> Iterator[str | None]:
        """Let other runs see that this one works here. Gives one that does so already."""
        folder, other = self._store.folder / "working", None
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                folder.mkdir(exist_ok=True)
                fcntl.flock(stack.enter_context((folder / self._run).open("a")), fcntl.LOCK_SH)
                stack.callback((folder / self._run).unlink, missing_ok=True)
                others = (each for each in folder.iterdir() if each.name != self._run)
                other = next((each.name for each in others if is_locked(each)), None)
            yield other

    def _save_start(self) -> None:
        with contextlib.suppress(SnapshotError), self._store.locked():  # a tool will say why
            self._record.recovered().save_start(self._unsaved)

    def _hand_over(self, state: RunState, ending: Ending) -> list[str]:
        notes, branch = [], self._permissions.branch
        if branch and ending.status in ("passed", "answered") and self._has_changes():
            try:
                self.commit(branch, state.started.task)
            except (SetupError, RunConflict) as error:
                notes.append(f"The branch {branch} was not made. {error}")
            else:
                return [f"The work is on the branch {branch}.", *self._uncommitted_note()]
        elif branch and ending.status != "waiting":
            why = "did not pass" if self._has_changes() else "changed no file"
            notes.append(f"The branch {branch} was not made, since the run {why}.")
        with self._record.opened() as record:
            pending = unapplied(record, Record(state.started.permissions, self._run).recovered())
        if any(change.is_of_a_file for change in pending.values()):
            notes.append(f"The changes are in a copy. To take them: untildone apply {state.run}")
        return notes

    def _uncommitted_note(self) -> list[str]:
        """The user may push the branch, and must know that files of their own are on it."""
        with self._record.opened() as record:
            names = disk.listed(record.facts.get("uncommitted", ()))
        return [f"Its first commit holds what you had not committed: {names}."] if names else []

    def _has_changes(self) -> bool:
        with self._record.opened():
            return any(change.is_of_a_file for change in self._not_ignored().values())

    def _not_ignored(self) -> dict[str, Change]:
        return {path: change for path, change in self._record.changes.items() if not change.ignored}

    def _refuse_removed_key(self, path: str, content: bytes) -> None:
        """The model never sees a key, so it would write back the words that stand for one."""
        if not secrets.any_known() or not secrets.marks_in(content):
            return
        old = disk.read(self.root, path) if disk.status(self.root, path) else b""
        if secrets.marks_in(content) > secrets.marks_in(old):
            raise ToolError(
                f"Nothing was written: {secrets.MARK} stands for a secret that you cannot see, and "
                "would replace it. Use edit_file on other lines, or copy_file, or leave it out."
            )

    def _unprotected(self) -> list[str]:
        return [*self.hidden, *self._permissions.shared]

    def _is_protected(self, *paths: str) -> bool:
        return any(each.globs.matches(path) for each in self._protections for path in paths)

    def _hold(self, confined: bool) -> None:
        for each in self._protections:
            require_room(self.root, each.globs.found())
        with self._store.locked():
            for glob, each in zip(self.rules.protect, self._protections, strict=True):
                for path in _few(each.hold()):
                    self.caution(f"{path} is protected, and changed while the run was not working.")
                if not each.files:
                    self.caution(f"No file matches the protected glob {glob}.")
            self._reported = len(self._store.load(self._log) or [])
            if not confined:
                note_command(self._store, ())
            self._put_back()

    def _release(self) -> None:
        with self._store.locked():
            self._put_back()
            for each in self._protections:
                each.release()
            self._store.prune(now=True)

    def _restore(self) -> list[str]:
        with self._store.locked():
            self._put_back()
            log: list[str] = self._store.load(self._log) or []
        news, self._reported = log[self._reported :], len(log)
        return news

    def _put_back(self) -> list[str]:
        """Call this before the record catches up, or that would count these as changes."""
        windows = self._record.windows if self._protections else []
        if not any(window.suffix == ".unconfined" for window in windows):
            for each in self._protections:
                if theirs := each.accept_users_changes(busy=bool(windows)):
                    self._record.disown(theirs)
                for path in _few([path for path in theirs if not (self.root / path).is_dir()]):
                    self.caution(f"{path} is protected, and you changed it during the run.")
        restored = [path for each in self._protections for path in each.restore()]
        if restored:
            self._store.keep(self._log, [*(self._store.load(self._log) or []), *restored])
        return restored

    def _open_window(self, confined: bool) -> Window:
        with self._store.locked():
            self._put_back()
            try:
                return self._record.recovered().open_window(self._unsaved, confined=confined)
            except TooLarge:
                if not confined:  # it will work all the same, and no window will show that
                    note_command(self._store, ())
                raise

    def _close_window(self, window: Window) -> list[str]:
        recorded = False
        try:
            with self._store.locked():
                restored = self._put_back()
                self._record.recovered().catch_up()
                recorded = True
                window.close(recorded=True)
        finally:
            if not recorded:
                window.close(recorded=False)
        return restored


def _few(paths: Sequence[str]) -> list[str]:
    names = [disk.shown(path) for path in dict.fromkeys(paths)]
    more = len(names) - _MOST_NAMED
    return names if more <= 0 else [*names[:_MOST_NAMED], f"each of {more:,} more files"]


def _unwritable(path: str, error: OSError) -> ToolError:
    return ToolError(f"{path} cannot be written: {error.strerror}. Use another path.")
