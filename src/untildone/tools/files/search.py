"""Finding files by glob, and lines by text or regular expression.

ripgrep, where it is installed, names the files that match. We read those ourselves, since only
our own reading is sure not to follow a link that a command has just made. A regular expression
always runs in another process, where one that never ends can be stopped.
"""

import bisect
import contextlib
import itertools
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from untildone.core.errors import NotFound, ToolError
from untildone.sandbox.toolchain import trusted_program
from untildone.tools.files.text import LARGEST, Files, Place, Text
from untildone.workspace.globs import exactly
from untildone.workspace.rules import within
from untildone.workspace.scan import MOST_FILES
from untildone.workspace.tree import CACHES, DEPENDENCIES, Ignored, visible

MOST_MATCHES = 100
SEARCH_SECONDS = 20
_BATCH = 2_000_000  # characters for one process
_MOST_GLOBS = 100
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
# Only the workspace's own .gitignore files count, as in a listing.
_AS_LISTED = """--hidden --no-require-git --no-ignore-dot --no-ignore-exclude --no-ignore-global
    --no-messages --no-ignore-messages --files-with-matches --null --crlf"""


class Match(NamedTuple):
    path: str
    lines: list[str]  # of the whole file
    line: int  # from 0, as is the column
    column: int


def below(files: Files, start: Place) -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is a folder. An ignored folder is shown if it is asked for."""
    root, path = start
    if not os.path.isdir(root / path):
        yield path, False
        return
    folder, ignored = "" if path == "." else path, Ignored(root)
    leaves_out = (lambda *_: False) if ignored(folder, True) else ignored
    for each, entry in visible(root, files.workspace.hidden, leaves_out, folder):
        yield each, entry.is_dir(follow_symlinks=False)


def existing(files: Files, given: str) -> Place:
    start = files.locate(given)
    if not os.path.exists(start.root / start.path):
        raise NotFound(f"There is no {given}. Leave the path out to look everywhere.")
    return start


def glob_filter(glob: str, start: Place) -> Callable[[str], bool]:
    """As a line of a .gitignore, with `{a,b}`, from the workspace or from `start`."""
    if not (glob := glob.strip()):
        return lambda _: True
    globs = [glob.removeprefix("!").removeprefix("./")]
    while len(globs) < _MOST_GLOBS and (found := _BRACES.search(globs[0])):
        before, after = globs[0][: found.start()], globs.pop(0)[found.end() :]
        globs += [before + each + after for each in found[1].split(",")]
    try:
        matches = GitIgnoreSpec.from_lines(globs, backend="simple").match_file
    except (ValueError, re.error):
        raise ToolError(f"{glob!r} is no glob. Give one such as *.py or src/**/*.ts.") from None
    wanted, folder = not glob.startswith("!"), f"{start.path}/"
    return lambda path: wanted == (matches(path) or matches(path.removeprefix(folder)))


@dataclass
class Search:
    files: Files
    text: str
    regex: bool = False
    match_case: bool = False
    complete: bool = True
    _give_up: float = field(default_factory=lambda: time.monotonic() + SEARCH_SECONDS)

    def matches(self, start: Place, glob: str = "") -> list[Match]:
        """By path and line. Afterwards `complete` says whether they are all."""
        if not os.path.isdir(start.root / start.path):
            start.text()  # a file that was asked for must not be passed over in silence
        paths = filter(glob_filter(glob, start), self._candidates(start))
        texts = self._texts(Place(start.root, path) for path in paths)
        find = self._by_pattern if self.regex else self._by_text
        found = list(itertools.islice(find(texts), MOST_MATCHES + 1))
        self.complete = self.complete and len(found) <= MOST_MATCHES
        return found[:MOST_MATCHES]

    def _candidates(self, start: Place) -> Iterable[str]:
        root, path = start
        if not self._program("rg") or not os.path.isdir(root / path):
            found = list(itertools.islice(below(self.files, start), MOST_FILES))
            self.complete = len(found) < MOST_FILES
            return sorted(each for each, is_folder in found if not is_folder)
        options = [*_AS_LISTED.split(), "--no-ignore-parent", f"--max-filesize={LARGEST}"]
        ignored = Ignored(root)
        everything = path != "." and ignored(path, True)
        skipped = {".git", *CACHES, *(() if everything else DEPENDENCIES)}
        options += ["--no-ignore"] * everything + [f"--glob=!{name}" for name in skipped]
        hidden = [root / each for each in self.files.workspace.hidden]
        options += [f"--glob=!{exactly(each)}" for each in self.files.workspace.hidden]
        listed = self._ripgrep([*options, "--", f"./{path}"], cwd=root).split(b"\0")[:-1]
        # ripgrep was not shown the rules above `path`, and reads some odd lines unlike git.
        return (
            each
            for each in sorted(os.path.normpath(os.fsdecode(name)) for name in listed)
            if not within(root / each, hidden) and (everything or not ignored(each, False))
        )

    def _texts(self, places: Iterable[Place]) -> Iterator[tuple[str, str]]:
        for place in places:
            if time.monotonic() > self._give_up:
                self.complete = False
                return
            with contextlib.suppress(ToolError):  # a link, or a file that is too large
                if (text := Text.of(place.read())) and text.raw:
                    yield place.path, text.shown.removesuffix("\n")

    def _by_text(self, texts: Iterator[tuple[str, str]]) -> Iterator[Match]:
        fold = str if self.match_case else str.lower
        wanted = fold(self.text)
        for path, whole in texts:
            lines = whole.split("\n") if wanted in fold(whole) else []
            for index, line in enumerate(lines):
                if (column := fold(line).find(wanted)) >= 0:
                    yield Match(path, lines, index, column)

    def _by_pattern(self, texts: Iterator[tuple[str, str]]) -> Iterator[Match]:
        """Many files go to one process, as one text."""
        while batch := list(_up_to(_BATCH, texts)):
            firsts = [0, *itertools.accumulate(whole.count("\n") + 1 for _, whole in batch)]
            given = "".join(f"{whole}\n" for _, whole in batch).encode()
            options = ["--line-number", "--text", f"--max-count={MOST_MATCHES + 1}"]
            if has_columns := bool(self._program("rg")):
                found = self._ripgrep([*options, "--column", "-"], given)
            else:
                found = self._run("grep", [_grep_syntax(self._program("grep")), *options], given)
            lines_of = cache(lambda at, batch=batch: batch[at][1].split("\n"))
            for number, column in re.findall(rb"(?m)^(\d+):(\d*)", found):
                at = bisect.bisect(firsts, int(number) - 1) - 1
                lines, index = lines_of(at), int(number) - 1 - firsts[at]
                before = lines[index].encode()[: int(column) - 1] if has_columns else b""
                yield Match(batch[at][0], lines, index, len(before.decode(errors="ignore")))

    def _ripgrep(self, options: list[str], given: bytes = b"", cwd: Path | None = None) -> bytes:
        syntax = "--engine=auto" if self.regex else "--fixed-strings"
        return self._run("rg", ["--no-config", syntax, *options], given, cwd)

    def _run(self, name: str, options: list[str], given: bytes, cwd: Path | None = None) -> bytes:
        if not (program := self._program(name)):
            raise ToolError("Neither ripgrep nor grep is installed. Search for a plain text.")
        line = [program, *([] if self.match_case else ["-i"]), "-e", self.text, *options]
        try:
            ran = subprocess.run(
                line,
                input=given,
                capture_output=True,
                cwd=cwd,
                env={"LC_ALL": "C.UTF-8"},
                timeout=max(1, self._give_up - time.monotonic()),
            )
        except subprocess.TimeoutExpired:
            raise ToolError("The search took too long. Give a path, or a simpler text.") from None
        # ripgrep also fails when the filters have left it no file.
        if ran.returncode > 1 and ran.stderr and not ran.stderr.count(b"No files were searched"):
            raise ToolError(f"The search failed: {ran.stderr[:500].decode(errors='replace')}")
        return ran.stdout

    def _program(self, name: str) -> str | None:
        return trusted_program(name, self.files.writable)


def _up_to(size: int, texts: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for path, whole in texts:
        yield path, whole
        if (size := size - len(whole)) < 0:
            return


@cache
def _grep_syntax(grep: str | None) -> str:
    """GNU's has Perl's syntax as an option, and BSD's takes most of that as extended."""
    probe = grep and subprocess.run([grep, "-P", "a"], input=b"a", capture_output=True).stdout
    return "-P" if probe else "-E"
