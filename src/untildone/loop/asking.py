"""One step: a request to the worker model."""

import re

from msgspec import structs

from untildone.core import events as ev
from untildone.core.budget import Usage
from untildone.core.errors import ContextOverflow
from untildone.core.messages import Reply, ToolCall
from untildone.core.run import Run
from untildone.core.spending import spend
from untildone.core.state import RunState
from untildone.loop.trimming import fit_context, recover_from_overflow
from untildone.loop.worker import Worker

EMPTY_REPLY = "Your reply was empty. Call a tool, or give your answer."
# People paste call ids into a shell to approve them.
_PLAIN_ID = re.compile(r"\w[\w.:-]{0,63}", re.ASCII)


async def configure(run: Run, worker: Worker) -> None:
    """Journal what requests are made of, so that each can be rebuilt from the events alone."""
    setup = ev.Configured(
        worker.model.settings,
        worker.system,
        tuple(tool.spec for tool in worker.tools.values()),
        worker.output.schema if worker.output else None,
    )
    current = run.state.conversation.setup
    if current is None or structs.replace(current, run="", seq=0, at=0.0) != setup:
        await run.record(setup)


async def ask_model(run: Run, worker: Worker) -> None:
    talk = run.state.conversation

    def as_event(reply: Reply, usage: Usage, seconds: float) -> ev.Event:
        message = structs.replace(reply.message, calls=_with_sound_ids(run.state, reply))
        return ev.Replied(message, usage, _problem(worker, reply), reply.protocol, seconds)

    await fit_context(run, worker.model)
    try:
        await spend(run, worker.model, talk.request(), talk.tokens, as_event)
    except ContextOverflow as overflow:
        await recover_from_overflow(run, worker.model, overflow)


def _problem(worker: Worker, reply: Reply) -> str | None:
    if reply.problem or reply.message.calls:
        return reply.problem
    if not reply.message.text.strip():
        return EMPTY_REPLY
    return worker.output.problem(reply.message.text) if worker.output else None


def _with_sound_ids(state: RunState, reply: Reply) -> tuple[ToolCall, ...]:
    """Decisions and results go by call id, and servers leave ids out or use them again."""
    calls: dict[str, ToolCall] = {}
    for number, call in enumerate(reply.message.calls):
        taken = call.id in calls or call.id in state.conversation.call_ids
        if taken or not _PLAIN_ID.fullmatch(call.id):
            # Nine letters and digits, which is all that Mistral takes.
            call = structs.replace(call, id=f"s{state.seq:05}c{number:02}")
        calls[call.id] = call
    return tuple(calls.values())
