"""Tool calls: validation, approval, journalled intent, and a result that the model can use."""

import contextlib
import itertools
import time
from collections.abc import Mapping, Sequence

from untildone.core import events as ev
from untildone.core.conversation import OUTCOME_UNKNOWN
from untildone.core.ending import Ending, Halt, together
from untildone.core.errors import FatalToolError, JournalError, StaleOwner, ToolError
from untildone.core.messages import Json, ToolCall
from untildone.core.run import Run
from untildone.core.text import cut, did_you_mean
from untildone.core.tool import Tool
from untildone.loop.invoking import StillRunning, as_result, invoke
from untildone.loop.worker import Worker

LONGEST_RESULT = 30_000
LONGEST_ERROR = 2_000
CONCURRENT_CALLS = 64


async def call_tools(run: Run, worker: Worker, calls: Sequence[ToolCall]) -> None:
    """Run the next call, and with it those that follow if they are all safe to overlap."""

    def may_overlap(call: ToolCall) -> bool:
        tool = worker.tools.get(call.name)
        return tool is not None and tool.safe_to_repeat and not tool.exclusive

    # One character a token leaves most of a small context for everything else.
    longest = min(LONGEST_RESULT, worker.model.context or LONGEST_RESULT)
    batch = list(itertools.takewhile(may_overlap, calls[:CONCURRENT_CALLS])) or calls[:1]
    foreign = any(call.name in worker.foreign_tools for call in batch)
    async with worker.recording(foreign, required=False):
        if len(batch) > 1:
            try:
                await together(call_tool(run, worker.tools, call, longest) for call in batch)
            except Halt:
                if run.state.conversation.fatal is None:  # else there is nothing to wait for
                    raise
        else:
            await call_tool(run, worker.tools, batch[0], longest)


async def call_tool(
    run: Run, tools: Mapping[str, Tool], call: ToolCall, longest: int = LONGEST_RESULT
) -> None:
    """Bring one call to its `ToolFinished`, or halt the run until a person decides."""
    began = time.monotonic()
    try:
        tool = _find(tools, call)
        arguments = tool.validate(call.arguments)
        if refusal := _refusal(run, tool, call, arguments):
            await run.record(ev.ToolFinished(call.id, call.name, refusal, "denied"))
            return
        intent = ev.ToolStarted(call.id, call.name, call.arguments, tool.safe_to_repeat)
        await run.record(intent, durable=not tool.safe_to_repeat)
        text, images = as_result(await invoke(run, tool, call.id, arguments, longest))
        finished = ev.ToolFinished(
            call.id, call.name, cut(text, longest), "ok", images, _since(began)
        )
    except StillRunning:
        raise Halt(Ending.waiting_for(*run.state.in_doubt())) from None
    except (JournalError, StaleOwner):
        raise
    except FatalToolError as error:
        detail = f"{call.name} failed: {error}"
        finished = ev.ToolFinished(call.id, call.name, detail, "fatal", seconds=_since(began))
    except Exception as error:
        text = _observation(call, error, longest)
        finished = ev.ToolFinished(call.id, call.name, text, "error", seconds=_since(began))
    await run.record(finished)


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


def _refusal(run: Run, tool: Tool, call: ToolCall, arguments: Json) -> str | None:
    """What to tell the model when a person says no. This halts while they have said nothing."""
    state = run.state
    pending_id = state.pending_id(call.id)
    if started := state.in_flight.get(call.id):
        if started.safe_to_repeat:
            return None
        decided = run.decision(ev.Pending(pending_id, "in_doubt", call.name, call.arguments))
        refusal = OUTCOME_UNKNOWN
    elif pending_id in state.decisions or _needs_approval(run, tool, pending_id, arguments):
        preview = _preview(tool, arguments)
        decided = run.decision(
            ev.Pending(pending_id, "approval", call.name, call.arguments, preview=preview)
        )
        refusal = "The user denied this call, so it was not run."
    else:
        return None
    if decided.allow:
        return None
    return f"{refusal} The user says: {decided.reason}" if decided.reason else refusal


def _needs_approval(run: Run, tool: Tool, pending_id: str, arguments: Json) -> bool:
    permissions = run.state.permissions
    if permissions.approve_all or tool.name in run.state.always_allowed:
        return False
    # A call that has been shown keeps waiting, whatever its predicate would say now.
    return pending_id in run.state.shown or tool.name in permissions.ask or tool.asks(arguments)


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
