"""The files that a `--protect` glob names. Globs are read as lines of a `.gitignore`."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from untildone.core.errors import SetupError
from untildone.workspace import disk
from untildone.workspace.tree import DEPENDENCIES, Found, is_debris, walk

_SPECIAL = re.compile(r"[*?\[\\]")


def normalised(glob: str, root: Path) -> str:
    """As users type them: with `./` in front, or as a full path."""
    text = glob.strip()
    if text.startswith(("/", "~/")):
        full = Path(text).expanduser()
        for path in (full, full.resolve()):
            if path.is_relative_to(root):
                return "/" + "/".join(path.relative_to(root).parts or ["*"])
    parts = PurePosixPath(text).parts
    if not text or text.startswith("!") or ".." in parts:
        raise SetupError(
            f"{glob!r} cannot be protected. Give a glob inside the workspace, such as 'tests/**'."
        )
    if text.startswith(("./", "#")) or text == ".":
        text = "/" + "/".join(parts or ["*"])
    try:
        GitIgnoreSpec.from_lines([text])
    except ValueError:
        raise SetupError(f"{glob!r} is no glob. Write it as a line of a .gitignore.") from None
    return text.rstrip("/") or "/*"


def exactly(path: str) -> str:
    return "/" + re.sub(r"[*?\[\]\\ ]", r"\\\g<0>", path)


class Globs:
    def __init__(self, root: Path, patterns: Iterable[str]) -> None:
        self.root = root
        self.patterns = list(dict.fromkeys(patterns))
        self._spec = GitIgnoreSpec.from_lines(self.patterns, backend="simple")
        self._stems = [_stem(pattern) for pattern in self.patterns]

    def matches(self, path: str) -> bool:
        return self._spec.match_file(path)

    def found(self) -> Found:
        """All that matches, be it ignored by git or not."""
        for path, entry in walk(self.root, self._enters) if self.patterns else ():
            if self.matches(path) and entry.name != ".git" and not is_debris(entry.name):
                yield path, entry

    def through_links(self) -> "Globs":
        """These, and what their links lead to: a test is as changed if its target is."""
        more: list[str] = []
        for pattern, stem in zip(self.patterns, self._stems, strict=True):
            steps = disk.parents(f"{stem}/") if stem else []
            if links := [step for step in steps if (self.root / step).is_symlink()]:
                more += map(exactly, links)
                rest = pattern.lstrip("/").removeprefix(stem)
                more += [target + rest for target in self._target(stem)]
        for path, entry in self.found():
            more += self._target(path) if entry.is_symlink() else ()
        if set(more) <= set(self.patterns):
            return self
        return Globs(self.root, [*self.patterns, *more]).through_links()

    def _target(self, link: str) -> list[str]:
        target = Path(os.path.realpath(self.root / link))
        return [exactly(str(target.relative_to(self.root)))] if self.root in target.parents else []

    def _enters(self, folder: str) -> bool:
        name = folder.rpartition("/")[2]
        if name == ".git" or is_debris(name):
            return False
        if self.matches(folder) or any(f"{stem}/".startswith(f"{folder}/") for stem in self._stems):
            return True
        below = any(not stem or folder.startswith(f"{stem}/") for stem in self._stems)
        return below and name not in DEPENDENCIES


def _stem(pattern: str) -> str:
    """The path below which all its matches lie. A pattern with no slash matches at any depth."""
    parts = pattern.lstrip("/").split("/") if "/" in pattern else []
    return "/".join(itertools.takewhile(lambda part: not _SPECIAL.search(part), parts))
