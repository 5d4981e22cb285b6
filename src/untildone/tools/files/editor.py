"""The file tools that change a file. Each keeps its line ends, encoding and mode."""

import difflib
import os
import re
import stat
from collections.abc import Callable

from untildone.core.errors import ToolError
from untildone.tools.files.text import Text, read_bytes, read_text
from untildone.workspace import Folder, disk
from untildone.workspace.diffs import text_diff
from untildone.workspace.store import LARGEST_FILE

_MOST_LINES_COMPARED = 5_000


class Editor:
    """When `dry`, each tool gives the diff of what it would do, and does nothing."""

    def __init__(self, workspace: Folder, *, dry: bool = False) -> None:
        self._workspace = workspace
        self._dry = dry

    def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all that is in it."""

        def written(target: str) -> bytes:
            old = Text.of(self._present(target) or b"") or Text()
            return old.saved(old.with_line_ends(content))

        return self._change(path, written, f"Wrote {path}.")

    def append_file(self, path: str, content: str) -> str:
        """Add a line to the end of a file."""

        def appended(target: str) -> bytes:
            old = Text() if self._status(target) is None else read_text(self._workspace, target)
            # Models leave out the line break on either side, and mean a line all the same.
            gap = "\n" if old.raw and not old.raw.endswith("\n") and content[:1] != "\n" else ""
            end = "" if content.endswith("\n") else "\n"
            return old.saved(old.raw + old.addition(gap + content + end))

        return self._change(path, appended, f"Added it to {path}.")

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace one piece of text in a file."""
        if not old:
            raise ToolError("old is empty. Give the text to replace, or use append_file to add.")
        if old == new:
            raise ToolError("old and new are the same. Give the changed text as new.")

        def edited(target: str) -> bytes:
            text = read_text(self._workspace, target)
            pattern = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old)))
            found = list(re.finditer(pattern, text.raw))
            if not found:
                raise ToolError(f"old is not in {path}. {_advice(old, text)}")
            if len(found) > 1:
                raise ToolError(
                    f"old is in {path} {len(found)} times. Give more of the text around it, "
                    "or use write_file to replace the whole file."
                )
            start, end = found[0].span()
            return text.saved(text.raw[:start] + text.addition(new) + text.raw[end:])

        return self._change(path, edited, f"Edited {path}.")

    def copy_file(self, source: str, destination: str) -> str:
        """Copy a file."""
        origin = self._workspace.locate(source)
        folder = self._status(self._workspace.locate(destination))
        if destination.endswith("/") or (folder and stat.S_ISDIR(folder.st_mode)):
            destination = f"{destination.rstrip('/') or '.'}/{origin.rpartition('/')[2]}"
        if origin == self._workspace.locate(destination):
            raise ToolError("source and destination are the same file. Name a new destination.")

        def copied(target: str) -> bytes:
            return read_bytes(self._workspace, origin, LARGEST_FILE)

        return self._change(destination, copied, f"Copied {source} to {destination}.", like=origin)

    def _change(self, given: str, make: Callable[[str], bytes], done: str, like: str = "") -> str:
        path = self._workspace.locate(given, to_write=True)

        def content_and_mode() -> tuple[bytes, int | None]:
            found = self._status(path)
            if given.endswith("/") or (found and not stat.S_ISREG(found.st_mode)):
                raise ToolError(f"{given or '.'} is not a file. Give a file's path, such as a.txt.")
            if found and not found.st_mode & 0o222:
                raise ToolError(f"{given} is read-only. Leave it as it is.")
            if found and found.st_size > LARGEST_FILE:
                raise ToolError(f"{given} is too large to be saved for undo. Use another path.")
            try:
                content = make(path)
            except UnicodeError:
                raise ToolError(
                    "The text is not valid Unicode. Write it in plain letters."
                ) from None
            if found:
                return content, found.st_mode
            model = self._status(like) if like else None
            return content, (model.st_mode & 0o777) | 0o200 if model else None

        if self._dry:
            return text_diff(path, self._present(path), content_and_mode()[0]) or "No change."
        self._workspace.write(path, content_and_mode)
        return done

    def _present(self, path: str) -> bytes | None:
        return read_bytes(self._workspace, path, LARGEST_FILE) if self._status(path) else None

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return disk.status(self._workspace.root, path)
        except OSError as error:
            raise ToolError(f"{path} cannot be used: {error.strerror}. Use another path.") from None


def _advice(old: str, text: Text) -> str:
    compared = text.shown.split("\n")[:_MOST_LINES_COMPARED]
    lines = {line.casefold(): line for line in compared if len(line) < 500}
    for wanted in old.split("\n")[:20]:
        if wanted in text.raw:
            continue
        # A model that has guessed at a line often has only a word of it right, in another case.
        if near := difflib.get_close_matches(wanted[:500].casefold(), lines, 1, cutoff=0.4):
            return f"Edit it again, and copy old exactly. The nearest line is:\n{lines[near[0]]}"
    return "Read the file, and copy the text exactly."
