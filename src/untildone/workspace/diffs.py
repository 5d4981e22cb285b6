"""Showing what a run changed."""

import difflib
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Literal

from untildone.core.protocols import FileChange
from untildone.core.text import cut
from untildone.workspace import disk
from untildone.workspace.disk import shown
from untildone.workspace.record import Change
from untildone.workspace.store import Entry, Store

LONGEST_TEXT = 50_000
MOST_TEXTS = 500
LARGEST_DIFFED = 1_000_000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def file_changes(store: Store, changes: Mapping[str, Change], *, on_disk: bool) -> list[FileChange]:
    """With the files as they are `on_disk` now, or else as the run left them."""
    found: list[FileChange] = []
    for path, change in sorted(changes.items()):
        before = _file(change.before)
        after = _file(store.look(path, like=change.after) if on_disk else change.after)
        if before == after:
            continue
        if after is None:
            found.append(FileChange(shown(path), "deleted"))
            continue
        text = None
        if after.is_saved and len(found) < MOST_TEXTS:
            text = _text(_start(store, path, after) if on_disk else store.content(after))
        kind: Literal["added", "changed"] = "changed" if before else "added"
        found.append(FileChange(shown(path), kind, after.digest, text and cut(text, LONGEST_TEXT)))
    return found


def patch(store: Store, changes: Mapping[str, Change]) -> Iterator[str]:
    """Each file's part of a diff in git's format."""
    for path, change in sorted(changes.items()):
        before, after = _file(change.before), _file(change.after)
        if before and after and before.is_link != after.is_link:
            yield _file_patch(store, shown(path), before, None)
            yield _file_patch(store, shown(path), None, after)
        elif before != after:
            yield _file_patch(store, shown(path), before, after)


def text_diff(path: str, old: bytes | None, new: bytes | None) -> str:
    """A unified diff. None is a file that is not there."""
    sides = "/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}"
    texts = _text(old or b""), _text(new or b"")
    if texts[0] is None or texts[1] is None:
        return f"Binary files {sides[0]} and {sides[1]} differ\n"
    if max(map(len, (texts[0], texts[1]))) > LARGEST_DIFFED:
        return f"Large files {sides[0]} and {sides[1]} differ\n"
    first, second = _LINE.findall(texts[0]), _LINE.findall(texts[1])
    lines = difflib.unified_diff(first, second, *sides)
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _file_patch(store: Store, path: str, before: Entry | None, after: Entry | None) -> str:
    head = f"diff --git a/{path} b/{path}\n"
    if before and after and before.mode != after.mode:
        head += f"old mode {before.mode:o}\nnew mode {after.mode:o}\n"
    elif only := (None if before and after else before or after):
        head += f"{'deleted' if before else 'new'} file mode {only.mode:o}\n"
    if before and after and before.digest == after.digest:
        return head
    if any(entry and not entry.is_saved for entry in (before, after)):
        return f"{head}Large files a/{path} and b/{path} differ\n"
    old, new = (store.content(entry) if entry else None for entry in (before, after))
    return head + text_diff(path, old, new)


def _file(entry: Entry | None) -> Entry | None:
    return None if entry is None or entry.is_folder else entry


def _start(store: Store, path: str, entry: Entry) -> bytes:
    if stat.S_ISLNK(entry.mode):
        return b"A link to " + disk.read_link(store.root, path)
    return disk.read(store.root, path, LARGEST_DIFFED)


def _text(content: bytes) -> str | None:
    return None if b"\0" in content else content.decode(errors="replace")
