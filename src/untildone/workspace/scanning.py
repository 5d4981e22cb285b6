"""A snapshot of a whole workspace, within limits."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from untildone.workspace import disk
from untildone.workspace.steering import steers_tests
from untildone.workspace.store import Listing, SnapshotError, Store, unsaved
from untildone.workspace.walking import Ignored, statuses, visible

MOST_FILES = 50_000
MOST_BYTES = 1_000_000_000


class TooLarge(SnapshotError):
    pass


class Scan(NamedTuple):
    files: Listing
    gitignores: Mapping[str, str]


def scan_before(store: Store, hidden: Collection[str], known: Collection[str]) -> Scan:
    """Save the workspace. What is `known` stays in, though a .gitignore has since named it."""
    ignored = Ignored(store.root)
    found = measure(store, hidden, known, ignored)
    return Scan(store.snapshot(found, "workspace"), ignored.texts)


def scan_after(store: Store, hidden: Collection[str], known: Collection[str], before: Scan) -> Scan:
    """This never refuses, since what has been done must be recorded.

    What was ignored before stays out: it would look new, and `undo` would delete it.
    """
    ignored = Ignored(store.root)
    now, earlier = _but_for(known, ignored), _but_for(known, Ignored(store.root, before.gitignores))
    shown = visible(store.root, hidden, lambda *each: now(*each) or earlier(*each))
    found = dict(statuses(shown))
    if len(found) <= MOST_FILES and sum(each.st_size for each in found.values()) <= MOST_BYTES:
        files = store.snapshot(found, "workspace")
    else:  # new files can be taken back without a copy
        old = store.snapshot({p: each for p, each in found.items() if p in known}, "workspace")
        files = {path: old.get(path) or unsaved(each) for path, each in found.items()}
    return Scan(files, before.gitignores)


def measure(
    store: Store, hidden: Collection[str], known: Collection[str], ignored: Ignored
) -> dict[str, os.stat_result]:
    """What a snapshot would hold. It reads no file, and stops as soon as a limit is passed."""
    found, size = {}, 0
    for path, each in statuses(visible(store.root, hidden, _but_for(known, ignored))):
        found[path] = each
        size += each.st_size
        if len(found) > MOST_FILES:
            raise _too_large(store, f"{MOST_FILES:,} files", dict.fromkeys(found, 1))
        if size > MOST_BYTES:
            sizes = {path: each.st_size for path, each in found.items()}
            raise _too_large(store, f"{MOST_BYTES / 1e9:g} GB", sizes)
    return found


class _but_for:
    def __init__(self, known: Collection[str], ignored: Ignored) -> None:
        self._known = {*known, *(parent for path in known for parent in disk.parents(path))}
        self._ignored = ignored

    def __call__(self, path: str, is_folder: bool) -> bool:
        # Asked first, so that every .gitignore on the way is read.
        return self._ignored(path, is_folder) and path not in self._known and not steers_tests(path)


def _too_large(store: Store, limit: str, weights: Mapping[str, int]) -> TooLarge:
    by_top: Counter[str] = Counter()
    for path, weight in weights.items():
        by_top[path.partition("/")[0]] += weight
    return TooLarge(
        f"The workspace {store.root} has over {limit}, too much to save for undo before a command "
        f"runs. List what is large, such as {by_top.most_common(1)[0][0]}, in a .gitignore "
        "there, or name a smaller folder with --workspace."
    )
