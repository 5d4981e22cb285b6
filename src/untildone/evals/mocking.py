"""An agent's tools, with those that a case mocks replaced."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

from untildone.blueprint import _require_known as require_known
from untildone.core.errors import SetupError, ToolError
from untildone.core.messages import Json
from untildone.core.protocols import ToolSet, Workspace
from untildone.core.run import Run
from untildone.core.tool import Tool
from untildone.evals.calls import Mock, has_arguments
from untildone.evals.case import Case

NOT_RUN = "Not run: only the choice of tools is graded."


class MockedTools:
    """The model sees the same names, descriptions and parameters as without the mocks."""

    recipe: Json = {}  # a trial is revived from the agent's recipe and the case
    needs_workspace = False

    def __init__(self, real: Sequence[Tool | ToolSet], case: Case) -> None:
        self._real = real
        self._case = case

    @contextlib.asynccontextmanager
    async def open(self, run: Run, workspace: Workspace | None) -> AsyncIterator[Sequence[Tool]]:
        async with contextlib.AsyncExitStack() as stack:
            tools: list[Tool] = []
            for each in self._real:
                if isinstance(each, Tool):
                    tools.append(each)
                else:
                    tools += await stack.enter_async_context(each.open(run, workspace))
            yield mocked(tools, self._case, run.state.permissions.ask)


def mocked(tools: Sequence[Tool], case: Case, asked: Sequence[str]) -> list[Tool]:
    def stand_in(tool: Tool) -> Tool:
        if case.single_turn:
            return _stand_in(tool, [Mock(tool.name, NOT_RUN)])
        mocks = [mock for mock in case.mocks if mock.name == tool.name]
        return _stand_in(tool, mocks) if mocks else tool

    offered = [*tools, *_invented(tools, case.mocks)]
    require_known(asked, offered)
    return list(map(stand_in, offered))


def _invented(tools: Sequence[Tool], mocks: Sequence[Mock]) -> list[Tool]:
    names, invented = [tool.name for tool in tools], []
    for mock in mocks:
        if mock.name in names:
            continue
        if mock.description is None and mock.parameters is None:
            # A misspelt name would let the real tool run.
            raise SetupError(
                f"There is no tool {mock.name!r} to mock. There are: {', '.join(names) or 'none'}. "
                "To add one, give its mock a description and parameters."
            )
        parameters = mock.parameters or {"type": "object", "properties": {}}
        invented.append(Tool(mock.name, mock.description or "", parameters, dict))
        names.append(mock.name)
    return invented


def _stand_in(tool: Tool, mocks: Sequence[Mock]) -> Tool:
    def as_written(arguments: Json) -> Json:
        tool.validate(arguments)
        return arguments

    async def answer(**arguments: Any) -> Any:
        mock = next((each for each in mocks if has_arguments(arguments, each.arguments)), None)
        if mock is None:
            raise ToolError(f"{tool.name} has no result for these arguments.")
        if mock.error is not None:
            raise ToolError(mock.error)
        return mock.result

    return replace(tool, function=answer, safe_to_repeat=True, ask=False, _validate=as_written)
