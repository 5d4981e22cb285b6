"""An agent's source: finding it in a reply, reading it from a file, and its contract."""

import ast
import re
import textwrap
import tokenize
from importlib.resources import files
from pathlib import Path
from typing import cast

from untildone.core.errors import SetupError
from untildone.core.syntax import parse_python

LONGEST_SOURCE = 20_000
_HANDLE = "async def handle(self, message, ctx)"
_FENCED = re.compile(r"^[ \t]*(```+|~~~+)[^\n]*\n(.*?)(?:^[ \t]*\1|\1\s*\Z|\Z)", re.S | re.M)


class BadSource(Exception):
    """Worded for whoever wrote the source, be it a model or a person."""


def code_in(reply: str) -> str:
    """The agent in a model's reply, without the fences and the words around them."""
    reply = reply.replace("\r\n", "\n")
    blocks = [] if is_created(reply) else [match[2] for match in _FENCED.finditer(reply)]
    code = next((block for block in reversed(blocks) if "class Agent" in block), None)
    return textwrap.dedent(code or max(blocks, key=len, default=reply)).strip() + "\n"


def parsed(source: str) -> ast.Module:
    if len(source) > LONGEST_SOURCE:
        raise BadSource(f"The code has over {LONGEST_SOURCE:,} characters. Shorten it.")
    try:
        return cast(ast.Module, parse_python(source, "exec"))
    except SyntaxError as error:
        line = f" (line {error.lineno}: {error.text.strip():.200})" if error.text else ""
        raise BadSource(f"SyntaxError: {error.msg}{line}") from None


def agent_class(source: str) -> ast.ClassDef:
    """The class, if it keeps as much of the contract as shows without running it."""
    classes = [node for node in parsed(source).body if isinstance(node, ast.ClassDef)]
    agent = {node.name: node for node in classes}.get("Agent")
    if agent is None:
        raise BadSource("There must be a class named Agent, at the top level.")
    if agent.bases:
        raise BadSource("Agent must have no base class.")
    methods = {node.name: node for node in agent.body if isinstance(node, ast.AsyncFunctionDef)}
    if "handle" not in methods or len(methods["handle"].args.args) != 3:
        raise BadSource(f"Agent must have the method `{_HANDLE}`.")
    return agent


def is_created(source: str) -> bool:
    """Whether this is an agent for the sandbox, which nothing may import."""
    try:
        return bool(agent_class(source))
    except BadSource:
        return False


def read_source(path: Path) -> str:
    try:
        with tokenize.open(path.expanduser()) as file:
            source = file.read(LONGEST_SOURCE + 1)
        agent_class(source)
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}. Check the path.") from None
    except (SyntaxError, UnicodeError):
        raise SetupError(f"{path} is not UTF-8 text. Save it again, as UTF-8.") from None
    except BadSource as error:
        raise SetupError(f"{path} is no agent of a world. {error}") from None
    return source


def shipped_template() -> str:
    return files("untildone.world").joinpath("entrepreneur.py").read_text(encoding="utf-8")
