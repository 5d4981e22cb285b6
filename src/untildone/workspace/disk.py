"""Reading and replacing files below a root, without ever passing through a link.

A command may swap a folder for a link at any moment, so each step down uses a descriptor.
"""

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

HALF_WRITTEN = ".untildone-partial-"


def status(root: Path, path: str) -> os.stat_result | None:
    try:
        with _parent(root, path) as (folder, name):
            return os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def open_file(root: Path, path: str) -> BinaryIO:
    with _parent(root, path) as (folder, name):
        # Without O_NONBLOCK, a named pipe would hold us for ever.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "It is not a regular file")
    return open(descriptor, "rb")


def read(root: Path, path: str, limit: int = -1) -> bytes:
    with open_file(root, path) as file:
        return file.read(limit)


def read_link(root: Path, path: str) -> bytes:
    with _parent(root, path) as (folder, name):
        return os.readlink(os.fsencode(name), dir_fd=folder)


def write(root: Path, path: str, content: bytes, mode: int | None = None) -> None:
    """All or nothing. The file is a new one, so other hard links keep the old content."""
    with _replacing(root, path) as (folder, name, draft):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o666 if mode is None else 0o600, dir_fd=folder)
        with open(descriptor, "wb") as file:
            with contextlib.suppress(OSError):  # only root may give a file away
                old = os.lstat(name, dir_fd=folder)
                os.fchown(descriptor, old.st_uid, old.st_gid)
            file.write(content)
            file.flush()
            if mode is not None:
                os.fchmod(descriptor, stat.S_IMODE(mode))
            os.fsync(descriptor)


def write_link(root: Path, path: str, target: bytes) -> None:
    with _replacing(root, path) as (folder, _, draft):
        os.symlink(target, draft, dir_fd=folder)


def make_folder(root: Path, path: str, mode: int) -> None:
    with _parent(root, path, create=True) as (folder, name):
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)


def remove(root: Path, path: str) -> None:
    """A file, a link, or a folder with all that is in it."""
    if found := status(root, path):
        with _parent(root, path) as (folder, name):
            if stat.S_ISDIR(found.st_mode):
                shutil.rmtree(name, dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)


def rename(root: Path, path: str, new: str) -> None:
    with _parent(root, path) as (source, name), _parent(root, new, create=True) as (target, to):
        os.replace(name, to, src_dir_fd=source, dst_dir_fd=target)


def draft_name() -> str:
    return f"{HALF_WRITTEN}{uuid.uuid4().hex[:8]}"


def shown(path: str) -> str:
    """A file's name on one line, though it be no UTF-8 or hold a line break."""
    return os.fsencode(path).decode(errors="replace").replace("\n", "\\n")


def listed(paths: Iterable[str], most: int = 10) -> str:
    names = sorted(map(shown, paths))
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def is_below(path: str, folders: Container[str]) -> bool:
    """Whether a relative path is one of these, or lies in one."""
    return path in folders or any(parent in folders for parent in parents(path))


def parents(path: str) -> list[str]:
    """The folders that lead to a relative path, the outermost first."""
    return [path[:place] for place, character in enumerate(path) if character == "/"]


@contextlib.contextmanager
def _replacing(root: Path, path: str) -> Iterator[tuple[int, str, str]]:
    draft = draft_name()
    with _parent(root, path, create=True) as (folder, name):
        try:
            yield folder, name, draft
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise


@contextlib.contextmanager
def _parent(root: Path, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    *steps, name = path.split("/")
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for step in steps:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
            inner = os.open(step, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder, name
    finally:
        os.close(folder)
