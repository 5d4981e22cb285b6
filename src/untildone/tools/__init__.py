"""The built-in tool sets, and tools from users' Python files.

Each named set is a module here with `NEEDS_WORKSPACE`, and `open_tools(context)`: an async
context manager that gives its tools. It is imported only when a run uses it.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from importlib import import_module

from untildone.core.errors import SetupError
from untildone.core.messages import Json as Json
from untildone.core.protocols import Workspace as Workspace
from untildone.core.run import Run as Run
from untildone.core.text import did_you_mean
from untildone.core.tool import Tool, ToolSet, ToolSetContext, ToolSetSpec

DEFAULT_SETS = ("files", "python", "shell")
SETS = (*DEFAULT_SETS, "ask_user", "web", "browser", "notify", "plan")


class NamedSet:
    def __init__(self, name: str) -> None:
        self.spec = ToolSetSpec(set=name)
        self._module = import_module(f"untildone.tools.{name}")
        self.needs_workspace: bool = self._module.NEEDS_WORKSPACE

    def open(self, context: ToolSetContext) -> AbstractAsyncContextManager[Sequence[Tool]]:
        opened: AbstractAsyncContextManager[Sequence[Tool]] = self._module.open_tools(context)
        return opened


def load(name: str) -> ToolSet:
    """A built-in set by its name, a Python file's tools, or the servers of an MCP config."""
    if name.endswith(".py"):
        from untildone.tools.pyfile import PythonFile

        return PythonFile(name)
    if name.endswith(".json"):
        from untildone.tools.mcp import McpServers

        return McpServers.from_file(name)
    if name.lower() not in SETS:
        hint = did_you_mean(name, SETS)
        raise SetupError(
            f"There is no tool set {name!r}.{hint} Name a .py file, an MCP config (.json) "
            f"or one of: {', '.join(SETS)}."
        )
    return NamedSet(name.lower())


def restore(spec: ToolSetSpec) -> ToolSet:
    """The caller has checked that its file is unchanged."""
    if spec.mcp is not None:  # its file may be an agent file
        from untildone.tools.mcp import McpServers

        return McpServers.from_file(spec.file or "")
    return load(spec.set or spec.file or "")
