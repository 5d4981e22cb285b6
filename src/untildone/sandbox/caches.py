"""What pip, npm, Cargo and Go have downloaded or built, without a writable real home.

A command reads the user's caches, and writes only in its own home. The checks share no home with
the worker, nor with each other, so nothing that the worker's code wrote is in a cache of theirs.
"""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from untildone.core.permissions import Permissions
from untildone.core.text import digest
from untildone.sandbox import toolchain

# `go test` on an empty package: it compiles and vets the parts of the library that most tests use.
BUILD_GO_SEED = """
mkdir seed && cd seed && echo 'package seed' > a_test.go && go mod init seed || exit
for p in testing net/http/httptest encoding/json log/slog os/exec regexp text/template
do echo "import _ \\"$p\\""; done >> a_test.go
GOCACHE="$OLDPWD/unfinished" go test; mv ../unfinished ../cache
"""
_MAY_RUN_GO = re.compile(r"\b(go\w*|make|just|task|mage|(ba)?sh)\b|\./")


@dataclass
class Caches:
    readable: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


def prepare(permissions: Permissions, home: Path) -> Caches:
    """Blocks. A command that can download gets caches of its own, with links to the user's."""
    caches, root = Caches(), Path(permissions.workspace or ".")
    online = bool(permissions.network or permissions.domains)
    if online:
        caches.readable += toolchain.certificates()
        caches.environment["GOFLAGS"] = "-modcacherw"  # or the home could not be removed
    if _has(root, "Cargo.toml"):
        _cargo(caches, home, online)
    if _has(root, "go.mod"):
        _go(caches, home, online, _go_seed(permissions))
    if _has(root, "package.json") and not online:
        _npm(caches, home)
    return caches


def _cargo(caches: Caches, home: Path, online: bool) -> None:
    users = _folder("CARGO_HOME", Path.home() / ".cargo")
    caches.readable += [str(users / "registry"), str(users / "git")]
    # Its settings name the mirror that the downloads are filed under, but may hold a token too.
    settings = [path for path in (users / "config.toml", users / "config") if path.is_file()]
    harmless = not any(word in p.read_bytes() for p in settings for word in (b"token", b"@"))
    caches.readable += map(str, settings if harmless else ())
    if not online:
        caches.environment["CARGO_NET_OFFLINE"] = "true"
    if harmless and not online:  # at the same path, so that the user's builds stay fresh
        caches.environment["CARGO_HOME"] = str(users)
    elif _is_new(home / ".cargo"):
        for part in ("registry/index", "registry/cache", "git/db"):
            _link_files(users / part, home / ".cargo" / part)
        for path in settings if harmless else ():
            (home / ".cargo" / path.name).symlink_to(path)


def _go(caches: Caches, home: Path, online: bool, seed: Path | None) -> None:
    modules = _folder("GOMODCACHE", _folder("GOPATH", Path.home() / "go") / "pkg/mod")
    caches.readable.append(str(modules))
    caches.environment["GOCACHE"] = str(home / ".go-build")
    if online:
        if _is_new(home / "go"):
            _link_files(modules / "cache/download", home / "go/pkg/mod/cache/download")
    elif modules.is_dir():
        caches.environment |= {"GOMODCACHE": str(modules), "GOPROXY": "off"}
    if seed and seed.is_dir():
        caches.readable.append(str(seed))
        if _is_new(home / ".go-build"):
            _link_files(seed, home / ".go-build")
            # Go would drop the entries for their age.
            (home / ".go-build/trim.txt").write_text(str(int(time.time())))


def _npm(caches: Caches, home: Path) -> None:
    users = _folder("npm_config_cache", Path.home() / ".npm") / "_cacache"
    parts = [users / "content-v2", users / "index-v5"]
    caches.readable += map(str, parts)
    caches.environment |= {"npm_config_offline": "true", "npm_config_cache": str(home / ".offline")}
    if _is_new(home / ".offline"):
        (home / ".offline/_cacache").mkdir()
        for part in filter(Path.is_dir, parts):
            (home / ".offline/_cacache" / part.name).symlink_to(part)


@contextlib.asynccontextmanager
async def go_seed(command: str, permissions: Permissions) -> AsyncIterator[Permissions | None]:
    """Where to run `BUILD_GO_SEED`, the first time: a folder that holds none of a worker's code."""
    wanted = _MAY_RUN_GO.search(command) and _has(Path(permissions.workspace or "."), "go.mod")
    seed = _go_seed(permissions) if wanted else None
    folder = None
    with contextlib.suppress(OSError):
        if seed and not seed.exists():
            seed.parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory(dir=seed.parent, ignore_cleanup_errors=True)
    if seed is None or folder is None:
        yield None
        return
    with folder:
        yield Permissions(os.path.realpath(folder.name))
        with contextlib.suppress(OSError):  # it failed, or another run was quicker
            Path(folder.name, "cache").rename(seed)


def _go_seed(permissions: Permissions) -> Path | None:
    """None where the worker could change it, or the Go that builds it."""
    theirs = [permissions.workspace or ".", permissions.home or ".", *permissions.writable]
    if not (go := toolchain.trusted_program("go", theirs)):
        return None
    name = f"go-{digest(go, os.stat(go).st_mtime_ns)}"
    seed = platformdirs.user_cache_path("untildone").resolve() / name
    return None if any(seed.is_relative_to(folder) for folder in theirs) else seed


def _has(root: Path, name: str) -> bool:
    return os.path.exists(root / name) or any(root.glob(f"*/{name}"))


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable, "").partition(os.pathsep)[0] or default).absolute()


def _is_new(folder: Path) -> bool:
    """Make it. One that exists may hold a command's links, so we never write in that."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        return True
    return False


def _link_files(source: Path, copy: Path) -> None:
    """New files can be added to the copy, and the old ones cannot be changed through it."""
    rewritten = shutil.ignore_patterns("*.lock", "list", "trim.txt", "FETCH_HEAD")
    with contextlib.suppress(OSError):
        shutil.copytree(
            source, copy, ignore=rewritten, copy_function=os.symlink, dirs_exist_ok=True
        )
