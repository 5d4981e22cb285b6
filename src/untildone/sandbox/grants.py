"""What one command may touch, in terms that any sandbox can take."""

import contextlib
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.home import data_folder
from untildone.sandbox import toolchain
from untildone.sandbox.choice import chosen_sandbox
from untildone.workspace import disk
from untildone.workspace.copies import copy_environment, link_shared
from untildone.workspace.git import Repository
from untildone.workspace.globs import Globs
from untildone.workspace.rules import Rules, within
from untildone.workspace.scan import MOST_FILES, scanners
from untildone.workspace.tree import Ignored, is_debris, walk

# Each mount costs time. Protected files past these are put back afterwards instead.
MOST_MOUNTED = 300
_MOST_COMPARED = 300


@dataclass(frozen=True)
class Grants:
    root: Path
    readable: list[Path]
    writable: list[Path]
    private: list[Path]  # neither to be read nor changed, though they lie in the above
    frozen: list[Path]  # not to be changed or moved
    protected: list[Path]  # not to be changed; they are also put back afterwards
    network: bool
    origin: Path | None = None  # where a copy should appear to be
    shared: tuple[str, ...] = ()  # the folders that it takes from there
    environment: dict[str, str] = field(default_factory=dict)  # what the sandbox needs set
    outer_repository: Repository | None = None  # when the workspace is only a folder of it


def grants_for(permissions: Permissions, rules: Rules) -> Grants:
    """Blocks. Where a copy cannot be mounted, this also links its shared folders."""
    root, mounts = rules.root, chosen_sandbox() == "bubblewrap"
    writable = [root, *filter(os.path.exists, map(Path, permissions.writable))]
    origin = Path(permissions.origin) if permissions.origin else None
    readable = toolchain.readable(rules.home, permissions.network)
    readable += [rules.home / path for path in permissions.shared]
    readable += filter(os.path.exists, map(Path, permissions.readable))
    frozen = [*_repositories(rules), *rules.frozen, *rules.installed]
    environment, private = {}, [*rules.private, *([data_folder()] if origin else [])]
    if origin and not mounts:
        link_shared(rules)
        search_path = toolchain.environment(permissions, str(root))["PATH"]
        environment = copy_environment(rules, search_path.split(os.pathsep))
    repository = Repository.around(root)
    if repository and origin and repository.top != root:
        repository = None  # it is around the data folder, and not the user's
    # A copy's own repository has no objects, so those of the original are needed too.
    for each in filter(None, (repository, Repository.around(origin) if origin else None)):
        elsewhere = [path for path in each.data() if not within(path, [root, rules.home])]
        readable, frozen = readable + elsewhere, frozen + elsewhere
    outer = repository if repository and repository.top != root else None
    if outer:
        readable += _needed_outside(outer, root, mounts=mounts)
        environment["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
    globs = Globs(root, rules.protect).through_links()
    matches = {path for path, entry in globs.found() if not entry.is_symlink()}
    return Grants(
        root,
        readable,
        writable,
        [p for p in dict.fromkeys(private) if within(p, writable + readable) and os.path.exists(p)],
        [path for path in frozen if within(path, writable) and os.path.exists(path)],
        [root / path for path in sorted(matches) if matches.isdisjoint(disk.parents(path))],
        permissions.network,
        origin,
        permissions.shared,
        environment,
        outer,
    )


def _repositories(rules: Rules) -> list[Path]:
    """Every `.git` that is not in an ignored folder. A copy shares its nested ones."""
    if rules.home != rules.root:
        return [rules.root / ".git"]
    if scanner := scanners.get(rules.root):
        found = [rules.root / folder / ".git" for folder in ("", *scanner.repositories)]
    else:
        ignored = Ignored(rules.root)

        def enters(folder: str) -> bool:
            name = folder.rpartition("/")[2]
            return name != ".git" and not is_debris(name) and not ignored(folder, True)

        entries = itertools.islice(walk(rules.root, enters), MOST_FILES)
        found = [Path(entry) for _, entry in entries if entry.name == ".git"]
    paths = [Path(os.path.realpath(path)) for path in found]
    return [path for path in dict.fromkeys(paths) if rules.root in path.parents]


def _needed_outside(repository: Repository, root: Path, *, mounts: bool) -> list[Path]:
    """What git reads of the rest of a repository, when it runs in one of its folders."""
    above = [folder for folder in root.parents if folder.is_relative_to(repository.top)]
    paths = [folder / name for folder in above for name in (".gitignore", ".gitattributes")]
    if not mounts:  # git sees those files' times, and reads the ones that may have changed
        with contextlib.suppress(SetupError, OSError):
            indexed = (repository.own / "index").stat().st_mtime - 1
            tracked = [repository.top / path for path in repository.outside(root)]
            recent = [p for p in tracked if os.path.isfile(p) and os.stat(p).st_ctime >= indexed]
            changed = [repository.top / path for path in repository.outside(root, "--modified")]
            paths += (changed + recent)[:_MOST_COMPARED]
    return [path for path in paths if path.is_file() and not path.is_symlink()]
