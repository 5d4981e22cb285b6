"""Reading, changing and comparing copies of the workspace. A link in one may lead anywhere, so
none is followed."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from untildone.workspace.tree import is_debris

LONGEST_TEXT = 2_000_000


def listing(root: Path, prefix: str = "") -> Iterator[str]:
    """Every file and link."""
    with os.scandir(root / prefix) as entries:
        found = [(prefix + entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
    for path, is_folder in found:
        yield from listing(root, f"{path}/") if is_folder else [path]


def differences(first: Path, second: Path) -> list[str]:
    ones, others = set(listing(first)), set(listing(second))
    changed = (ones ^ others) | {path for path in ones & others if not same(first, second, path)}
    return sorted(p for p in changed if not any(s == ".git" or is_debris(s) for s in p.split("/")))


def stamps(root: Path) -> dict[str, int]:
    return {path: os.lstat(f"{root}/{path}").st_ctime_ns for path in listing(root)}


def same(first: Path, second: Path, path: str) -> bool:
    """By content, since sizes and times can be made to match."""
    one, other = first / path, second / path
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    filecmp.clear_cache()
    same_mode = (
        one.is_file()
        and other.is_file()
        and not (one.stat().st_mode ^ other.stat().st_mode) & 0o100
    )
    return same_mode and filecmp.cmp(one, other, shallow=False)


def is_file(root: Path, path: str) -> bool:
    file = Path(os.path.normpath(root / path))
    return file.is_file() and file.resolve() == file and file.is_relative_to(root)


def text(root: Path, path: str) -> str:
    """Empty for what is absent, binary or very large."""
    if not is_file(root, path) or (root / path).stat().st_size > LONGEST_TEXT:
        return ""
    content = (root / path).read_bytes()
    return "" if b"\0" in content else content.decode(errors="surrogateescape")


def write(root: Path, path: str, content: bytes) -> None:
    _cleared(root, path).write_bytes(content)


def append(root: Path, path: str, more: str) -> None:
    if old := text(root, path):
        write(root, path, (old + more).encode(errors="surrogateescape"))


def take(source: Path, root: Path, paths: list[str]) -> None:
    """Make these paths as they are in `source`. They get the present time, for `make` to see."""
    present = {p for p in paths if os.path.lexists(source / p) and _is_reached_plainly(source, p)}
    present -= {p for p in present if (source / p).is_dir() and not (source / p).is_symlink()}
    for path in paths:
        if path not in present and _is_reached_plainly(root, path) and os.path.lexists(root / path):
            _cleared(root, path)
    for path in present:
        shutil.copy(source / path, _cleared(root, path), follow_symlinks=False)


def _is_reached_plainly(root: Path, path: str) -> bool:
    return (root / path).parent.resolve() == (root / path).parent


def _cleared(root: Path, path: str) -> Path:
    """The place for a file, with real folders above it and nothing in it."""
    place = root
    for step in Path(path).parts:
        if step in ("..", "/"):
            raise OSError(f"{path} leads out of the workspace")
        if place.is_symlink() or not place.is_dir():
            place.unlink(missing_ok=True)
            place.mkdir()
        place /= step
    if place.is_dir() and not place.is_symlink():
        shutil.rmtree(place)
    place.unlink(missing_ok=True)
    return place
