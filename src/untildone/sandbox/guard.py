"""Putting back, after a command, the frozen files that its sandbox could not defend."""

import re
from collections.abc import Iterator
from pathlib import Path

from untildone.core.errors import FatalToolError
from untildone.sandbox.grants import MOST_MOUNTED, Grants
from untildone.workspace.globs import Globs, exactly
from untildone.workspace.protection import Protection, note_command
from untildone.workspace.rules import Rules
from untildone.workspace.store import Entry, Store, key_of, snapshots_folder, unsaved
from untildone.workspace.tree import Found, is_debris, statuses, walk

# These do no harm, and may belong to a commit that the user makes meanwhile.
_GIT_OBJECT = re.compile(r"(^|/)\.git/(.+/)?objects/(?!info/)")


class Guard:
    """Blocks. Where the sandbox `defends` what exists, little is left to watch."""

    def __init__(self, rules: Rules, grants: Grants, *, defends: bool) -> None:
        self._store = Store(rules.root, snapshots_folder() / key_of(rules.home))
        self._shared = rules.shared
        installed = [path for path in grants.frozen if path in rules.installed]
        self._installed = [] if defends else installed
        self._stamps = self._stamp_installed()
        # Other clients add to a frozen folder while we work.
        folders = tuple(f"{path}/" for path in rules.inside(filter(Path.is_dir, rules.frozen)))
        # Even a mounted file can be changed through a hard link that it had before.
        paths = [path for path in rules.frozen if not (defends and path.is_dir())]
        if not defends:
            paths += [path for path in grants.frozen if path not in installed]
        if not (rules.root / ".git").exists() or (rules.root / ".git").is_symlink():
            paths.append(rules.root / ".git")
        # SQLite would play a planted rollback file into the journal.
        paths += [
            path for path in rules.private if path.name.endswith("-journal") and not path.exists()
        ]
        self._paths = sorted(set(rules.inside(paths)))
        self._held = Protection(
            self._store,
            "pins",
            [exactly(path) for path in self._paths],
            outlasts_crash=False,  # the user may commit before the run is resumed
            find=self._find,
            spared=lambda path: bool(_GIT_OBJECT.search(path)) or path.startswith(folders),
        )
        with self._store.locked():
            if rules.protect:
                mounted = grants.protected[:MOST_MOUNTED] if defends else []
                note_command(self._store, rules.inside(mounted))
            self._held.hold(follow_links=False)

    def finish(self) -> list[str]:
        try:
            return self.restore()
        finally:
            with self._store.locked():
                self._held.release()

    def restore(self) -> list[str]:
        """Names what was put back, a repository as one."""
        with self._store.locked():
            restored = self._held.restore()
        if changed := self._stamps.items() ^ self._stamp_installed().items():
            raise FatalToolError(
                f"A command changed {min(changed)[0]}, which untildone itself runs on. "
                "Install it afresh, outside the workspace."
            )
        return [top for top in self._paths if any(f"{p}/".startswith(f"{top}/") for p in restored)]

    def _find(self, globs: Globs) -> Found:
        def on_the_way(folder: str) -> bool:
            leads = any(path.startswith(f"{folder}/") for path in self._paths)
            return (leads or held(folder)) and folder not in self._shared

        def held(path: str) -> bool:
            return any(f"{path}/".startswith(f"{top}/") for top in self._paths)

        found = walk(globs.root, on_the_way) if self._paths else iter(())
        return ((path, entry) for path, entry in found if held(path))

    def _stamp_installed(self) -> dict[Path, Entry]:
        """An installation is too large to save, but a change to it must not go unnoticed."""

        def files(folder: Path) -> Iterator[tuple[Path, Entry]]:
            found = walk(folder, lambda path: not is_debris(path.rpartition("/")[2]))
            for path, status in statuses(each for each in found if not is_debris(each[1].name)):
                yield folder / path, unsaved(status)

        return dict(each for folder in self._installed for each in files(folder))
