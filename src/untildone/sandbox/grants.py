"""What one command may touch, in terms that any sandbox can take."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from untildone.core.permissions import Permissions
from untildone.sandbox import toolchain
from untildone.workspace import disk
from untildone.workspace.globs import Globs
from untildone.workspace.rules import Rules, within
from untildone.workspace.scanning import MOST_FILES
from untildone.workspace.walking import Ignored, is_debris, walk


@dataclass(frozen=True)
class Grants:
    root: Path
    readable: list[Path]
    writable: list[Path]
    private: list[Path]  # neither to be read nor changed, though they lie in the above
    frozen: list[Path]  # not to be changed or moved
    protected: list[Path]  # not to be changed; a pin backs this up
    network: bool


def grants_for(permissions: Permissions, rules: Rules) -> Grants:
    root = rules.root
    writable = [root, *filter(os.path.exists, map(Path, permissions.writable))]
    readable = toolchain.readable(root, permissions.network)
    readable += filter(os.path.exists, map(Path, permissions.readable))
    frozen = [*_repositories(rules), *rules.frozen, *rules.installed]
    globs = Globs(root, rules.protect).through_links()
    matches = {path for path, entry in globs.found() if not entry.is_symlink()}
    return Grants(
        root,
        readable,
        writable,
        [p for p in rules.private if within(p, writable + readable) and os.path.exists(p)],
        [path for path in frozen if within(path, writable) and os.path.exists(path)],
        [root / path for path in sorted(matches) if matches.isdisjoint(disk.parents(path))],
        permissions.network,
    )


def _repositories(rules: Rules) -> list[Path]:
    """Every `.git` that is not in an ignored folder."""
    ignored = Ignored(rules.root)

    def enters(folder: str) -> bool:
        name = folder.rpartition("/")[2]
        return name != ".git" and not is_debris(name) and not ignored(folder, True)

    found = itertools.islice(walk(rules.root, enters), 4 * MOST_FILES)
    paths = [Path(os.path.realpath(entry)) for _, entry in found if entry.name == ".git"]
    return [path for path in paths if rules.root in path.parents]
