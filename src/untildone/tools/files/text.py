"""A file as the text that a model sees, and back again as it was saved."""

import codecs
import difflib
import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from untildone.core.errors import NotFound, ToolError
from untildone.core.permissions import Permissions
from untildone.core.text import did_you_mean
from untildone.workspace import Folder, disk

LARGEST = 20_000_000
UNREADABLE = "\ufffd"  # how a byte that is no UTF-8 is shown
_MOST_LINES_ALIGNED = 2_000
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@dataclass(frozen=True)
class Text:
    """`raw` has the file's own line ends, and carries bytes that are no UTF-8 unharmed."""

    raw: str = ""
    mark: bytes = b""

    @classmethod
    def of(cls, content: bytes) -> "Text | None":
        """None for a file that is not text."""
        mark = next((mark for mark in _MARKS if content.startswith(mark)), b"")
        try:
            raw = content[len(mark) :].decode(_MARKS.get(mark, "utf-8"), "surrogateescape")
        except UnicodeError:
            return None
        return None if "\0" in raw else cls(raw, mark)

    @property
    def shown(self) -> str:
        return (
            self.raw.encode(errors="surrogateescape").decode(errors="replace").replace("\r\n", "\n")
        )

    @property
    def is_unicode(self) -> bool:
        return self.raw.encode(errors="ignore") == self.raw.encode(errors="surrogateescape")

    @cached_property
    def has_mixed_ends(self) -> bool:
        return 0 < self.raw.count("\r\n") < self.raw.count("\n")

    def with_line_ends(self, text: str) -> str:
        """Text with the line ends that most of this file's lines have."""
        if 2 * self.raw.count("\r\n") > self.raw.count("\n"):
            return text.replace("\r\n", "\n").replace("\n", "\r\n")
        return text

    def in_place_of(self, old: str, new: str) -> str:
        """`new`, to replace some of this file's lines. Each line that stays keeps its own end."""
        if not self.has_mixed_ends:
            return self.with_line_ends(new)
        *ended, _ = old.split("\n")
        ends = ["\r\n" if line.endswith("\r") else "\n" for line in ended]
        ends.append(ends[-1] if ends else self.with_line_ends("\n"))
        *lines, last = new.replace("\r\n", "\n").split("\n")
        places = _aligned([line.removesuffix("\r") for line in ended], lines)
        return "".join(line + ends[at] for line, at in zip(lines, places, strict=True)) + last

    def require_room_for(self, text: str) -> None:
        if not text.isascii() and not self.is_unicode:
            raise ToolError(
                "The file is not saved as UTF-8, so only ASCII can be added. Edit the text "
                "between its other letters, or use write_file to save all of it as UTF-8."
            )

    def saved(self, raw: str) -> bytes:
        return self.mark + raw.encode(_MARKS.get(self.mark, "utf-8"), "surrogateescape")


def _aligned(old: list[str], new: list[str]) -> list[int]:
    """For each new line, the old one that it is, that it replaces or that it is added beside."""
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(old) > _MOST_LINES_ALIGNED)
    places: list[int] = []
    for _, start, end, first, last in matcher.get_opcodes():
        if end - start == last - first:
            places += range(start, end)
        elif start == end:
            places += [max(start - 1, 0)] * (last - first)
        else:
            for line in new[first:last]:  # an edited line is most like its old self
                near = range(start, min(end, start + 20))
                start = max(near, key=lambda at: _likeness(old[at], line))
                places.append(start)
    return places


def _likeness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one[:200], other[:200]).quick_ratio()


class Place(NamedTuple):
    """A path that is free of links, below the workspace or the folder of the shell's output."""

    root: Path
    path: str

    def read(self, largest: int = LARGEST) -> bytes:
        """The content, or a `ToolError` that says what to do instead."""
        root, path = self
        try:
            content = disk.read(root, path, largest + 1)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR):
                raise NotFound(f"There is no file {path}.{self._near()}") from None
            if os.path.isdir(root / path):
                raise ToolError(f"{path} is a folder. Use list_files to see its files.") from None
            raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
        if len(content) > largest:
            raise ToolError(
                f"{path} is over {largest // 10**6} MB, too large for this tool. Use a command."
            )
        return content

    def text(self, content: bytes | None = None) -> Text:
        if (text := Text.of(self.read() if content is None else content)) is None:
            raise ToolError(f"{self.path} is not a text file, so this tool cannot use it.")
        return text

    def _near(self) -> str:
        folder = self.path[: self.path.rfind("/") + 1]
        try:
            names = os.listdir(self.root / folder)[:2_000]
        except OSError:
            names = []
        near = did_you_mean(self.path, (folder + name for name in names))
        return near or " Use list_files to find it."


@dataclass
class Files:
    """What one run's file tools share."""

    workspace: Folder
    permissions: Permissions
    outputs: Callable[[], Path | None] = lambda: None
    showed_unreadable: bool = False

    @property
    def writable(self) -> list[str]:
        return [str(self.workspace.root), self.permissions.home or ".", *self.permissions.writable]

    def locate(self, given: str, *, to_write: bool = False) -> Place:
        path, root = Path(given), self.workspace.root
        if path.suffix == ".log" and not to_write and path.parent == self.outputs():
            return Place(path.parent, path.name)
        origin = self.permissions.origin  # where commands see a copy
        if origin and path.is_relative_to(origin) and not path.is_relative_to(root):
            given = str(path.relative_to(origin))
        return Place(root, self.workspace.locate(given, to_write=to_write))
