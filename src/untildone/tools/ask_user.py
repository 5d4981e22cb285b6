"""Lets the worker put a question to the user. The run waits until there is a reply."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from untildone.core.tool import Tool, ToolContext, ToolSetContext, tool

NEEDS_WORKSPACE = False


@tool(safe_to_repeat=True)
async def ask_user(question: str, context: ToolContext) -> str:
    """Ask the user for something that only they know."""
    return context._run.ask(context.call, question)


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    yield [replace(ask_user, exclusive=True)]
