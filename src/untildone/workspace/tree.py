"""Listing a workspace as git would: without what `.gitignore` names, and without caches."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from pathspec import GitIgnoreSpec

from untildone.workspace import disk

CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store"}
)
DEPENDENCIES = frozenset({"node_modules", "site-packages"})
_LONGEST_GITIGNORE = 1_000_000

Found: TypeAlias = Iterator[tuple[str, os.DirEntry[str]]]


def walk(root: Path, enters: Callable[[str], bool], start: str = "") -> Found:
    """Everything in `start`, and in the folders that it `enters`. Links are not followed."""
    waiting = [start]
    while waiting:
        folder = waiting.pop()
        with contextlib.suppress(OSError), os.scandir(root / folder) as entries:
            for entry in entries:
                path = f"{folder}/{entry.name}" if folder else entry.name
                yield path, entry
                if entry.is_dir(follow_symlinks=False) and enters(path):
                    waiting.append(path)


def statuses(found: Found) -> Iterator[tuple[str, os.stat_result]]:
    """Sockets, pipes and devices are left out: they have no content to keep."""
    for path, entry in found:
        with contextlib.suppress(OSError):
            if entry.is_symlink() or entry.is_file() or entry.is_dir():
                yield path, entry.stat(follow_symlinks=False)


def is_debris(name: str) -> bool:
    return name in CACHES or name.startswith(disk.HALF_WRITTEN)


class Ignored:
    """Tells whether git would ignore a path. With `texts`, by the rules of an earlier moment."""

    def __init__(self, root: Path, texts: Mapping[str, str] | None = None) -> None:
        self.texts = dict(texts or {})  # of each .gitignore, by its folder
        self._root = root if texts is None else None
        self._rules: dict[str, list[tuple[int, GitIgnoreSpec]]] = {}
        self._folders: dict[str, bool] = {"": False}

    def __call__(self, path: str, is_folder: bool) -> bool:
        if is_folder and path in self._folders:
            return self._folders[path]
        parent, _, name = path.rpartition("/")
        ignored = self(parent, True) or name in DEPENDENCIES or self._matches(path, is_folder)
        if is_folder:
            self._folders[path] = ignored
        return ignored

    def _matches(self, path: str, is_folder: bool) -> bool:
        for depth, spec in self._rules_in(path.rpartition("/")[0]):
            if (verdict := spec.check_file(path[depth:] + "/" * is_folder).include) is not None:
                return verdict
        return False

    def _rules_in(self, folder: str) -> list[tuple[int, GitIgnoreSpec]]:
        """The nearest first, each with the length of its folder's path."""
        if folder not in self._rules:
            prefix = f"{folder}/" if folder else ""
            if self._root:
                with contextlib.suppress(OSError):
                    text = disk.read(self._root, f"{prefix}.gitignore", _LONGEST_GITIGNORE)
                    self.texts[folder] = os.fsdecode(text).removeprefix("\ufeff")
            own = [(len(prefix), _spec(self.texts[folder]))] if folder in self.texts else []
            self._rules[folder] = own + (
                self._rules_in(folder.rpartition("/")[0]) if folder else []
            )
        return self._rules[folder]


def visible(
    root: Path,
    hidden: Collection[str],
    ignored: Callable[[str, bool], bool] | None = None,
    start: str = "",
) -> Found:
    """What is neither ignored, nor `hidden`, nor a cache, nor git's own."""
    is_ignored = ignored or Ignored(root)
    latest = ""  # the walk asks about a folder right after giving it to us
    for path, entry in walk(root, lambda folder: folder == latest, start):
        if entry.name == ".git" or is_debris(entry.name) or path in hidden:
            continue
        if not is_ignored(path, entry.is_dir(follow_symlinks=False)):
            yield (latest := path), entry


@lru_cache(256)
def _spec(text: str) -> GitIgnoreSpec:
    lines = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError):  # git skips a line that it cannot read
            GitIgnoreSpec.from_lines([line], backend="simple")
            lines.append(line)
    return GitIgnoreSpec.from_lines(lines, backend="simple")
