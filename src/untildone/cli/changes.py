"""The commands that show what a run changed, apply it, take it back and bring it back."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from untildone.cli.options import Flag
from untildone.core.events import SUCCEEDED

if TYPE_CHECKING:
    from untildone.core.state import RunState
    from untildone.runtime import Runtime
    from untildone.workspace import Conflicts

_COLOURS = {"diff ": "bold", "+++ ": "bold", "--- ": "bold", "@@": "cyan", "+": "green", "-": "red"}


def diff(run: str, /, *, names: Flag = False) -> int:
    """Show what a run changed. A pipe or a file gets the exact bytes, for `git apply`.

    Args:
        run: Its id, or a unique start of it.
        names: Only list the files, with the new ones that git ignores.
    """
    from untildone import workspace
    from untildone.cli.terminal import console, plain

    _, state = _find(run)
    files = workspace.changed_files(state)
    if not files:
        print(f"Run {state.run} has no changes to show.", file=sys.stderr)
    elif names:
        print(plain("\n".join(f"{file.change:<8}{file.path}" for file in files)))
    elif sys.stdout.isatty():
        for line in plain(workspace.diff(state)).split("\n")[:-1]:
            colour = next((c for start, c in _COLOURS.items() if line.startswith(start)), None)
            console(errors=False).print(line, style=colour, soft_wrap=True)
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(workspace.patch(state))
        sys.stdout.buffer.flush()
    if not names and (left_out := workspace.not_in_patch(state)):
        print(f"Not in the diff, being ignored or too large: {plain(left_out)}", file=sys.stderr)
    return 0


def apply(run: str, /) -> int:
    """Merge the changes of an isolated run into your folder. On a conflict, nothing changes.

    Args:
        run: Its id, or a unique start of it.
    """
    from untildone import workspace

    runtime, state = _find(run)
    with runtime.dispatcher.lock(state.root):
        applied = workspace.apply(state)
    _say(
        [f"Applied the change to {p}" for p in applied]
        or [f"Run {state.run} has no changes to apply."]
    )
    if applied and state.outcome and state.outcome.status not in SUCCEEDED:
        print(
            f"The run did not pass. To take this back: untildone undo {state.run}", file=sys.stderr
        )
    return 0


def undo(run: str, /, *paths: str, skip: Flag = False, force: Flag = False) -> int:
    """Put back the files that a run changed, or that `apply` brought in.

    Args:
        run: Its id, or a unique start of it.
        paths: Only these files or folders.
        skip: Leave the files that you have changed since, and undo the rest.
        force: Overwrite them instead.
    """
    from untildone import workspace

    conflicts = _conflicts(skip, force)
    runtime, state = _find(run, "undo")
    chosen = [_in_workspace(state, path) for path in paths]
    with runtime.dispatcher.lock(state.root):
        plan = workspace.undo_plan(state, chosen)
        undone = workspace.undo(state, conflicts, chosen)
    removed = set(plan.removed)
    _say([f"Removed {p}" if p in removed else f"Undid the change to {p}" for p in undone])
    _say([f"Could not put back {path}, which was not saved" for path in plan.lost])
    if undone:
        print(f"To bring all of it back: untildone redo {state.run}", file=sys.stderr)
    elif workspace.is_unapplied(state):
        print(f"Run {state.run} has no changes to undo: they are in its copy, and not applied.")
    elif not plan.lost:
        print(f"Run {state.run} has no changes to undo.")
    return 0


def redo(run: str, /, *, skip: Flag = False, force: Flag = False) -> int:
    """Bring back all that `undo` replaced or removed.

    Args:
        run: Its id, or a unique start of it.
        skip: Leave the files that you have changed since, and redo the rest.
        force: Overwrite them instead.
    """
    from untildone import workspace

    conflicts = _conflicts(skip, force)
    runtime, state = _find(run, "redo")
    with runtime.dispatcher.lock(state.root):
        redone = workspace.redo(state, conflicts)
    _say([f"Redid the change to {p}" for p in redone] or [f"Run {state.run} has nothing to redo."])
    return 0


def _find(run: str, command: str = "") -> "tuple[Runtime, RunState]":
    """A `command` needs a run that has changes of its own."""
    import asyncio

    from untildone.core.errors import RunConflict
    from untildone.runtime import Runtime

    runtime = Runtime()
    state = asyncio.run(runtime.state(run))
    if command and state.run != state.root and state.copy is None:
        raise RunConflict(
            f"Run {state.run} shares its changes with its parent. "
            f"Use: untildone {command} {state.root}"
        )
    return runtime, state


def _conflicts(skip: bool, force: bool) -> "Conflicts":
    from untildone.core.errors import SetupError

    if skip and force:
        raise SetupError("Pass --skip or --force, not both.")
    return "overwrite" if force else "skip" if skip else "refuse"


def _in_workspace(state: "RunState", path: str) -> str:
    """A path is read from the current folder if that is in the workspace, and else from its top."""
    home = Path(state.permissions.home or ".")
    full = Path(os.path.abspath(path))
    full = full.parent.resolve() / full.name
    is_inside = os.path.isabs(path) or Path.cwd().is_relative_to(home)
    return os.path.relpath(full, home) if is_inside else path


def _say(lines: list[str]) -> None:
    from untildone.cli.terminal import plain

    for line in lines:
        print(plain(line))
