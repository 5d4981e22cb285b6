"""A file as the text that a model sees, and back again as it was saved."""

import codecs
import errno
import os
from dataclasses import dataclass

from untildone.core.errors import ToolError
from untildone.core.text import did_you_mean
from untildone.workspace import Folder, disk

LARGEST = 20_000_000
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

    def with_line_ends(self, text: str) -> str:
        """Text with the line ends that most of this file's lines have."""
        if 2 * self.raw.count("\r\n") > self.raw.count("\n"):
            return text.replace("\r\n", "\n").replace("\n", "\r\n")
        return text

    def addition(self, text: str) -> str:
        """Text that is to stand beside what the file already has."""
        if not text.isascii() and not self.is_unicode:
            raise ToolError(
                "The file is not saved as UTF-8, so only ASCII can be added. "
                "Use write_file to replace all of it."
            )
        return self.with_line_ends(text)

    def saved(self, raw: str) -> bytes:
        return self.mark + raw.encode(_MARKS.get(self.mark, "utf-8"), "surrogateescape")


def read_bytes(workspace: Folder, path: str, largest: int = LARGEST) -> bytes:
    """A located file's content, or a `ToolError` that says what to do instead."""
    try:
        content = disk.read(workspace.root, path, largest + 1)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            raise ToolError(f"There is no file {path}.{_near(workspace, path)}") from None
        if os.path.isdir(workspace.root / path):
            raise ToolError(f"{path} is a folder. Use list_files to see its files.") from None
        raise ToolError(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > largest:
        raise ToolError(
            f"{path} is over {largest // 10**6} MB, too large for this tool. Use a command."
        )
    return content


def read_text(workspace: Folder, path: str) -> Text:
    if (text := Text.of(read_bytes(workspace, path))) is None:
        raise ToolError(f"{path} is not a text file, so this tool cannot use it.")
    return text


def _near(workspace: Folder, path: str) -> str:
    folder = path[: path.rfind("/") + 1]
    try:
        names = os.listdir(workspace.root / folder)[:2_000]
    except OSError:
        names = []
    return did_you_mean(path, (folder + name for name in names)) or " Use list_files to find it."
