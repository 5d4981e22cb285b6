"""Tools and results as real servers give them."""

import asyncio
import base64
import json
import socket
import sys

import jsonschema
import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

from tests.support.tooling import FAULTY_SERVER, children, results_of, stepping
from untildone import Agent
from untildone.core.errors import SetupError
from untildone.core.messages import ToolCall
from untildone.testing import ScriptedModel, call
from untildone.tools.mcp import McpServers
from untildone.tools.mcp.schemas import adapted

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()


def listing(*names, **schemas):
    schemas = {name: {"type": "object"} for name in names} | schemas
    return [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]


def serving(tools, **env):
    entry = {"command": sys.executable, "args": [FAULTY_SERVER], "auto_approve": True}
    env["TOOLS"] = json.dumps(tools)
    return McpServers.from_config({"mcpServers": {"notes": {**entry, "env": env}}})


def form(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
def test_a_union_at_the_root_becomes_one_object(union):
    forms = [form(kind={"const": "a"}, id=NUMBER), {"$ref": "#/$defs/named"}]
    schema = adapted({union: forms, "$defs": {"named": form(kind={"const": "b"}, name=TEXT)}})
    assert union not in schema and (schema["type"], schema["required"]) == ("object", ["kind"])
    kinds = {"anyOf": [{"const": "a"}, {"const": "b"}]}
    assert schema["properties"] == {"kind": kinds, "id": NUMBER, "name": TEXT}
    assert '[["kind","id"],["kind","name"]]' in schema["description"]


def test_all_of_at_the_root_is_joined_and_a_sound_schema_is_left_alone():
    assert adapted({"allOf": [form(a=TEXT), form(b=NUMBER)]}) == form(a=TEXT, b=NUMBER)
    sound = form(pattern={**TEXT, "pattern": "^a+$"}, items={"anyOf": [TEXT, NUMBER]})
    assert adapted(sound) == sound


def test_what_providers_refuse_moves_into_the_description():
    odd = form(
        name={**TEXT, "pattern": r"^\p{L}+$"}, tags={"type": "array"}, old={"required": True}
    )
    assert adapted(odd)["properties"] == {
        "name": {**TEXT, "description": r"(pattern: ^\p{L}+$)"},
        "tags": {"type": "array", "items": {}},
        "old": {"description": "(required: true)"},
    }


WORDS = st.sampled_from(
    (
        *["type", "properties", "required", "items", "anyOf", "oneOf", "allOf", "$ref", "$defs"],
        *["pattern", "enum", "description", "patternProperties", "dependencies", "object", "array"],
        *["string", "#", "#/$defs/type", "#/properties", "\\p{L}"],
    )
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=15,
)


@pytest.mark.slow
@given(st.dictionaries(WORDS, JSON, max_size=5))
def test_any_input_becomes_a_valid_schema_of_an_object(schema):
    result = adapted(schema)
    jsonschema.Draft202012Validator.check_schema(result)
    assert result["type"] == "object" and not result.keys() & {"anyOf", "oneOf", "allOf", "$ref"}


def test_a_union_that_refers_to_itself_is_read_quickly():
    schema = {"anyOf": [{"$ref": "#/$defs/a"}] * 30}
    assert adapted({**schema, "$defs": {"a": {**schema, **form(a=TEXT)}}})["properties"] == {
        "a": TEXT
    }


async def test_tools_with_odd_schemas_can_all_be_called():
    tools = listing(
        empty={},
        none=None,
        letters=form(name={**TEXT, "pattern": r"^\p{L}+$"}),
        either={"type": "object", "oneOf": [form(id=NUMBER), form(name=TEXT)]},
        remote=form(name={"$ref": "other.json#/name"}),
    )
    tools += [{"name": "bare", "outputSchema": form(absent=TEXT), "annotations": 3}, "no tool"]
    names = [each["name"] for each in tools[:-1]]
    calls = [ToolCall("", name, {"name": "Zoë"}) for name in names]
    results = await results_of([serving(tools)], *calls)
    assert [json.loads(each.text)["tool"] for each in results] == names


@pytest.mark.parametrize("order", [1, -1])
async def test_names_that_differ_only_in_a_dot_are_both_usable(order):
    servers, model = serving(listing(*["notes.list", "notes_list"][::order])), stepping()
    await Agent(model, [servers]).run("Go")
    [other] = {spec.name for spec in model.requests[0].tools} - {"notes_list"}
    results = await results_of([servers], call("notes_list"), call(other))
    assert [json.loads(each.text)["tool"] for each in results] == ["notes_list", "notes.list"]


async def test_structured_data_reaches_the_model_once():
    cases = [
        ([text("Found 1 row.")], {"rows": [7]}, 'Found 1 row.\n{"rows":[7]}'),
        ([], {"rows": []}, '{"rows":[]}'),
        ([text('{ "rows": [7] }')], {"rows": [7]}, '{ "rows": [7] }'),
        ([text("a"), text("b")], {"result": ["a", "b"]}, "a\nb"),
        ([text("7")], {"result": "7"}, "7"),
    ]
    calls = [call("get", result={"content": c, "structuredContent": data}) for c, data, _ in cases]
    results = await results_of([serving(listing("get"))], *calls)
    assert [each.text for each in results] == [shown for _, _, shown in cases]


async def test_a_picture_is_known_by_its_bytes():
    def image(data, label):
        return {"type": "image", "data": data, "mimeType": label}

    pdf = {"uri": "file:///a/bill.pdf", "blob": base64.b64encode(b"%PDF-1.7").decode()}
    content = [
        image(PNG, "image/jpeg"),
        image(f"data:image/png;base64,{PNG}", "png"),
        image(base64.b64encode(b"<svg/>").decode(), "image/png"),
        image("a", "image/gif"),
        image("", "image/png"),
        {"type": "resource", "resource": pdf},
    ]
    [result] = await results_of([serving(listing("get"))], call("get", result={"content": content}))
    assert [each.media_type for each in result.images] == ["image/png"] * 2
    assert result.text.count("cannot be shown") == 3 and result.files[0].name == "bill.pdf"


async def test_a_changed_list_is_offered_at_the_next_step_and_names_stay():
    model = stepping(call("a_b", tools=listing("a_b", "a.b", "new")), call("new"), call("a_b"))
    await Agent(model, [serving(listing("a.b", "old"))]).run("Go")
    before, after = ({spec.name for spec in each.tools} for each in model.requests[:2])
    assert before == {"a_b", "old"} and len(after) == 3 and {"a_b", "new"} < after
    assert [json.loads(each.text)["tool"] for each in model.results] == ["a.b", "new", "a.b"]


async def test_a_server_on_the_newest_protocol_is_asked_for_its_changes():
    remote = MCPServer("remote", log_level="CRITICAL")

    @remote.tool()
    async def log_in(context: Context) -> str:
        remote.add_tool(lambda: "Hello.", name="greet")
        await context.notify_tools_changed()
        return "Logged in."

    async def wait(turn: int) -> None:
        """On this protocol the notice comes apart from the call's result."""
        await asyncio.sleep(0.2)

    def script(request):
        if "greet" in (spec.name for spec in request.tools):
            return "It is there."
        return call("wait", turn=len(request.messages)) if request.messages[1:] else call("log_in")

    app = remote.streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        entry = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", "auto_approve": True}
        try:
            tools = [wait, McpServers.from_config({"remote": entry})]
            outcome = await Agent(ScriptedModel(script), tools).run("Go")
        finally:
            server.should_exit = True
            await task
    assert outcome.answer == "It is there."


async def test_kept_servers_serve_many_runs_and_stop_at_the_end():
    servers = serving(listing("get"))

    async def pid():
        return json.loads((await results_of([servers], call("get")))[0].text)["pid"]

    async with servers.kept():
        async with servers.kept():
            pids = {*await asyncio.gather(pid(), pid())}
        pids.add(await pid())
        assert [child.pid for child in children("mcp_server.py")] == list(pids)
    assert not children("mcp_server.py")
    assert await pid() not in pids and not children("mcp_server.py")


async def test_a_run_resumes_after_only_the_configs_white_space_has_changed(tmp_path):
    path, config = (
        tmp_path / "mcp.json",
        {"a": {"command": sys.executable, "args": [FAULTY_SERVER]}},
    )
    path.write_text(json.dumps(config))
    model = stepping(call("echo"))
    waiting = await Agent(model, [path]).run("Go")
    path.write_text(json.dumps(config, indent=4))
    assert (await Agent(model, [path]).approve(waiting.run)).status == "answered"


async def test_a_config_given_in_python_is_not_stored_and_its_tokens_may_change(home):
    first = serving(listing("get"), A_TOKEN="hush-hush-1", PLACE="somewhere-private")
    await results_of([first], call("get"))
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert first.spec.hash.encode() in stored
    assert b"hush-hush" not in stored and b"somewhere-private" not in stored
    assert serving(listing("get"), PLACE="somewhere-private", A_TOKEN="other").spec == first.spec
    assert serving(listing("get"), A_TOKEN="hush-hush-1", PLACE="elsewhere").spec != first.spec


@pytest.mark.parametrize("config", [{}, {"a": {"command": object()}}, {"mcpServers": {"a": {}}}])
def test_a_wrong_config_in_python_is_refused(config):
    with pytest.raises(SetupError, match="config"):
        McpServers.from_config(config)
