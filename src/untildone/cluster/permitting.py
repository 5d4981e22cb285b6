"""A run gets no more than it asks for, and is refused when it asks for more than a worker gives."""

import os
from pathlib import PurePath

from msgspec import structs

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.core.run import Run
from untildone.core.state import RunState
from untildone.dispatch import marks
from untildone.workspace import has_snapshot

_FLAGS = {
    "network": "--allow-network",
    "readable": "--allow-read",
    "writable": "--allow-write",
    "environment": "--allow-env",
    "hosts": "--allow-host",
}


def combined(agent: Permissions, worker: Permissions) -> Permissions:
    """What the worker's flags add to the permissions of an agent that it serves."""
    lists = ("protect", "frozen", "readable", "writable", "environment", "hosts")
    return structs.replace(
        agent,
        workspace=worker.workspace or agent.workspace,
        network=agent.network or worker.network,
        **{name: getattr(agent, name) + getattr(worker, name) for name in lists},
    )


def permitted(asked: Permissions, given: Permissions) -> Permissions:
    """The run's permissions, with the worker's own files out of its reach as well."""
    resolved = structs.replace(
        asked,
        readable=tuple(map(os.path.realpath, asked.readable)),
        writable=tuple(map(os.path.realpath, asked.writable)),
    )
    ceiling = structs.replace(given, workspace=None, ask=(), approve_all=asked.approve_all)
    granted = resolved.within(ceiling)
    for name, flag in _FLAGS.items():
        if (wanted := getattr(resolved, name)) != getattr(granted, name):
            lacking = [] if wanted is True else set(wanted) - set(getattr(granted, name))
            needed = " ".join([flag, *sorted(lacking)[:1]])
            raise SetupError(f"It does not permit {needed}. Start one with that flag.")
    return granted


def require_approvals(asked: Permissions, given: Permissions) -> None:
    for tool in given.ask:
        if tool not in asked.ask:
            raise SetupError(f"Its agent asks before it calls {tool}. Give the run --ask {tool}.")


def require_workspace(folder: str, asked: Permissions, given: Permissions) -> None:
    """The mark shows that the run's starter can write there, so it gains nothing through us."""
    if not marks.is_shared(folder, asked):
        raise SetupError(
            f"It does not share the workspace {folder}. Mount that folder at the same path on "
            "every machine, or run without file tools and commands."
        )
    if given.workspace and not PurePath(os.path.realpath(folder)).is_relative_to(given.workspace):
        raise SetupError(f"It works only inside {given.workspace}, and not in {folder}.")


async def require_snapshot(run: Run) -> None:
    """With a fresh one, changes to protected files would pass for the originals."""
    states = [run.state]
    if not os.path.isdir(run.state.permissions.workspace or ""):
        return
    if run.state.started.lineage and run.state.started.kind == "agent":
        states.append(RunState(await run.journal.read(run.state.root)))
    if not all(map(has_snapshot, states)):
        raise SetupError(
            "It lacks the snapshot of the workspace. Give all workers one shared UNTILDONE_HOME."
        )
