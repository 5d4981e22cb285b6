"""The commands that show what a run changed in its workspace, and take it back."""

import sys
from typing import TYPE_CHECKING

from untildone.cli.options import Flag

if TYPE_CHECKING:
    from untildone.core.state import RunState
    from untildone.runtime import Runtime

_COLOURS = {"diff ": "bold", "+++ ": "bold", "--- ": "bold", "@@": "cyan", "+": "green", "-": "red"}


def diff(run: str, /, *, names: Flag = False) -> int:
    """Show what a run changed in its workspace.

    Args:
        run: Its id, or a unique start of it.
        names: Only list the files.
    """
    from untildone import workspace
    from untildone.cli.terminal import console, plain

    _, state = _find(run)
    if names:
        text = "".join(f"{f.change:<8}{f.path}\n" for f in workspace.changed_files(state))
    else:
        text = workspace.diff(state)
    if not text:
        print(f"Run {state.run} has no changes to show.", file=sys.stderr)
    elif sys.stdout.isatty():
        for line in plain(text).removesuffix("\n").split("\n"):
            colour = next((c for start, c in _COLOURS.items() if line.startswith(start)), None)
            console(errors=False).print(line, style=colour, soft_wrap=True)
    else:  # a file's own line ends stay, so that `git apply` can use it
        sys.stdout.write("\r\n".join(map(plain, text.split("\r\n"))))
    return 0


def undo(run: str, /, *, skip: Flag = False, force: Flag = False) -> int:
    """Put back the files that a run changed.

    Args:
        run: Its id, or a unique start of it.
        skip: Leave the files that you have changed since, and undo the rest.
        force: Overwrite them instead.
    """
    from untildone import workspace
    from untildone.cli.terminal import plain
    from untildone.core.errors import RunConflict, SetupError

    if skip and force:
        raise SetupError("Pass --skip or --force, not both.")
    runtime, state = _find(run)
    if state.run != state.root:
        raise RunConflict(
            f"Run {state.run} shares its changes with its parent. Use: untildone undo {state.root}"
        )
    with runtime.dispatcher.lock(state.root):
        restored = workspace.undo(state, "overwrite" if force else "skip" if skip else "refuse")
    for path in restored:
        print(f"Undid the change to {plain(path)}")
    if not restored:
        print(f"Run {state.run} has no changes to undo.")
    return 0


def _find(run: str) -> "tuple[Runtime, RunState]":
    import asyncio

    from untildone.runtime import Runtime

    runtime = Runtime()
    return runtime, asyncio.run(runtime.state(run))
