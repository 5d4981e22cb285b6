"""The file tools that change nothing."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator

from untildone.core.errors import ToolError
from untildone.core.tool import ToolContext
from untildone.tools.files.text import Text, read_bytes, read_text
from untildone.workspace import Folder
from untildone.workspace.disk import shown
from untildone.workspace.scan import MOST_FILES
from untildone.workspace.tree import Ignored, visible

MOST_LISTED = 200
MOST_MATCHES = 100
SEARCH_SECONDS = 20
_LONGEST_MATCH = 200
_ROOM_FOR_A_NOTE = 100


class Reader:
    def __init__(self, workspace: Folder) -> None:
        self._workspace = workspace

    def read_file(self, path: str, context: ToolContext, from_line: int = 1) -> str:
        """Read a file."""
        text = read_text(self._workspace, self._workspace.locate(path))
        if not (whole := text.shown):
            return "(The file is empty.)"
        lines = whole.removesuffix("\n").split("\n")
        if from_line > len(lines):
            raise ToolError(f"{path} has only {len(lines)} lines. Give a lower from_line.")
        first = max(from_line, 1)
        fitting = _fitting(lines[first - 1 :], context.longest)
        last = first - 1 + len(fitting)
        if last == len(lines) and whole.endswith("\n"):
            fitting.append("")
        elif last < len(lines):
            fitting.append(f"[Lines {first}-{last} of {len(lines)}. Next: from_line={last + 1}]")
        if not text.is_unicode:
            fitting.append("[It is not saved as UTF-8, so some letters show as \ufffd.]")
        return "\n".join(fitting)

    def list_files(self, context: ToolContext, path: str = ".") -> str:
        """List the files in a folder."""
        entries = dict(itertools.islice(self._below(path), MOST_FILES))
        # The shallowest first, so that one large folder does not crowd out the rest.
        nearest = sorted(entries, key=lambda each: (each.count("/"), each))[:MOST_LISTED]
        names = [shown(each) + "/" * entries[each] for each in nearest]
        listed = sorted(_fitting(names, context.longest))
        if len(listed) < len(entries):
            listed.append("[There are more. List one of these folders to see them.]")
        return "\n".join(listed) or "(There are no files.)"

    def search_files(self, text: str, context: ToolContext, path: str = ".") -> str:
        """Find the lines that contain a text."""
        if not text.strip() or "\n" in text.strip():
            raise ToolError("Give a word or a part of one line as the text.")
        give_up = time.monotonic() + SEARCH_SECONDS
        files = sorted(each for each, _ in itertools.islice(self._below(path), MOST_FILES))
        matches: list[str] = []
        complete = len(files) < MOST_FILES
        for file in files:
            matches += itertools.islice(self._matches(file, text.strip("\n")), MOST_MATCHES + 1)
            if len(matches) > MOST_MATCHES or time.monotonic() > give_up:
                complete = False
                break
        listed = _fitting(matches[:MOST_MATCHES], context.longest)
        if not complete or len(listed) < len(matches):
            listed.append("[There may be more. Give a longer text, or a path.]")
        return "\n".join(listed) or "No line contains it. The text is not a pattern."

    def _below(self, given: str) -> Iterator[tuple[str, bool]]:
        """Each path, and whether it is a folder. An ignored folder is shown if it is asked for."""
        root, path = self._workspace.root, self._workspace.locate(given)
        if not os.path.exists(root / path):
            raise ToolError(f"There is no {given}. Leave the path out to look everywhere.")
        if not os.path.isdir(root / path):
            yield path, False
            return
        start, ignored = "" if path == "." else path, Ignored(root)
        leaves_out = (lambda *_: False) if ignored(start, True) else ignored
        for each, entry in visible(root, self._workspace.hidden, leaves_out, start):
            yield each, entry.is_dir(follow_symlinks=False)

    def _matches(self, path: str, wanted: str) -> Iterator[str]:
        text, wanted = None, wanted.lower()
        with contextlib.suppress(ToolError):  # a folder, a link, or a file that is too large
            text = Text.of(read_bytes(self._workspace, path))
        if text and wanted in (whole := text.shown).lower():
            for number, line in enumerate(whole.split("\n"), 1):
                if (place := line.lower().find(wanted)) >= 0:
                    start = max(0, place - _LONGEST_MATCH // 2) if len(line) > _LONGEST_MATCH else 0
                    yield f"{shown(path)}:{number}: {line[start : start + _LONGEST_MATCH].strip()}"


def _fitting(lines: list[str], longest: int) -> list[str]:
    """As many as the model will be shown, and at least one."""
    sizes = itertools.accumulate(len(line) + 1 for line in lines)
    room = longest - 2 * _ROOM_FOR_A_NOTE
    return lines[: max(1, sum(1 for _ in itertools.takewhile(lambda size: size <= room, sizes)))]
