"""What the tests of the wire protocols share."""

import json

import pytest

from tests.models.react.toolbox import add, get_text_length, now, run_python
from untildone import Agent
from untildone.core.messages import Request, UserMessage
from untildone.models import model, wire
from untildone.models.chat_draft import ChatDraft
from untildone.models.faults import Fault
from untildone.models.messages import MessagesDraft
from untildone.models.responses import ResponsesDraft

SPECS = {"chat": "compatible:test", "responses": "openai:test", "messages": "anthropic:test"}
DRAFTS = {"chat": ChatDraft, "responses": ResponsesDraft, "messages": MessagesDraft}
on_every_protocol = pytest.mark.parametrize("spec", SPECS.values())
TOOLS = [get_text_length, add, now, run_python]
REQUEST = Request("Be brief.", (UserMessage("Go."),), tuple(each.spec for each in TOOLS))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(wire, "FIRST_PAUSE", 0.001)


def agent_on(server, spec="compatible:test", *, tools=TOOLS, output=None, **settings):
    return Agent(model(spec, base_url=server.url, **settings), tools=tools, output=output)


async def ask(server, spec="compatible:test", request=REQUEST, seen=None, **settings):
    emit = (seen if seen is not None else []).append
    return await model(spec, base_url=server.url, **settings).reply(request, emit)


def read(chunks, protocol="chat"):
    """The reply or the kind of fault, and the deltas on the way."""
    deltas = []
    draft = DRAFTS[protocol](SPECS[protocol], REQUEST, deltas.append)
    try:
        for chunk in chunks:
            draft.feed(chunk.encode() if isinstance(chunk, str) else chunk)
        draft.close()
        return draft.reply(), deltas
    except Fault as fault:
        return fault.kind, deltas


def chat_stream(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    events = [json.dumps({"choices": [choice]}) for choice in choices]
    return "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))


def calls_of(message):
    return [{"name": call.name, "args": call.arguments} for call in message.calls]
