"""Running one tool's function under its time limit, and turning what it returns into text."""

import asyncio
from pathlib import Path

from untildone.core import threads
from untildone.core.conversation import OUTCOME_UNKNOWN
from untildone.core.errors import ToolError
from untildone.core.messages import Image, Json
from untildone.core.run import Run
from untildone.core.text import digest
from untildone.core.tool import Tool, ToolContext

# How long a cancelled tool gets to clean up.
_GRACE_SECONDS = 2.0


class StillRunning(Exception):
    """A call that is not safe to repeat ran out of time, and could not be stopped."""


async def invoke(run: Run, tool: Tool, call: str, arguments: Json, longest: int) -> object:
    if tool.context_parameter:
        folder = run.state.permissions.workspace
        context = ToolContext(
            run.id, call, digest(run.id, call), Path(folder) if folder else None, longest, run
        )
        arguments = {**arguments, tool.context_parameter: context}
    # In a task of its own, a tool that ignores cancellation cannot keep the run from stopping.
    task = asyncio.ensure_future(threads.call(tool.function, **arguments))
    try:
        await asyncio.wait([task], timeout=tool.timeout)
        in_time = task.done()
    finally:
        if task.cancel():
            task.add_done_callback(lambda late: late.cancelled() or late.exception())
            await asyncio.wait([task], timeout=_GRACE_SECONDS)
    if in_time:
        if task.cancelled():
            raise ToolError(f"{tool.name} was cancelled before it finished.")
        return task.result()
    late = f"{tool.name} timed out after {tool.timeout:g} s."
    if tool.safe_to_repeat:
        raise ToolError(f"{late} Ask it for less, or try another way.")
    if task.done() and threads.is_async(tool.function):
        raise ToolError(f"{late} {OUTCOME_UNKNOWN}")  # what it had sent may still arrive
    raise StillRunning


def as_result(value: object) -> tuple[str, tuple[Image, ...]]:
    """The text and pictures of a result. A list may mix pictures with anything else."""
    parts = value if isinstance(value, list | tuple) else [value]
    images = tuple(part for part in parts if isinstance(part, Image))
    if not images:
        return _as_text(value) or "(empty)", ()
    texts = [_as_text(part) for part in parts if not isinstance(part, Image)]
    return "\n".join(texts) or "(see the picture)", images


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return "Done."
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    from pydantic_core import to_json

    try:
        return to_json(value, fallback=str).decode()
    except ValueError:  # the tool did its work, so this must not look like its failure
        return repr(value)
