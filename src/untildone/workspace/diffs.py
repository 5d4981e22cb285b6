"""Showing what a run changed, and merging it. The algorithms are libgit2's."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator, Mapping
from typing import Literal

from untildone.core import secrets
from untildone.core.protocols import FileChange
from untildone.core.text import cut
from untildone.workspace import disk
from untildone.workspace.disk import shown
from untildone.workspace.record import Change
from untildone.workspace.store import Entry, Store

LONGEST_TEXT = 50_000
MOST_TEXTS = 500
LARGEST_DIFFED = 10_000_000
_BODY = re.compile(rb"^(@@ |GIT binary patch$)", re.MULTILINE)
_NEEDS_QUOTES = re.compile(rb'[^ -~]|["\\]')


def file_changes(store: Store, changes: Mapping[str, Change], *, on_disk: bool) -> list[FileChange]:
    """With the files as they are `on_disk` now, or else as the run left them."""
    found: list[FileChange] = []
    for path, change in sorted(changes.items()):
        before = _file(change.before)
        after = _file(store.look(path, like=change.after) if on_disk else change.after)
        if change.before and change.before.is_opaque and change.after is None:
            found.append(FileChange(f"{shown(path)}/", "deleted"))
        if before == after:
            continue
        if after is None:
            found.append(FileChange(shown(path), "deleted"))
            continue
        text = None
        if after.is_saved and not change.ignored and len(found) < MOST_TEXTS:
            start = _start(store, path, after) if on_disk else store.content(after)
            text = None if b"\0" in start else cut(start.decode(errors="replace"), LONGEST_TEXT)
        kind: Literal["added", "changed"] = "changed" if before else "added"
        found.append(FileChange(shown(path), kind, after.digest, text))
    return found


def readable_patch(store: Store, changes: Mapping[str, Change]) -> str:
    """A diff in git's format, for a person or a model: without binary data, and without keys."""
    parts = []
    for path, before, after in _pairs(changes):
        name = shown(path)
        parts.append(f"diff --git a/{name} b/{name}\n{_modes(before, after)}")
        if before and after and before.digest == after.digest:
            continue
        if all(entry.is_saved for entry in (before, after) if entry):
            parts.append(text_diff(name, *(e and store.content(e) for e in (before, after))))
        else:
            parts.append(f"Large files a/{name} and b/{name} differ\n")
    secrets.remember_environment()
    return secrets.redact("".join(parts))


def exact_patch(store: Store, changes: Mapping[str, Change]) -> bytes:
    """What `git apply` takes. It lacks the files that were too large to be saved."""
    parts = []
    for path, *entries in _pairs(changes):
        before, after = (e and e._replace(mode=git_mode(e.mode)) for e in entries)
        if before == after or not all(entry.is_saved for entry in (before, after) if entry):
            continue
        a, b = (_quoted(os.fsencode(f"{side}/{path}")) for side in "ab")
        parts.append(b"diff --git %s %s\n%s" % (a, b, _modes(before, after).encode()))
        old, new = (entry.digest if entry else "0" * 40 for entry in (before, after))
        if old != new:
            parts.append(f"index {old}..{new}\n".encode())
            body = _body(*(store.content(entry) if entry else b"" for entry in (before, after)))
            if body.startswith(b"@@"):
                sides = a if before else b"/dev/null", b if after else b"/dev/null"
                parts.append(b"--- %s\n+++ %s\n" % tuple(s + b"\t" * (b" " in s) for s in sides))
            parts.append(body)
    return b"".join(parts)


def text_diff(path: str, old: bytes | None, new: bytes | None) -> str:
    """A unified diff. None is a file that is not there."""
    sides = "/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}"
    old, new = old or b"", new or b""
    if b"\0" in old or b"\0" in new:
        return f"Binary files {sides[0]} and {sides[1]} differ\n"
    if max(len(old), len(new)) > LARGEST_DIFFED:
        return f"Large files {sides[0]} and {sides[1]} differ\n"
    body = _body(old, new, as_text=True).decode(errors="replace")
    return body and f"--- {sides[0]}\n+++ {sides[1]}\n{body}"


def merged(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Both sides' changes to a text, or None if they overlap."""
    import pygit2

    if any(b"\0" in each for each in (base, ours, theirs)):
        return None
    with tempfile.TemporaryDirectory(prefix="untildone-") as folder:
        repository = pygit2.Repository()
        repository.set_odb(pygit2.Odb(folder))
        # pygit2 decodes the result as UTF-8. By way of Latin-1, any bytes survive that.
        texts = (each.decode("latin-1").encode() for each in (base, ours, theirs))
        blob = pygit2.enums.FileMode.BLOB
        sides = [pygit2.IndexEntry("file", repository.create_blob(text), blob) for text in texts]
        result = repository.merge_file_from_index(sides[0], sides[1], sides[2])
    assert isinstance(result, pygit2.index.MergeFileResult)
    return result.contents.encode("latin-1") if result.automergeable else None


def is_left_out(change: Change) -> bool:
    if any(entry and not entry.is_saved for entry in (change.before, change.after)):
        return change.is_of_a_file or change.after is None
    return change.is_of_a_file and change.ignored and _file(change.before) is None


def git_mode(mode: int) -> int:
    return stat.S_IFLNK if stat.S_ISLNK(mode) else 0o100755 if mode & 0o100 else 0o100644


def _pairs(changes: Mapping[str, Change]) -> Iterator[tuple[str, Entry | None, Entry | None]]:
    """New files that git ignores, such as build output, would drown the rest."""
    for path, change in sorted(changes.items()):
        before, after = _file(change.before), _file(change.after)
        if before and after and before.is_link != after.is_link:
            yield from ((path, before, None), (path, None, after))
        elif before != after and (before or not change.ignored):
            yield path, before, after


def _modes(before: Entry | None, after: Entry | None) -> str:
    if before and after:
        changed = before.mode != after.mode
        return f"old mode {before.mode:o}\nnew mode {after.mode:o}\n" if changed else ""
    only = before or after
    return f"{'deleted' if before else 'new'} file mode {only.mode:o}\n" if only else ""


def _body(old: bytes, new: bytes, *, as_text: bool = False) -> bytes:
    from pygit2 import Patch
    from pygit2.enums import DiffOption

    flag = DiffOption.FORCE_TEXT if as_text else DiffOption.SHOW_BINARY
    data = Patch.create_from(old, new, flag=flag).data
    return data[start.start() :] if (start := _BODY.search(data)) else b""


def _quoted(name: bytes) -> bytes:
    escaped = _NEEDS_QUOTES.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%s"' % escaped


def _file(entry: Entry | None) -> Entry | None:
    return None if entry is None or entry.is_folder else entry


def _start(store: Store, path: str, entry: Entry) -> bytes:
    if entry.is_link:
        return b"A link to " + disk.read_link(store.root, path)
    return disk.read(store.root, path, 1_000_000)
