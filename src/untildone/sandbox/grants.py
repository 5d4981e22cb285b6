"""What one command may touch, in terms that any sandbox can take."""

import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

from untildone.core.permissions import Permissions
from untildone.sandbox import toolchain
from untildone.workspace import disk
from untildone.workspace.globs import Globs
from untildone.workspace.rules import Rules, within
from untildone.workspace.scan import MOST_FILES
from untildone.workspace.tree import Ignored, is_debris, walk


@dataclass(frozen=True)
class Grants:
    root: Path
    readable: list[Path]
    writable: list[Path]
    private: list[Path]  # neither to be read nor changed, though they lie in the above
    frozen: list[Path]  # not to be changed or moved
    protected: list[Path]  # not to be changed; a pin backs this up
    network: bool
    origin: Path | None = None  # where a copy should appear to be
    shared: tuple[str, ...] = ()  # the folders that it takes from there
    environment: dict[str, str] = field(default_factory=dict)  # what the sandbox needs set


def grants_for(permissions: Permissions, rules: Rules) -> Grants:
    root = rules.root
    writable = [root, *filter(os.path.exists, map(Path, permissions.writable))]
    origin = Path(permissions.origin) if permissions.origin else None
    readable = toolchain.readable(origin or root, permissions.network)
    readable += [origin / path for path in permissions.shared] if origin else []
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
        origin,
        permissions.shared,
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
