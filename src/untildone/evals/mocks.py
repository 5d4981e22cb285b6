"""An agent's tools, with those that a case mocks replaced."""

import contextlib
import unicodedata
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from untildone.agents.live import require_known
from untildone.core.errors import SetupError, ToolError
from untildone.core.messages import Json
from untildone.core.tool import Tool, ToolSet, ToolSetContext, ToolSetSpec
from untildone.evals.calls import Mock, has_arguments
from untildone.evals.case import Case
from untildone.tools.ask_user import ask_user
from untildone.tools.pyfile import PythonFile

NOT_RUN = "Not run: only the choice of tools is graded."


class MockedTools:
    """The model sees the same names, descriptions and parameters as without the mocks."""

    spec = ToolSetSpec()  # a trial is restored from the agent's spec and the case
    needs_workspace = False

    def __init__(self, real: Sequence[Tool | ToolSet], case: Case) -> None:
        self._real = real
        self._case = case

    @contextlib.asynccontextmanager
    async def open(self, context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
        async with contextlib.AsyncExitStack() as stack:
            tools: list[Tool] = []
            for each in self._real:
                if isinstance(each, Tool):
                    tools.append(each)
                else:
                    tools += await stack.enter_async_context(each.open(context))
            yield mocked(tools, self._case, context.run.state.permissions.ask)


def mocked(tools: Sequence[Tool], case: Case, asked: Sequence[str]) -> list[Tool]:
    def stand_in(tool: Tool) -> Tool:
        if case.single_turn:
            return _stand_in(tool, [Mock(tool.name, NOT_RUN)])
        mocks = [mock for mock in case.mocks if mock.name == tool.name]
        return _stand_in(tool, mocks) if mocks else tool

    offered = [*tools, *_invented(tools, case.mocks)]
    require_known(asked, offered)
    _require_well_spelt(case, [tool.name for tool in offered])
    return list(map(stand_in, offered))


def known_tools(sources: Sequence[Tool | ToolSet]) -> list[Tool] | None:
    """None where a set has to be opened to tell, which a trial does before its first request."""
    tools: list[Tool] = []
    for each in sources:
        if isinstance(each, Tool):
            tools.append(each)
        elif isinstance(each, PythonFile):
            tools += each.tools
        elif each.spec.set == ask_user.name:
            tools.append(ask_user)
        else:
            return None
    return tools


def _require_well_spelt(case: Case, names: Sequence[str]) -> None:
    """A case may name another agent's tool. A slip would forbid nothing, and so always pass."""
    by_plain_name = {name.casefold(): name for name in names}
    for call in (*case.calls, *case.forbidden):
        plain = unicodedata.normalize("NFKC", call.name).casefold()
        if call.name not in names and (near := get_close_matches(plain, by_plain_name, 1, 0.85)):
            meant = by_plain_name[near[0]]
            raise SetupError(f"There is no tool {call.name!r}. Did you mean {meant}?")
        if not call.name.isascii():
            raise SetupError(
                f"There is no tool {call.name!r}: a tool's name is ASCII, with no accent."
            )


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

    return replace(
        tool, function=answer, safe_to_repeat=True, ask=False, _validate=as_written, _delegate=None
    )
