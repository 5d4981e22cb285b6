"""A to-do list that the worker keeps, and the front ends show."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from untildone.core.events import Noted
from untildone.core.tool import Tool, ToolContext, ToolSetContext, tool

NEEDS_WORKSPACE = False


class Item(BaseModel, extra="forbid", str_strip_whitespace=True):
    text: Annotated[str, Field(min_length=1, max_length=300)]
    status: Literal["todo", "doing", "done"] = "todo"


@tool(safe_to_repeat=True)
async def update_plan(
    items: Annotated[list[Item], Field(max_length=50)], context: ToolContext
) -> str:
    """Keep a to-do list for a task of several steps. Give the whole list each time."""
    await context._run.record(Noted("plan", "items", [item.model_dump() for item in items]))
    left = [item for item in items if item.status != "done"]
    summary = f"The plan has {len(items) - len(left)} of {len(items)} items done."
    return f"{summary} Next: {left[0].text}" if left else summary


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    yield [replace(update_plan, exclusive=True)]
