"""What a command needs to read and to know in order to find its programs, and no more."""

import contextlib
import os
import shutil
import site
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from untildone.core import secrets
from untildone.core.permissions import Permissions

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store /opt/homebrew /opt/local
    /home/linuxbrew/.linuxbrew /System /Library/Developer /Library/Frameworks /Library/Java
    /Applications/Xcode.app /private/var/select /private/var/db/timezone /sys/devices/system/cpu
"""
# Not all of /etc: it holds services' passwords and keys, which root could read.
_SETTINGS = """
    alternatives ld.so.* ld-musl-* passwd group hosts host.conf resolv.conf nsswitch.conf gai.conf
    localtime timezone locale.alias os-release debian_version services protocols mime.types magic
    terminfo fonts ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates crypto-policies
    pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf
    python3* perl php R java* maven texmf ImageMagick*
"""
# Of the folder above a `bin`. Others there, such as ~/.cargo/credentials.toml, stay out of reach.
_PARTS = """
    bin sbin lib lib64 libexec include share pyvenv.cfg conda-meta ssl x86_64-* aarch64-*
    shims plugins pyenv.d rbenv.d version versions installs registry
"""
_VARIABLES = """
    LANG LANGUAGE TZ USER LOGNAME LD_LIBRARY_PATH VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT PYENV_VERSION
    RBENV_ROOT RBENV_VERSION JAVA_HOME GOROOT RUSTUP_TOOLCHAIN
"""
_CERTIFICATES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT")
_MIRRORS = ("PIP_INDEX_URL", "npm_config_registry", "GOPROXY", "GOPRIVATE", "GONOSUMDB", "GOSUMDB")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


def environment(permissions: Permissions, scratch: str) -> dict[str, str]:
    names = [*_VARIABLES.split(), *(name for name in os.environ if name.startswith("LC_"))]
    online = [*_CERTIFICATES, *_MIRRORS] if permissions.network or permissions.domains else []
    online += _PROXIES if permissions.network else ()
    names += [n for n in online if "@" not in os.environ.get(n, "")]  # it may hold a password
    chosen = {name: os.environ.get(name) for name in (*names, *permissions.environment)}
    ours = {
        "PATH": os.pathsep.join(_search_path()),
        "HOME": scratch,
        "TMPDIR": scratch,
        "TERM": "dumb",
        "NO_COLOR": "1",
        # Bytecode is matched by size and whole seconds, so a quick edit could go unnoticed.
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUSERBASE": site.getuserbase(),
        "RUSTUP_HOME": str(_rustup()),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_OPTIONAL_LOCKS": "0",
        "npm_config_update_notifier": "false",
    }
    return ours | {n: value for n, value in chosen.items() if value and not secrets.found_in(value)}


def readable(workspace: Path, network: bool) -> list[Path]:
    paths = [*map(Path, _SYSTEM.split()), _rustup(), Path(site.getuserbase(), "lib")]
    paths += [found for pattern in _SETTINGS.split() for found in Path("/etc").glob(pattern)]
    paths += map(Path, certificates() if network else ())
    for folder in map(Path, _search_path()):
        if folder.is_absolute() and not _reached_through(folder, workspace):
            paths += _with_installation(folder)
    for prefix in map(Path, (sys.prefix, sys.base_prefix)):
        paths += () if _within(prefix, workspace) else _installation(prefix)
    for name in ("JAVA_HOME", "GOROOT"):
        paths += [Path(os.environ[name])] if os.environ.get(name) else []
    for config in workspace.glob("*/pyvenv.cfg"):
        paths += _base_of_venv(config.parent)
    # A folder of programs that holds the user's home would give everything away.
    homes = {Path.home().resolve(), *Path.home().resolve().parents}
    return [
        path
        for path in dict.fromkeys(paths)
        if os.path.exists(path) and path.resolve() not in homes
    ]


def certificates() -> list[str]:
    return [os.environ[name] for name in _CERTIFICATES if os.environ.get(name)]


def trusted_program(name: str, writable: Iterable[str | Path]) -> str | None:
    """The first on the PATH that a worker cannot have put there."""
    theirs = list(map(Path, writable))
    for folder in filter(os.path.isabs, _search_path()):
        found = shutil.which(name, path=folder)
        if found and not any(_reached_through(Path(found), each) for each in theirs):
            return os.path.realpath(found)
    return None


def _search_path() -> list[str]:
    """Our own Python comes last, so `python` and `pytest` are found if it was never activated."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return list(dict.fromkeys([*folders, os.path.dirname(sys.executable)]))


@lru_cache(256)
def _with_installation(folder: Path) -> tuple[Path, ...]:
    """A folder on the PATH, and the installations of its programs: pipx links to them."""
    if any(_within(folder, Path(system)) for system in ("/usr/bin", "/usr/sbin", "/bin", "/sbin")):
        return ()
    folders = {folder}
    with contextlib.suppress(OSError):
        links = [each for each in folder.iterdir() if each.is_symlink()]
        folders |= {Path(os.path.realpath(each)) for each in links if each.is_file()}
    paths = sorted(folders)
    for each in {folder} | {target.parent for target in folders - {folder}}:
        if each.name in ("bin", "sbin", "shims"):
            paths += [*_installation(each.parent), *_base_of_venv(each.parent)]
    return tuple(paths)


def _installation(prefix: Path) -> Iterator[Path]:
    if _within(Path.home(), prefix):
        return
    if os.path.isdir(prefix / "pkg/tool"):  # Go builds its library from the sources there
        yield prefix
    for part in _PARTS.split():
        if (prefix.name, part) != (".local", "share"):  # that is the user's data
            with contextlib.suppress(OSError):
                yield from prefix.glob(part)


def _base_of_venv(venv: Path) -> list[Path]:
    """A worker can make a venv that leads anywhere, so it must lead to a real Python."""
    python = venv / "bin" / "python"
    base = Path(os.path.realpath(python)).parent.parent
    names = {base}
    with contextlib.suppress(OSError):
        if not (venv / "pyvenv.cfg").is_file() or not any(base.glob("lib*/py*/os.py")):
            return []
        while python.exists() and python.is_symlink():  # uv reaches it through a linked folder
            python = Path(os.path.normpath(python.parent / python.readlink()))
            names.add(python.parent.parent)
    parts = [part for name in names if _within(name, base) for part in _installation(name)]
    return [part for part in parts if _within(part, base)]


def _rustup() -> Path:
    return Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")


def _reached_through(path: Path, workspace: Path) -> bool:
    return any(_within(step, workspace) for step in (path, *path.parents))


def _within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
