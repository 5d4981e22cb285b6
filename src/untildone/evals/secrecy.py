"""Keeping what grades a case out of the agent's reach."""

import os
from collections.abc import Iterable
from pathlib import Path

from untildone.blueprint import Blueprint
from untildone.core.errors import SetupError
from untildone.core.protocols import Check
from untildone.home import data_folder


def graders_files(
    agent: Blueprint, checks: Iterable[Check], cases: Path | None, outputs: Iterable[str]
) -> list[str]:
    """The paths that give expected answers away, which no trial's workspace may get a copy of."""
    permissions = agent.permissions
    journals = [path for path in permissions.frozen if path not in agent.recipe["sources"]]
    sources = [cases, *(check.spec.options.get("file") for check in checks)]
    named = filter(None, (*sources, *outputs, *journals, data_folder()))
    paths = list(dict.fromkeys(Path(os.path.realpath(path)) for path in named))
    for allowed in (*permissions.readable, *permissions.writable):
        if exposed := next((path for path in paths if path.is_relative_to(allowed)), None):
            raise SetupError(
                f"The agent's commands may read {allowed}, and so {exposed}, which tells how the "
                "cases are graded. Allow a narrower path, or move that elsewhere."
            )
    if template := permissions.workspace:
        # A file that has been committed can be read from the history as well.
        holders = (p for path in paths if path.is_file() for p in path.parents)
        paths += {folder / ".git" for folder in holders if folder.is_relative_to(template)}
    return list(map(str, paths))
