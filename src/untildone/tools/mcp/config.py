"""MCP servers as Claude Desktop, Cursor, VS Code, Cline and agent files describe them."""

import hashlib
import os
import re
import shlex
import shutil
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.core.text import did_you_mean

_SPELLINGS = {
    "alwaysAllow": "auto_approve",
    "autoApprove": "auto_approve",
    "envFile": "env_file",
    "httpUrl": "url",
    "includeTools": "tools",
    "safeToRepeat": "safe_to_repeat",
    "serverUrl": "url",
    "transport": "type",
    "transportType": "type",
}
_GIVEN = "The config"
SECRET_NAME = re.compile(r"key|token|secret|passw|authorization|cookie", re.IGNORECASE)
_LISTS = ("auto_approve", "safe_to_repeat", "tools")
_TRANSPORTS = ("", "stdio", "local", "http", "streamablehttp", "remote", "sse")
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w./-]+?)(?::-([^}]*))?\}")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".pl", ".jar")


class Server(Struct, frozen=True):
    name: str
    folder: str  # what relative paths start from
    type: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    tools: tuple[str, ...] | None = None
    prefix: str = ""
    auto_approve: bool | tuple[str, ...] = False
    safe_to_repeat: bool | tuple[str, ...] = False
    timeout: Annotated[float, Meta(gt=0)] = 60
    disabled: bool = False

    def expanded(self, *, strict: bool = True) -> "Server":
        """With variables filled in and paths made whole. Only a server that starts needs all."""

        def fill(text: str) -> str:
            return _VARIABLE.sub(lambda match: self._value(match, strict), text)

        def path(text: str) -> str:
            return os.path.expanduser(fill(text))

        command, args = path(self.command), tuple(map(path, self.args))
        cwd = os.path.join(self.folder, path(self.cwd))
        return structs.replace(
            self,
            command=os.path.join(cwd, command) if os.sep in command else command,
            args=args,
            cwd=cwd,
            env={name: fill(value) for name, value in self.env.items()},
            env_file=self.env_file and os.path.join(self.folder, path(self.env_file)),
            url=fill(self.url),
            headers={name: fill(value) for name, value in self.headers.items()},
        )

    def identity(self) -> Json:
        """What must be the same for a run to resume. Tokens expire, so they are left out."""
        env = {name: "" if SECRET_NAME.search(name) else v for name, v in self.env.items()}
        return structs.asdict(self) | {"env": env, "headers": sorted(self.headers), "folder": ""}

    def sources(self) -> dict[str, str]:
        """The hashes of the files that decide what is run. Its data files are not among them."""
        server = self.expanded(strict=False)
        named = [arg for arg in server.args if arg.endswith(_SCRIPTS)]
        if os.sep in server.command and _is_script(server.command):
            named.append(server.command)
        paths = (os.path.realpath(os.path.join(server.cwd, n)) for n in [*named, server.env_file])
        return {
            path: hashlib.sha256(Path(path).read_bytes()).hexdigest()
            for path in paths
            if os.path.isfile(path)
        }

    def _value(self, match: re.Match[str], strict: bool) -> str:
        source, name, default = match.groups()
        editors = {
            "workspaceFolder": self.folder,
            "workspaceFolderBasename": os.path.basename(self.folder),
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if source == "input":  # an editor would prompt for it
            name = re.sub(r"\W", "_", name).upper()
        value = editors.get(name) or os.environ.get(name)
        if not value and default is not None:
            return default
        if value is None and strict:
            raise SetupError(f"The MCP server {self.name} needs the variable {name}. Set it.")
        return value or ""


_KEYS = Server.__struct_fields__[2:]


def read_servers(path: Path | None, config: Json) -> list[Server]:
    """`path` is None for a config that was given in Python."""
    table = _server_table(path, config)
    servers = [_server(path, name, entry) for name, entry in table.items()]
    if enabled := [server for server in servers if not server.disabled]:
        return enabled
    raise SetupError(
        f'{path or _GIVEN} has no MCP server that is enabled. List them under "mcpServers".'
    )


def _server_table(path: Path | None, config: Json) -> Json:
    table = next((config[key] for key in ("mcpServers", "servers", "mcp") if key in config), None)
    if table is None:  # a bare table of servers, as READMEs show it
        table = {
            k: v for k, v in config.items() if isinstance(v, dict) and v.keys() & {"command", "url"}
        }
    if not isinstance(table, dict):
        raise SetupError(
            f"{path or _GIVEN}: the MCP servers must be a table, with a name for each."
        )
    in_settings = _is_shared(path) and "mcp" in config and "servers" in table
    return _server_table(path, table) if in_settings else table


def _is_shared(path: Path | None) -> bool:
    """A JSON config is shared with other programs, which have keys of their own."""
    return path is None or path.suffix == ".json"


def _server(path: Path | None, name: str, entry: Any) -> Server:
    where = f"{path or _GIVEN}: the MCP server {name}"
    if not isinstance(entry, dict):
        raise SetupError(f"{where} must be a table with a command or a url.")
    given: Json = {_SPELLINGS.get(k) or k: v for k, v in entry.items() if v is not None}
    if given.pop("enabled", True) is False:
        given["disabled"] = True
    for key in [key for key in given if key not in _KEYS]:
        if not _is_shared(path) or get_close_matches(key, _KEYS, cutoff=0.8):
            hint = did_you_mean(key, _KEYS) or f" The keys are: {', '.join(_KEYS)}."
            raise SetupError(f"{where} has an unknown key {key!r}.{hint}")
        del given[key]
    home = path.parent if path else Path.cwd()
    folder = str(home.parent if path and home.name in (".vscode", ".cursor") else home)
    try:
        server = msgspec.convert({**_tidied(given, folder), "name": name, "folder": folder}, Server)
    except ValueError as error:
        raise SetupError(f"{where} has a wrong value: {error}.".replace("$.", "")) from None
    if server.disabled:
        return server
    if bool(server.command) == bool(server.url):
        raise SetupError(f"{where} needs either a command or a url.")
    if re.sub(r"[-_]", "", server.type.lower()) not in _TRANSPORTS:
        raise SetupError(f"{where} has the type {server.type!r}. Use stdio, http or sse.")
    return server


def _tidied(given: Json, folder: str) -> Json:
    """What people write, as what is meant: a whole command line, a number for a string."""

    def text(value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool | int | float) else value

    tidy = given | {key: [given[key]] for key in _LISTS if isinstance(given.get(key), str)}
    command, args = given.get("command", ""), given.get("args", [])
    if isinstance(args, str):
        args = shlex.split(args)
    if isinstance(command, str) and not args and " " in command:
        is_one_path = shutil.which(os.path.join(folder, os.path.expanduser(command)))
        command = command if is_one_path else shlex.split(command)
    if isinstance(args, list):
        if isinstance(command, list) and command:
            command, *args = *command, *args
        args = list(map(text, args))
    for key in ("env", "headers"):
        if isinstance(given.get(key), dict):
            tidy[key] = {k: text(v) for k, v in given[key].items() if v is not None}
    return tidy | {"command": command, "args": args}


def _is_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(2) == b"#!"
    except OSError:
        return False
