"""The built-in tool sets, and tools from users' Python files.

Each named set is a module here with `NEEDS_WORKSPACE`, and `open_tools(run, workspace)`: an async
context manager that gives its tools. It is imported only when a run uses it.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from importlib import import_module

from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.core.protocols import ToolSet, Workspace
from untildone.core.run import Run
from untildone.core.text import did_you_mean
from untildone.core.tool import Tool

DEFAULT_SETS = ("files", "python", "shell")
SETS = (*DEFAULT_SETS, "ask_user", "web", "browser", "notify", "plan")


class NamedSet:
    def __init__(self, name: str) -> None:
        self.recipe: Json = {"set": name}
        self._module = import_module(f"untildone.tools.{name}")
        self.needs_workspace: bool = self._module.NEEDS_WORKSPACE

    def open(
        self, run: Run, workspace: Workspace | None
    ) -> AbstractAsyncContextManager[Sequence[Tool]]:
        opened: AbstractAsyncContextManager[Sequence[Tool]] = self._module.open_tools(
            run, workspace
        )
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


def revive(recipe: Json) -> ToolSet:
    """A set from its recipe. One with a `file` also has its `hash`, which has been checked."""
    if "mcp" in recipe:
        from untildone.tools.mcp import McpServers

        return McpServers.revive(recipe)
    return load(recipe.get("set") or recipe["file"])
