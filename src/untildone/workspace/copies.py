"""Copies of a workspace, in which commands run as they would in the original.

Dependencies are large, so they are `shared`: an empty folder stands for each in the copy.
bubblewrap mounts the original there, and the copy at the original's path. Where nothing can be
mounted, `link_shared` fills those folders with links.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import structs

from untildone.core.permissions import Permissions
from untildone.home import data_folder
from untildone.workspace import disk, scan
from untildone.workspace.git import copy_repository
from untildone.workspace.rules import Rules
from untildone.workspace.store import SnapshotError
from untildone.workspace.tree import Ignored, is_debris, is_installed, is_rebuildable, walk

# In a shared folder, these may lead back to the project, so they cannot be links as a whole.
_OPENED = re.compile(
    r"(^|/)(node_modules/(\.bin|@[^/]+)|bin|lib(64)?|lib(64)?/py[^/]+(/site-packages)?)$"
)
_EDITABLE = re.compile(r".*\.(pth|egg-link)|_+editable.*\.py")
_LARGEST_REWRITTEN = 200_000


def copies_folder() -> Path:
    return data_folder() / "copies"


def make_copy(permissions: Permissions, folder: Path) -> Permissions:
    """Copy the workspace to a new folder, and give the permissions for working there. Blocks."""
    rules, folder = Rules(permissions), folder.resolve()
    root = rules.root
    try:
        folders, files, shared = _contents(rules, folder)
        folder.mkdir(parents=True, exist_ok=True)
        for path in folders:
            os.mkdir(f"{folder}/{path}")
        # Each thread gets files of other folders, since a folder takes one new file at a time.
        with ThreadPoolExecutor(2) as pool:
            halves = files[: len(files) // 2], files[len(files) // 2 :]
            list(pool.map(lambda part: _copy_files(root, folder, part), halves))
        shared += () if permissions.origin else copy_repository(root, folder)
        shared = list(dict.fromkeys([*permissions.shared, *shared]))
        for path in shared:
            os.makedirs(folder / path, exist_ok=True)
        for path, mode in reversed(folders.items()):
            os.chmod(f"{folder}/{path}", stat.S_IMODE(mode) | stat.S_IRWXU)
    except OSError as error:
        raise SnapshotError(
            f"The workspace cannot be copied ({error}). Check the free space in {folder.parent}."
        ) from error
    return structs.replace(
        permissions,
        workspace=str(folder),
        origin=str(rules.home),
        shared=tuple(shared),
        protect=(),
    )


def remove_copy(folder: Path) -> None:
    for _, entry in walk(folder, lambda _: True):  # a command may have closed a folder
        if entry.is_dir(follow_symlinks=False) and not os.access(
            entry, os.R_OK | os.W_OK | os.X_OK
        ):
            os.chmod(entry, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def link_shared(rules: Rules) -> None:
    """Make the shared folders show the original's files, but lead to the copy's own code."""
    for top in rules.shared:
        wanted = dict(_stand_ins(rules, top))
        for step in (*disk.parents(top), top):
            if not (found := disk.status(rules.root, step)) or not stat.S_ISDIR(found.st_mode):
                disk.remove(rules.root, step)
                disk.make_folder(rules.root, step, 0o755)
        for path, entry in list(walk(rules.root, wanted.__contains__, top)):
            with contextlib.suppress(OSError):  # another command may be starting too
                if path in wanted and wanted[path] == _present(entry):
                    del wanted[path]
                else:
                    disk.remove(rules.root, path)
        for path, what in wanted.items():
            with contextlib.suppress(OSError):
                if what is None:
                    disk.make_folder(rules.root, path, 0o755)
                elif isinstance(what, str):
                    disk.write_link(rules.root, path, os.fsencode(what))
                else:
                    disk.write(rules.root, path, what, os.stat(rules.home / path).st_mode)


def copy_environment(rules: Rules, search_path: list[str]) -> dict[str, str]:
    """Variables by which a command in a copy that is not mounted finds the copy's own code."""
    paths = [_moved(rules, each) for each in search_path]
    found = {name: os.environ.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    found = {name: _moved(rules, value) for name, value in found.items()}
    # An environment that lies elsewhere cannot be given other editable installs.
    prefixes = [Path(each).parent for each in search_path] + [rules.home / p for p in rules.shared]
    named = re.compile(rf"{re.escape(str(rules.home))}(?:/[^'\"\n]*)?(?=['\"\n]|$)")
    sources = []
    for site in (
        s for prefix in dict.fromkeys(prefixes) for s in prefix.glob("lib/py*/site-packages")
    ):
        for name in filter(_EDITABLE.fullmatch, os.listdir(site)):
            with contextlib.suppress(OSError):
                for path in named.findall(os.fsdecode((site / name).read_bytes())):
                    # A finder names the package, and a .pth file the folder that holds it.
                    sources.append(os.path.dirname(path) if name.endswith(".py") else path)
    moved = [_moved(rules, path) for path in sources if _moved(rules, path) != path]
    found |= {"PATH": os.pathsep.join(paths), "PYTHONPATH": os.pathsep.join(dict.fromkeys(moved))}
    return {name: value for name, value in found.items() if value}


def _contents(rules: Rules, target: Path) -> tuple[dict[str, int], list[str], list[str]]:
    """The folders with their modes, the files, and the folders to share."""
    root, ignored, is_original = rules.root, Ignored(rules.root), rules.root == rules.home
    left_out = {*rules.inside([*rules.private, target]), *rules.shared}
    left_out |= {".git"} if is_original else set()
    folders: dict[str, int] = {}
    files, shared = [], []
    for path, entry in walk(root, folders.__contains__):
        if path in left_out or is_debris(entry.name):
            continue
        if not entry.is_dir(follow_symlinks=False):
            files += [path] if entry.is_file() or entry.is_symlink() else []
        elif is_original and (entry.name == ".git" or is_installed(root / path)):
            shared.append(path)
        elif is_rebuildable(root / path) and not is_installed(root / path):
            continue  # build tools go by files' times, and could take old output for the copy's
        elif is_original and _is_large_and_ignored(root, path, ignored):
            shared.append(path)
        else:
            with contextlib.suppress(FileNotFoundError):
                folders[path] = entry.stat(follow_symlinks=False).st_mode
        if len(files) > scan.MOST_FILES:
            raise scan.too_large(root, f"{scan.MOST_FILES:,} files", dict.fromkeys(files, 1))
    return folders, files, shared


def _is_large_and_ignored(root: Path, path: str, ignored: Ignored) -> bool:
    is_outermost = ignored(path, True) and not ignored(path.rpartition("/")[0], True)
    return is_outermost and scan.is_huge(root, path, scan.MOST_IGNORED_BYTES)


def _copy_files(root: Path, folder: Path, paths: list[str]) -> None:
    for path in paths:
        source, target = f"{root}/{path}", f"{folder}/{path}"
        # The user goes on working, so a file may be gone by now.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            found = os.lstat(source)
            if stat.S_ISLNK(found.st_mode):
                os.symlink(os.readlink(source), target)
            elif stat.S_ISREG(found.st_mode):
                _copy_file(source, target, found)


def _copy_file(source: str, target: str, found: os.stat_result) -> None:
    """Half the system calls of `shutil.copy2`."""
    reading = os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        with open(target, "xb") as file:
            while chunk := os.read(reading, min(found.st_size + 1, 1 << 20)):
                file.write(chunk)
            file.flush()
            os.chmod(file.fileno(), stat.S_IMODE(found.st_mode))
            os.utime(file.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
    finally:
        os.close(reading)


def _stand_ins(rules: Rules, top: str) -> Iterator[tuple[str, str | bytes | None]]:
    """By path: None for a folder, the target of a link, or the content of a file."""
    private = {str(p.relative_to(rules.home)) for p in rules.private if rules.home in p.parents}

    def is_opened(path: str) -> bool:
        if ".git" in path.split("/"):
            return "objects" not in path.split("/")
        return bool(_OPENED.search(path)) and is_installed(rules.home / top)

    for path, entry in walk(rules.home, is_opened, top):
        folder = path.rpartition("/")[0]
        with contextlib.suppress(OSError):
            if path in private:
                continue
            if entry.is_symlink():  # such as to a package of the project's own
                yield path, _moved(rules, os.readlink(entry))
            elif entry.is_dir():
                yield path, None if is_opened(path) else entry.path
            elif ".git" in folder.split("/") and is_opened(folder):
                yield path, Path(entry).read_bytes()
            elif entry.stat().st_size < _LARGEST_REWRITTEN and (
                folder.endswith("/bin") or _EDITABLE.fullmatch(entry.name)
            ):
                content = Path(entry).read_bytes()
                text = os.fsencode(_moved(rules, os.fsdecode(content)))
                yield path, entry.path if b"\0" in content or text == content else text
            else:
                yield path, entry.path


def _present(entry: os.DirEntry[str]) -> str | bytes | None:
    if entry.is_symlink():
        return os.readlink(entry)
    return None if entry.is_dir() else Path(entry).read_bytes() if entry.is_file() else ""


def _moved(rules: Rules, text: str) -> str:
    """With the copy's path in place of the original's."""
    whole = rf"(?<![\w./-]){re.escape(str(rules.home))}(?![\w.-])"
    return re.sub(whole, lambda _: str(rules.root), text)
