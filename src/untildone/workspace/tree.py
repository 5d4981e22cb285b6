"""Listing a workspace as git would: without what `.gitignore` names, and without caches."""

import contextlib
import fnmatch
import os
import re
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
_TOOL_FOLDERS = frozenset(
    {".tox", ".nox", ".gradle", ".next", ".nuxt", ".turbo", ".parcel-cache", ".svelte-kit"}
)
_LONGEST_GITIGNORE = 1_000_000
# These can change what a test command does without touching a test.
_RUNNER_FILES = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini setup.cfg pyproject.toml
    noxfile.py sitecustomize.py usercustomize.py *.pth .coveragerc .python-version pyvenv.cfg
    pytest.py _pytest.py unittest.py doctest.py
    Makefile makefile GNUmakefile justfile CMakeLists.txt
    package.json .npmrc jest.config.* jest.setup.* vitest.config.* vite.config.* .mocharc*
    karma.conf.* playwright.config.* babel.config.* .babelrc
    Cargo.toml build.rs go.mod pom.xml build.gradle* Rakefile .rspec spec_helper.rb phpunit.xml*
"""
_RUNNER_FILE = re.compile("|".join(map(fnmatch.translate, _RUNNER_FILES.split())))
# `python -m pytest` looks in the current folder first.
_SHADOWING = ("pytest/", "_pytest/", "unittest/")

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


def is_installed(folder: Path) -> bool:
    """Whether a package manager filled this folder."""
    marks = ("pyvenv.cfg", "conda-meta/history")
    return folder.name in DEPENDENCIES or any(os.path.isfile(f"{folder}/{m}") for m in marks)


def is_rebuildable(folder: Path) -> bool:
    """Dependencies, caches and build output. Cargo and others mark theirs with CACHEDIR.TAG."""
    named = folder.name in CACHES or folder.name in _TOOL_FOLDERS
    return named or is_installed(folder) or os.path.isfile(f"{folder}/CACHEDIR.TAG")


def steers_tests(path: str) -> bool:
    return path.startswith(_SHADOWING) or bool(_RUNNER_FILE.match(path.rpartition("/")[2]))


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
