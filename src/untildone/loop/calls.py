"""Tool calls: validation, approval, journalled intent, and a result that the model can use."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from untildone.core import events as ev
from untildone.core import threads
from untildone.core.arguments import unquoted
from untildone.core.context import calling
from untildone.core.conversation import OUTCOME_UNKNOWN, USER_SAYS
from untildone.core.ending import Ending, Halt
from untildone.core.errors import (
    FatalToolError,
    JournalError,
    NotFound,
    SetupError,
    StaleOwner,
    ToolError,
    log_exception,
)
from untildone.core.messages import File, Image, Json, ToolCall, sorted_parts
from untildone.core.run import Run
from untildone.core.text import as_json, cut, did_you_mean, digest
from untildone.core.tool import Tool, ToolContext

LONGEST_RESULT = 30_000
LONGEST_ERROR = 2_000
EDITED = "The user changed the arguments to {arguments}."
# How long a cancelled tool gets to clean up.
_GRACE_SECONDS = 2.0


async def call_tool(
    run: Run, tools: Mapping[str, Tool], call: ToolCall, longest: int = LONGEST_RESULT
) -> None:
    """Bring one call to its `ToolFinished`, or halt the run until a person decides."""
    began, edited = time.monotonic(), None
    try:
        tool = _find(tools, call)
        if run.state.decisions and (edited := _edited(run, call)) is not None:
            call = structs.replace(call, arguments=edited)
        arguments = tool.validate(unquoted(call.arguments, tool.parameters))
        if refusal := _refusal(run, tool, call, arguments, longest):
            await run.record(ev.ToolFinished(call.id, call.name, refusal, "denied"))
            return
        intent = ev.ToolStarted(call.id, call.name, call.arguments, tool.safe_to_repeat)
        await run.record(intent, durable=not tool.safe_to_repeat)
        text, images, files = as_result(await invoke(run, tool, call.id, arguments, longest))
        finished = ev.ToolFinished(
            call.id, call.name, cut(text, longest), "ok", images, _since(began), files
        )
    except StillRunning:
        raise Halt(Ending.waiting_for(*run.state.in_doubt())) from None
    except (JournalError, StaleOwner):
        raise
    except FatalToolError as error:
        detail = f"{call.name} failed: {error}"
        finished = ev.ToolFinished(call.id, call.name, detail, "fatal", seconds=_since(began))
    except Exception as error:
        if not isinstance(error, ToolError):
            log_exception(f"The tool {call.name} raised, in run {run.id}.")
        text = _observation(call, error, longest)
        finished = ev.ToolFinished(
            call.id,
            call.name,
            text,
            "error",
            seconds=_since(began),
            not_found=isinstance(error, NotFound),
        )
    if edited is not None:
        notice = EDITED.format(arguments=as_json(edited))
        finished = structs.replace(finished, result=f"{notice}\n{finished.result}")
    await run.record(finished)


def checked_edit(tools: Iterable[Tool], pending: ev.Pending, changes: Mapping[str, Any]) -> Json:
    """A person's changes to a call as JSON. A slip is refused before it uses the approval up."""
    from pydantic_core import to_jsonable_python

    try:
        edit: Json = to_jsonable_python(dict(changes))
        for tool in tools:
            if tool.name == pending.tool and "/" not in pending.id:  # else it is a child's
                tool.validate(unquoted(pending.arguments | edit, tool.parameters))
    except (ToolError, TypeError, ValueError) as error:
        raise SetupError(f"These arguments do not fit {pending.tool}: {error}") from None
    return edit


def _edited(run: Run, call: ToolCall) -> Json | None:
    """The arguments that a person gave in place of the model's."""
    decided = run.state.decisions.get(run.state.pending_id(call.id))
    if decided and decided.arguments is not None:
        return decided.arguments
    return run.state.edited.get(call.id)


def _since(began: float) -> float:
    return round(time.monotonic() - began, 3)


def _find(tools: Mapping[str, Tool], call: ToolCall) -> Tool:
    if call.name not in tools:
        hint = did_you_mean(call.name[:80], tools)
        known = f"The tools are: {', '.join(tools)}." if tools else "Answer without a tool."
        raise ToolError(f"There is no tool named {cut(call.name, 80)!r}.{hint} {known}")
    if call.malformed is not None:
        raise ToolError(
            f"The arguments are not one valid JSON object: {cut(call.malformed, 200)}\n"
            "Call the tool again with valid JSON."
        )
    return tools[call.name]


def _refusal(run: Run, tool: Tool, call: ToolCall, arguments: Json, longest: int) -> str | None:
    """What to tell the model when a person says no. This halts while they have said nothing."""
    state = run.state
    pending_id = state.pending_id(call.id)
    if started := state.in_flight.get(call.id):
        if started.safe_to_repeat:
            return None
        decided = run.decision(ev.Pending(pending_id, "in_doubt", call.name, call.arguments))
        refusal = OUTCOME_UNKNOWN
    elif pending_id in state.decisions or _needs_approval(run, tool, call.id, arguments, longest):
        preview = _preview(tool, arguments)
        decided = run.decision(
            ev.Pending(pending_id, "approval", call.name, call.arguments, preview=preview)
        )
        refusal = "The user denied this call, so it was not run."
    else:
        return None
    if decided.allow:
        return None
    return f"{refusal} {USER_SAYS} {decided.reason}" if decided.reason else refusal


def _needs_approval(run: Run, tool: Tool, call: str, arguments: Json, longest: int) -> bool:
    permissions = run.state.permissions
    if permissions.approve_all or tool.name in run.state.always_allowed:
        return False
    # A call that has been shown keeps waiting, whatever its predicate would say now.
    if run.state.pending_id(call) in run.state.shown or tool.name in permissions.ask:
        return True
    return bool(tool.ask) and tool.asks(arguments, _context(run, call, longest))


def _context(run: Run, call: str, longest: int) -> ToolContext:
    folder = run.state.permissions.workspace
    return ToolContext(
        run.id, call, digest(run.id, call), Path(folder) if folder else None, longest, run
    )


def _preview(tool: Tool, arguments: Json) -> str:
    # The arguments are shown in any case, and the call itself will report what is wrong.
    with contextlib.suppress(Exception):
        return cut(tool.preview(arguments), LONGEST_RESULT) if tool.preview else ""
    return ""


def _observation(call: ToolCall, error: Exception, longest: int) -> str:
    if isinstance(error, ToolError):
        return cut(f"Error: {error}", longest)
    cause = cut(f"{type(error).__name__}: {error}", min(longest, LONGEST_ERROR))
    return f"Error: {call.name} raised {cause}\nChange the arguments, or try another way."


class StillRunning(Exception):
    """A call that is not safe to repeat ran out of time, and could not be stopped."""


async def invoke(run: Run, tool: Tool, call: str, arguments: Json, longest: int) -> object:
    if tool.context_parameter:
        arguments = {**arguments, tool.context_parameter: _context(run, call, longest)}

    async def call_function() -> object:
        with calling(run, call, repeatable=tool.safe_to_repeat):
            return await threads.call(tool.function, **arguments)

    # In a task of its own, a tool that ignores cancellation cannot keep the run from stopping.
    task = asyncio.ensure_future(call_function())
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


def as_result(value: object) -> tuple[str, tuple[Image, ...], tuple[File, ...]]:
    """The parts of a result. A list may mix pictures and documents with anything else."""
    parts = value if isinstance(value, list | tuple) else [value]
    images, files = sorted_parts(parts)
    if not images and not files:
        return _as_text(value) or "(empty)", (), ()
    texts = [_as_text(part) for part in parts if not isinstance(part, Image | File)]
    return "\n".join(texts) or f"(see the {'picture' if images else 'document'})", images, files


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
