"""Pictures and documents, from the user and from tools."""

import base64
import json

import pytest
from msgspec import structs

from tests.models.kit import REQUEST, SPECS, agent_on, ask, on_every_protocol
from tests.support.server import Raw, ScriptedServer, error
from untildone.core.errors import ModelError
from untildone.core.messages import (
    AssistantMessage,
    File,
    Image,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from untildone.models import model
from untildone.testing import call

GOOD, BAD, PDF = Image(b"\x89PNG good"), Image(b"\x89PNG bad"), File(b"%PDF-1.7", name="bill.pdf")


def holds(request, part):
    return base64.b64encode(part.data).decode() in request.text


def from_user(**attached):
    return structs.replace(REQUEST, messages=(UserMessage("Read this.", **attached),))


def from_tool(**attached):
    step = AssistantMessage(calls=(ToolCall("1", "now", {}),))
    result = ToolMessage("1", "now", "Here.", **attached)
    return structs.replace(REQUEST, messages=(*REQUEST.messages, step, result))


@on_every_protocol
@pytest.mark.parametrize("made", [from_user, from_tool])
async def test_attachments_are_sent_with_their_real_type(spec, made):
    files = (PDF, File(b"a,b", "text/csv", "rows.csv"))
    with ScriptedServer(["Ok."]) as server:
        await ask(server, spec, made(images=(Image(GOOD.data, "image/jpeg"),), files=files))
    [sent] = server.requests
    assert holds(sent, GOOD) and holds(sent, PDF) and "image/jpeg" not in sent.text
    assert all(w in sent.text for w in ("image/png", "application/pdf", "bill.pdf", "csv:\\na,b"))


@on_every_protocol
@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Could not process image"),
        error(400, "Invalid input"),
        error(500, "image input is not supported"),
        Raw('data: {"error": {"message": "Unreadable.", "code": "image_parse_error"}}\n\n'),
    ],
)
async def test_only_the_refused_picture_is_left_out_and_it_costs_one_request(spec, refusal):
    later = Image(b"\x89PNG later")
    shots, lines = iter([GOOD, BAD, later]), iter([*[call("shoot")] * 3, "Seen."])

    def shoot() -> list:
        """Take a picture."""
        return [f"Shot {server.count}.", next(shots)]

    with ScriptedServer(lambda r: refusal if holds(r, BAD) else next(lines)) as server:
        outcome = await agent_on(server, spec, tools=[shoot]).run("Go.")
    last = server.requests[-1]
    assert (outcome.answer, server.count) == ("Seen.", 5)
    assert holds(last, GOOD) and holds(last, later) and last.text.count("cannot be shown") == 1


@on_every_protocol
async def test_a_refused_document_leaves_the_picture_beside_it(spec):
    refusal = error(400, "The PDF specified was not valid.")
    with ScriptedServer(lambda r: refusal if holds(r, PDF) else "Ok.") as server:
        await ask(server, spec, from_tool(images=(GOOD,), files=(PDF,)))
    assert holds(server.requests[-1], GOOD) and "the document bill.pdf" in server.requests[-1].text


@on_every_protocol
async def test_a_picture_that_was_not_the_cause_is_sent_again(spec):
    request = from_tool(images=(GOOD,))
    with ScriptedServer([error(400, "Bad tier"), error(400, "Bad tier"), "Ok."]) as server:
        asked = model(spec, base_url=server.url)
        with pytest.raises(ModelError, match="Bad tier"):
            await asked.reply(request, lambda _: None)
        await asked.reply(request, lambda _: None)
    assert [holds(each, GOOD) for each in server.requests] == [True, False, True]


@pytest.mark.parametrize("protocol", SPECS)
@pytest.mark.parametrize(
    ("attached", "refusal", "said"),
    [
        ({"images": (GOOD,)}, error(500, "image input is not supported"), "cannot read.*an image"),
        ({"files": (PDF,)}, error(400, "unsupported content[].type"), "cannot read.*bill.pdf"),
        ({"files": (PDF,)}, error(400, "No."), "may not read.*bill.pdf"),
    ],
)
async def test_a_users_attachment_is_never_left_out(protocol, attached, refusal, said):
    with ScriptedServer([refusal]) as server, pytest.raises(ModelError, match=said):
        await ask(server, SPECS[protocol], from_user(**attached))
    assert server.count == 1 and "Read this." in json.dumps(server.requests)
