"""The temporary folder in which one trial works."""

import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.core.text import digest

LARGEST_TEMPLATE = 500_000_000
MOST_TEMPLATE_FILES = 20_000
_PREFIX = "untildone-trial-"


def folder_for(run: str, trial: str) -> Path:
    return Path(tempfile.gettempdir()).resolve() / f"{_PREFIX}{digest(run, trial)}"


def is_trial_folder(path: str | os.PathLike[str]) -> bool:
    temporary = Path(tempfile.gettempdir()).resolve()
    return Path(path).parent == temporary and Path(path).name.startswith(_PREFIX)


def require_small(template: str) -> None:
    size = 0
    files = (os.path.join(parent, name) for parent, _, names in os.walk(template) for name in names)
    for count, file in enumerate(files, 1):
        size += os.lstat(file).st_size
        if count > MOST_TEMPLATE_FILES or size > LARGEST_TEMPLATE:
            raise SetupError(
                f"Every trial gets a copy of the workspace {template}, which has over "
                f"{MOST_TEMPLATE_FILES:,} files or {LARGEST_TEMPLATE // 10**6} MB. "
                "Name a folder with only what the cases need."
            )


def lay_out(
    folder: Path, template: str | None, left_out: Collection[str], files: Mapping[str, str]
) -> None:
    """A copy of the template, less the paths that are `left_out`, and the case's files on top."""

    def ignored(parent: str, names: list[str]) -> list[str]:
        paths = {name: os.path.join(parent, name) for name in names}
        return [name for name, path in paths.items() if path in left_out or is_trial_folder(path)]

    remove(folder)
    folder.mkdir(mode=0o700)
    if template:
        shutil.copytree(template, folder, symlinks=True, ignore=ignored, dirs_exist_ok=True)
        folder.chmod(0o700)
    for name, text in files.items():
        file = folder / name
        if not file.resolve().is_relative_to(folder):
            raise SetupError(f"The case's file {name} leads out of the workspace, through a link.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
