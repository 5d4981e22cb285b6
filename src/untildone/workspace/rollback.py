"""Taking back what a run changed, bringing it back again, and applying the changes of a copy."""

import contextlib
import os
import stat
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from untildone.core.errors import RunConflict, SetupError
from untildone.core.text import digest
from untildone.workspace import disk
from untildone.workspace.diffs import merged
from untildone.workspace.disk import is_below, listed, shown
from untildone.workspace.record import Change, Record
from untildone.workspace.rules import Rules
from untildone.workspace.store import Entry, Store, Wanted, as_entry, unsaved
from untildone.workspace.tree import is_debris, walk

# What to do about a file that the user may have changed too.
Conflicts: TypeAlias = Literal["refuse", "skip", "overwrite"]


class UndoPlan(NamedTuple):
    """What `undo` would do. The token changes when any of it does."""

    restored: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()  # those of the above that the user may have changed
    lost: tuple[str, ...] = ()  # changed, and never saved
    token: str = ""


class _Reversal:
    """How to take each of some changes from its `after` back to its `before`."""

    def __init__(
        self, store: Store, changes: Mapping[str, Change], aside: Collection[str] = ()
    ) -> None:
        self._store = store
        self.changes = dict(changes)
        self.present = {path: store.look(path, like=c.after) for path, c in changes.items()}
        self.sources: dict[str, Path] = {}
        self._find_moved()
        due = {path: c for path, c in self.changes.items() if not self._is_back(path, c)}
        self.lost = {
            path
            for path, change in due.items()
            if change.before and not change.before.is_saved and path not in self.sources
        } - set(aside)
        self.theirs = {path for path in due.keys() - self.lost if self._is_theirs(path)}
        self._due = due

    def wanted(self, left: Collection[str]) -> dict[str, Entry | None]:
        wanted = {path: change.before for path, change in self._due.items() if path not in left}
        for path in self.sources.keys() & left:  # its only copy stays where it was moved to
            wanted.pop(os.path.relpath(self.sources[path], self._store.root), None)
        moved = {source for path, source in self.sources.items() if path in wanted}
        return _sparing_full_folders(self._store, wanted, self.present, moved)

    def names(self, paths: Collection[str]) -> list[str]:
        def is_named(change: Change) -> bool:
            return change.is_of_a_file or bool(change.before and change.before.is_opaque)

        return sorted(shown(path) for path in paths if is_named(self.changes[path]))

    def _is_back(self, path: str, change: Change) -> bool:
        before = change.before
        like = before if before and not before.is_saved else None
        return (self._store.look(path, like=like) if like else self.present[path]) == before

    def _find_moved(self) -> None:
        """What was not saved can still be renamed back, if a command only moved it."""
        root = self._store.root
        missing = {
            change.before.digest: (path, change.before)
            for path, change in self.changes.items()
            if change.before and not change.before.is_saved and not self._is_back(path, change)
        }
        for source in sorted(self.changes) if missing else ():
            found = disk.status(root, source) if source in self.changes else None
            path, entry = missing.pop(unsaved(found).digest, ("", None)) if found else ("", None)
            if not entry or is_below(path, [source]) or is_below(source, [path]):
                continue
            self.sources[path] = root / source
            self.present[source] = entry
            self.changes[source] = Change(self.changes[source].before, entry)
            if entry.is_folder:  # it moves as one
                inside = (f"{source}/", f"{path}/")
                self.changes = {p: c for p, c in self.changes.items() if not p.startswith(inside)}

    def _is_theirs(self, path: str) -> bool:
        """Whether putting this path back could destroy something of the user's."""
        store, change, now = self._store, self.changes[path], self.present[path]
        for parent in disk.parents(path) if change.before else ():
            above = store.look(parent)
            ours = self.changes[parent].after if parent in self.changes else None
            if above and not above.is_folder and above != ours:
                return True
        if _is_folder(now) and change.before and not change.before.is_folder:
            inside = _inside(store, path)
            if any(each not in self.changes or self._is_theirs(each) for each in inside):
                return True
        if _is_folder(now) and (_is_folder(change.before) or _is_folder(change.after)):
            return False
        return change.shared or now != change.after


def plan(record: Record, paths: Collection[str] | None) -> UndoPlan:
    reversal = _Reversal(record.store, _chosen(record, paths))
    wanted = reversal.wanted(reversal.lost)
    restored = [path for path, entry in wanted.items() if entry]
    groups = restored, wanted.keys() - restored, reversal.theirs, reversal.lost
    token = digest(ascii([sorted(wanted.items()), [reversal.present[p] for p in sorted(wanted)]]))
    first, second, third, fourth = (tuple(reversal.names(group)) for group in groups)
    return UndoPlan(first, second, third, fourth, token)


def take_back(record: Record, conflicts: Conflicts, paths: Collection[str] | None) -> list[str]:
    """If a crash cuts this short, a second call does the rest."""
    chosen = _chosen(record, paths)
    reversal = _Reversal(record.store, chosen)
    missed = [path for path in reversal.lost if not chosen[path].ignored]
    left = _left(reversal, conflicts, "undone")
    if conflicts == "refuse" and missed:
        raise RunConflict(
            "Nothing was undone, since these were too large or unreadable to be saved: "
            f"{listed(missed)}. Pass --skip to undo the rest."
        )
    wanted, aside = reversal.wanted(left), record.store.new_aside(record.run)
    for path in wanted:
        change = reversal.changes[path]
        now = record.store.look(path, save=True, like=reversal.present[path])
        record.undone[path] = change._replace(
            after=now, shared=change.shared or now != change.after
        )
        if now and not now.is_saved:
            record.facts.setdefault("aside", {})[path] = str(aside / path)
    with record.writing(wanted, reversal.present):
        record.store.put(wanted, aside, reversal.sources)
    record.touched = {p: c for p, c in record.touched.items() if p not in chosen or p in left}
    with contextlib.suppress(OSError):  # the files are back, which is what a second call finds
        record.keep()
    return reversal.names(wanted)


def redoable(record: Record) -> dict[str, Change]:
    """An undo that failed has noted changes that it never took back."""
    return {
        path: change
        for path, change in record.undone.items()
        if path not in record.touched or record.touched[path].after != change.after
    }


def bring_back(record: Record, conflicts: Conflicts) -> list[str]:
    undone = redoable(record)
    backwards = {path: Change(change.after, change.before) for path, change in undone.items()}
    kept = {p: Path(at) for p, at in record.facts.get("aside", {}).items() if os.path.isfile(at)}
    kept = {
        p: at
        for p, at in kept.items()
        if (e := backwards.get(p)) and e.before and not e.before.is_saved
    }
    reversal = _Reversal(record.store, backwards, kept)
    left = _left(reversal, conflicts, "redone")
    wanted = reversal.wanted(left)
    with record.writing(wanted, reversal.present):
        record.store.put(wanted, record.store.new_aside(record.run), kept | reversal.sources)
    for path in wanted.keys() & record.touched.keys():
        now, then = record.touched[path], undone[path]
        record.touched[path] = now._replace(shared=now.shared or then.shared, ignored=then.ignored)
    record.undone = {path: change for path, change in undone.items() if path in left}
    with contextlib.suppress(OSError):
        record.keep()
    return reversal.names(wanted)


def unapplied(copy: Record, target: Record) -> dict[str, Change]:
    """A copy's changes, each from the version that was last applied and not undone."""
    applied = copy.facts.get("applied", {})
    pending = {}
    for path, change in copy.touched.items():
        if path in applied and (path in target.changes or not applied[path]["wrote"]):
            change = change._replace(before=as_entry(applied[path]["entry"]))
        is_opaque = any(entry and entry.is_opaque for entry in (change.before, change.after))
        if change.before != change.after and not is_opaque:
            pending[path] = change
    return pending


def merge_into(copy: Record, target: Record, rules: Rules) -> list[str]:
    """Three-way, and all or nothing. It counts as a change to the target, and so can be undone."""
    store = target.store
    pending = {p: change for p, change in unapplied(copy, target).items() if not rules.is_frozen(p)}
    present = {path: store.look(path, save=True) for path in pending}
    wanted: dict[str, Entry | None] = {}
    conflicts = set()
    for path, change in pending.items():
        try:
            if (result := _merged(store, path, change, present[path])) != present[path]:
                wanted[path] = result
        except RunConflict:
            conflicts.add(path)
    wanted = _sparing_full_folders(store, wanted, present)
    for path, entry in wanted.items():
        above = (wanted.get(parent) or store.look(parent) for parent in disk.parents(path))
        blocked = entry and any(each and not each.is_folder for each in above)
        replaces_folder = _is_folder(present[path]) and not _is_folder(entry)
        if blocked or (replaces_folder and any(p not in wanted for p in _inside(store, path))):
            conflicts.add(path)
    # Such as a log, which the user's own commands write too.
    if serious := [path for path in conflicts if not pending[path].ignored]:
        raise RunConflict(
            f"Nothing was applied, since you have changed these too: {listed(serious)}. "
            "Stash those changes and apply again, or merge by hand. "
            f"The run's files are in {copy.store.root}"
        )
    wanted = {path: entry for path, entry in wanted.items() if not is_below(path, conflicts)}
    sources = {
        p: copy.store.root / p for p, entry in wanted.items() if entry and not entry.is_saved
    }
    target.undone = {path: c for path, c in target.undone.items() if path not in wanted}
    with target.writing(wanted):
        store.put(wanted, store.new_aside(target.run), sources)
    for path, change in pending.items():
        done = {"entry": change.after, "wrote": path in target.changes}
        copy.facts.setdefault("applied", {})[path] = done
    with contextlib.suppress(OSError):  # to apply the same changes again changes nothing
        copy.keep()
    return sorted(shown(path) for path in wanted if pending[path].is_of_a_file)


def _merged(store: Store, path: str, change: Change, mine: Entry | None) -> Entry | None:
    base, theirs = change.before, change.after
    if base and not base.is_saved and (found := disk.status(store.root, path)):
        # A copy keeps a file's size and time, though not its inode.
        same = unsaved(found).digest.split()[:-1] == base.digest.split()[:-1]
        base = mine if same else base
    if mine in (base, theirs):
        return theirs
    if _is_folder(mine) and (_is_folder(theirs) or (theirs is None and _is_folder(base))):
        return mine
    if mine is None and _is_folder(base) and _is_folder(theirs):
        return None
    if (
        base
        and mine
        and theirs
        and all(stat.S_ISREG(e.mode) and e.is_saved for e in (base, mine, theirs))
    ):
        mode = theirs.mode if mine.mode == base.mode else mine.mode
        if mine.digest in (base.digest, theirs.digest):
            return Entry(mode, theirs.digest)
        if theirs.digest == base.digest:
            return Entry(mode, mine.digest)
        if (text := merged(*map(store.content, (base, mine, theirs)))) is not None:
            return Entry(mode, store.save(text))
    raise RunConflict(path)


def _chosen(record: Record, paths: Collection[str] | None) -> dict[str, Change]:
    """The changes at or below these paths, and the new folders that lead to them."""
    changes = record.changes
    tops = {os.path.relpath(record.store.root / path, record.store.root) for path in paths or ()}
    if paths is None or "." in tops:
        return changes
    if unknown := [top for top in tops if not any(is_below(path, [top]) for path in changes)]:
        raise SetupError(
            f"The run has no change to undo in {listed(unknown)}. "
            f"To list its changes: untildone diff {record.run} --names"
        )
    above = {parent for top in tops for parent in disk.parents(top)}
    return {
        path: change
        for path, change in changes.items()
        if is_below(path, tops) or (path in above and not change.is_of_a_file)
    }


def _left(reversal: _Reversal, conflicts: Conflicts, done: str) -> set[str]:
    if conflicts == "refuse" and reversal.theirs:
        raise RunConflict(
            f"Nothing was {done}, since you may have changed these yourself: "
            f"{listed(reversal.theirs)}. "
            "Pass --skip to leave them as they are, or --force to overwrite them."
        )
    return reversal.lost | reversal.theirs if conflicts == "skip" else reversal.lost


def _sparing_full_folders(
    store: Store, wanted: dict[str, Entry | None], present: Wanted, moved: Collection[Path] = ()
) -> dict[str, Entry | None]:
    """A folder that is to go stays if it has come to hold other files."""
    for path in sorted(wanted, reverse=True):
        goes = wanted[path] is None and _is_folder(present[path]) and store.root / path not in moved
        if goes and any(each not in wanted for each in _inside(store, path)):
            del wanted[path]
    return wanted


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.is_folder


def _inside(store: Store, folder: str) -> list[str]:
    return [path for path, e in walk(store.root, lambda _: False, folder) if not is_debris(e.name)]
