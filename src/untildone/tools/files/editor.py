"""The file tools that change a file. Each keeps its line ends, encoding and mode."""

import difflib
import os
import re
import stat
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import BaseModel, Field

from untildone.core.errors import NotFound, ToolError
from untildone.core.syntax import parse_python
from untildone.core.text import cut
from untildone.tools.files.reader import SMALL_FILE, quoted_file
from untildone.tools.files.text import UNREADABLE, Files, Place, Text
from untildone.workspace import disk
from untildone.workspace.diffs import text_diff
from untildone.workspace.store import LARGEST_FILE

_MOST_LINES_COMPARED = 5_000
_MOST_EDITS = 100
_LINE_END = r"(?:\r\n|(?<!\r)\n)"
_SOURCE_FILE = re.compile(r"\.(?:py|[cm]?[jt]sx?|go|rs|rb)\Z")
_DEFINITION = re.compile(
    r"^(?:(?:export|default|pub|async) )*(?:def|class|function|func|fn) +(\w+)", re.MULTILINE
)


class Edit(BaseModel, extra="forbid"):
    old: str
    new: str
    replace_all: bool = False


class _Editor:
    """When `dry`, each tool gives the diff of what it would do, and does nothing."""

    _FOR_ALL = "set replace_all"

    def __init__(self, files: Files, *, dry: bool = False) -> None:
        self._files, self._workspace = files, files.workspace
        self._dry = dry

    def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all that is in it."""
        same: list[bool] = []

        def written(target: str) -> bytes:
            present = self._present(target)
            old = Text.of(present or b"") or Text()
            self._require_letters(old, content)
            self._require_whole(path, old, content)
            new = old.saved(old.in_place_of(old.raw, content))
            same.append(new == present)
            return new

        done = self._change(path, written, f"Wrote {path}.")
        return f"{done} It held exactly this already." if any(same) and not self._dry else done

    def append_file(self, path: str, content: str) -> str:
        """Add a line to the end of a file."""

        def appended(target: str) -> bytes:
            old = Text() if self._status(target) is None else self._place(target).text()
            old.require_room_for(content)
            self._require_letters(old, content)
            # Models leave out the line break on either side, and mean a line all the same.
            gap = "\n" if old.raw and not old.raw.endswith("\n") and content[:1] != "\n" else ""
            end = "" if content.endswith("\n") else "\n"
            return old.saved(old.raw + old.with_line_ends(gap + content + end))

        return self._change(path, appended, f"Added it to {path}.")

    def copy_file(self, source: str, destination: str) -> str:
        """Copy a file."""
        origin = self._files.locate(source)
        folder = self._status(self._files.locate(destination).path)
        if destination.endswith("/") or (folder and stat.S_ISDIR(folder.st_mode)):
            destination = f"{destination.rstrip('/') or '.'}/{origin.path.rpartition('/')[2]}"
        if origin.path == self._files.locate(destination).path:
            raise ToolError("source and destination are the same file. Name a new destination.")

        def copied(target: str) -> bytes:
            return origin.read(LARGEST_FILE)

        done = f"Copied {source} to {destination}."
        return self._change(destination, copied, done, like=origin.path)

    def _change(self, given: str, make: Callable[[str], bytes], done: str, like: str = "") -> str:
        path = self._files.locate(given, to_write=True).path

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

    def _edit(self, path: str, edits: Sequence[Edit]) -> str:
        counts: list[int] = []

        def edited(target: str) -> bytes:
            text = self._place(target).text()
            for number, edit in enumerate(edits, 1):
                try:
                    raw, count = self._replaced(path, text, edit)
                except ToolError as error:
                    which = f"Edit {number} of {len(edits)} failed, so none was made. "
                    raise type(error)(which * (len(edits) > 1) + str(error)) from None
                text = Text(raw, text.mark)
                counts.append(count)
            return text.saved(text.raw)

        done = self._change(path, edited, f"Edited {path}.")
        return done if self._dry or sum(counts) == 1 else f"Edited {path} in {sum(counts)} places."

    def _replaced(self, path: str, text: Text, edit: Edit) -> tuple[str, int]:
        old, new = edit.old, edit.new
        if not old:
            raise ToolError("old is empty. Give the text to replace, or use append_file to add.")
        if old == new:
            raise ToolError("old and new are the same. Give the changed text as new.")
        text.require_room_for(new)
        self._require_letters(text, new)
        pattern = re.compile(_LINE_END.join(map(re.escape, re.split(r"\r?\n", old))))
        if not (spans := [found.span() for found in pattern.finditer(text.raw)]):
            raise NotFound(f"old is not in {path}. {self._advice(path, old, text)}")
        # The second place may begin inside the first.
        if not edit.replace_all and pattern.search(text.raw, spans[0][0] + 1):
            times = f"{len(spans)} times" if len(spans) > 1 else "more than once"
            raise ToolError(
                f"old is in {path} {times}, so it is not unique. "
                f"Give more of the text around it, or {self._FOR_ALL}."
            )
        return _with_replaced(text, spans, new), len(spans)

    def _advice(self, path: str, old: str, text: Text) -> str:
        return _nearest_line(old, text) or "Read the file, and copy the text exactly."

    def _require_whole(self, path: str, old: Text, new: str) -> None:
        """A capable model means what it leaves out of a file."""

    def _require_letters(self, old: Text, new: str) -> None:
        """What was shown in place of a letter must not be saved in place of it."""
        is_a_stand_in = self._files.showed_unreadable and UNREADABLE not in old.raw
        if UNREADABLE in new and (is_a_stand_in or not old.is_unicode):
            raise ToolError(
                f"The text holds {UNREADABLE}, which stands for letters of a file that is not "
                "UTF-8, and they would be lost. Use edit_file on the text between them."
            )

    def _place(self, path: str) -> Place:
        return Place(self._workspace.root, path)

    def _present(self, path: str) -> bytes | None:
        return self._place(path).read(LARGEST_FILE) if self._status(path) else None

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return disk.status(self._workspace.root, path)
        except OSError as error:
            raise ToolError(f"{path} cannot be used: {error.strerror}. Use another path.") from None


class Editor(_Editor):
    def edit_file(
        self,
        path: str,
        old: str = "",
        new: str | None = None,
        replace_all: bool = False,
        edits: Annotated[list[Edit], Field(max_length=_MOST_EDITS)] | None = None,
    ) -> str:
        """Replace text in a file. Give old and new, or for several changes, edits.

        Args:
            old: The exact text, without line numbers. It must occur once, unless replace_all.
            edits: Made in order, each on the result of the last. If one fails, none is made.
        """
        if (old and new is None) or not (old or edits or new is not None):
            raise ToolError("Give both old and new, or a list of edits.")
        first = [Edit(old=old, new=new or "", replace_all=replace_all)] if old or new else []
        return self._edit(path, [*first, *(edits or ())] or [Edit(old="", new="")])


class SmallEditor(_Editor):
    _FOR_ALL = "use write_file to replace the whole file"

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace one piece of text in a file."""
        return self._edit(path, [Edit(old=old, new=new)])

    def _replaced(self, path: str, text: Text, edit: Edit) -> tuple[str, int]:
        """A small model gets indents wrong in an edit, and further edits only add to the damage."""
        raw, count = super()._replaced(path, text, edit)
        guarded = path.endswith(".py") and _can_be_rewritten(text)
        if guarded and (error := _syntax_error(raw)) and not _syntax_error(text.raw):
            advice = self._advice(path, edit.old, text)
            raise ToolError(
                f"Nothing was changed, since it would break the file: {error}. {advice}"
            )
        return raw, count

    def _require_whole(self, path: str, old: Text, new: str) -> None:
        """A small model may write only the line that it changes, and so delete all the others."""
        if not _SOURCE_FILE.search(path):
            return
        before, after = (set(_DEFINITION.findall(text)) for text in (old.raw, new))
        if after < before:
            lost = cut(", ".join(sorted(before - after)), 200)
            raise ToolError(
                f"Nothing was changed, since write_file replaces the whole file and would delete "
                f"{lost}. Use edit_file to change or remove a part of {path}."
            )

    def _advice(self, path: str, old: str, text: Text) -> str:
        if not _can_be_rewritten(text):
            return super()._advice(path, old, text)
        return f"Use write_file to give its whole new text. {quoted_file(path, text)}"


def _can_be_rewritten(text: Text) -> bool:
    return len(text.raw) <= SMALL_FILE and text.is_unicode


def _syntax_error(source: str) -> str:
    try:
        parse_python(source, "exec")
    except SyntaxError as error:
        return error.msg
    return ""


def _with_replaced(text: Text, spans: list[tuple[int, int]], new: str) -> str:
    """Whole lines are replaced, since a line's end is often outside the match."""
    raw, pieces, done = text.raw, [], 0
    if not text.has_mixed_ends:
        kept = zip([(0, 0), *spans], [*spans, (len(raw), 0)], strict=True)
        return text.with_line_ends(new).join(raw[before[1] : after[0]] for before, after in kept)
    while spans:
        first = last = raw.rfind("\n", 0, spans[0][0]) + 1
        edited, at = "", first
        while spans and (spans[0][0] < last or last == first):  # those that share a line
            start, end = spans.pop(0)
            edited, at = edited + raw[at:start] + new, end
            last = raw.find("\n", end) + 1 or len(raw)
        pieces += [raw[done:first], text.in_place_of(raw[first:last], edited + raw[at:last])]
        done = last
    return "".join([*pieces, raw[done:]])


def _nearest_line(old: str, text: Text) -> str:
    compared = text.shown.split("\n")[:_MOST_LINES_COMPARED]
    lines = {line.casefold(): line for line in compared if len(line) < 500}
    if UNREADABLE in old and not text.is_unicode:
        return f"{UNREADABLE} is not what the file holds there. Edit the text beside it."
    for wanted in old.split("\n")[:20]:
        if wanted in text.raw:
            continue
        # A model that has guessed at a line often has only a word of it right, in another case.
        if near := difflib.get_close_matches(wanted[:500].casefold(), lines, 1, cutoff=0.4):
            return f"Edit it again, and copy old exactly. The nearest line is:\n{lines[near[0]]}"
    return ""
