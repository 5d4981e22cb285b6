"""A snapshot of a whole workspace, within limits."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from untildone.workspace.disk import shown
from untildone.workspace.steering import steers_tests
from untildone.workspace.store import Listing, SnapshotError, Store, unsaved
from untildone.workspace.tree import Found, Ignored, statuses, visible

MOST_FILES = 50_000
MOST_BYTES = 1_000_000_000


class TooLarge(SnapshotError):
    """The workspace is past the limits above."""


class Scan(NamedTuple):
    files: Listing
    gitignores: Mapping[str, str]


def scan_before(store: Store, hidden: Collection[str], known: Collection[str]) -> Scan:
    """Save the workspace. What is `known` stays in, though a .gitignore has since named it."""
    ignored = Ignored(store.root)
    try:
        found = within_limits(store, visible(store.root, hidden, _but_for(known, ignored)))
    except TooLarge:
        if not known:
            raise
        return scan_before(store, hidden, ())  # the user may have followed its advice
    return Scan(store.snapshot(found, "workspace"), ignored.texts)


def scan_after(store: Store, hidden: Collection[str], known: Collection[str], before: Scan) -> Scan:
    """This never refuses, since what has been done must be recorded.

    What was ignored before stays out: it would look new, and `undo` would delete it.
    """
    ignored = Ignored(store.root)
    now, earlier = _but_for(known, ignored), _but_for(known, Ignored(store.root, before.gitignores))
    listed = visible(store.root, hidden, lambda *each: now(*each) or earlier(*each))
    found = dict(statuses(listed))
    if len(found) <= MOST_FILES and sum(each.st_size for each in found.values()) <= MOST_BYTES:
        files = store.snapshot(found, "workspace")
    else:  # new files can be taken back without a copy
        old = store.snapshot({p: each for p, each in found.items() if p in known}, "workspace")
        files = {path: old.get(path) or unsaved(each) for path, each in found.items()}
    return Scan(files, before.gitignores)


def within_limits(store: Store, files: Found) -> dict[str, os.stat_result]:
    """It reads no file, and stops as soon as a limit is passed."""
    found, size = {}, 0
    for path, each in statuses(files):
        found[path] = each
        size += each.st_size
        if len(found) > MOST_FILES:
            raise _too_large(store, f"{MOST_FILES:,} files", dict.fromkeys(found, 1))
        if size > MOST_BYTES:
            sizes = {path: each.st_size for path, each in found.items()}
            raise _too_large(store, f"{MOST_BYTES / 1e9:g} GB", sizes)
    return found


def _but_for(known: Collection[str], ignored: Ignored) -> Callable[[str, bool], bool]:
    def leaves_out(path: str, is_folder: bool) -> bool:
        # Asked first, so that every .gitignore on the way is read.
        return ignored(path, is_folder) and path not in known and not steers_tests(path)

    return leaves_out


def _too_large(store: Store, limit: str, weights: Mapping[str, int]) -> TooLarge:
    by_top: Counter[str] = Counter()
    for path, weight in weights.items():
        by_top[path.partition("/")[0]] += weight
    return TooLarge(
        f"The workspace {store.root} has over {limit}, which is too much to save for undo. "
        f"Keep what is large, such as {shown(by_top.most_common(1)[0][0])}, out of it with a "
        ".gitignore, and out of --protect, or name a smaller folder with --workspace."
    )
