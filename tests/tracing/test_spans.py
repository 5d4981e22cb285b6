import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from tests.support.cli import untildone
from tests.support.server import ScriptedServer
from tests.support.site import Site, page
from untildone import Agent
from untildone.core.errors import SetupError
from untildone.core.run import taps
from untildone.testing import ScriptedModel, call, verdict


@pytest.fixture
def spans(monkeypatch):
    """The spans of a program that has set up OpenTelemetry itself."""
    exporter, provider, before = InMemorySpanExporter(), TracerProvider(), list(taps)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)
    monkeypatch.setenv("UNTILDONE_TRACE", "1")
    yield exporter.get_finished_spans
    taps[:] = before


def look_up(word: str) -> str:
    if word == "private-fault":
        raise ValueError(word)
    return "private-result"


async def private_run():
    script = [
        [call("look_up", word="private-word"), call("look_up", word="private-fault")],
        "private-answer",
        verdict(True, "private-result", feedback="private-feedback"),
    ]
    with ScriptedServer(script) as server:
        agent = Agent("compatible:m", [look_up], base_url=server.url, instructions="private-rule")
        return await agent.run("private-task", until="private-criterion")


async def test_run_is_one_trace_by_the_conventions_with_no_content(spans):
    outcome = await private_run()
    *inner, root = spans()
    assert [span.name for span in spans()] == [
        *("chat m", "execute_tool look_up", "execute_tool look_up", "chat m", "chat m"),
        *("check", "invoke_agent"),
    ]
    assert {span.parent.span_id for span in inner} == {root.context.span_id}
    assert root.attributes["gen_ai.conversation.id"] == outcome.run
    assert root.attributes["untildone.status"] == "passed"
    assert inner[0].kind is SpanKind.CLIENT
    assert dict(inner[0].attributes).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "compatible"),
        ("gen_ai.request.model", "m"),
        ("gen_ai.usage.input_tokens", 100),
        ("gen_ai.usage.output_tokens", 10),
        ("server.address", "127.0.0.1"),
    }
    assert [s.status.status_code for s in inner[1:3]] == [StatusCode.UNSET, StatusCode.ERROR]
    assert "private" not in "".join(span.to_json() for span in spans())


async def test_content_is_there_when_asked_for(spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    await private_run()
    _, tool, _, second, *_ = (span.attributes for span in spans())
    assert tool["gen_ai.tool.call.result"] == "private-result"
    roles = [message["role"] for message in json.loads(second["gen_ai.input.messages"])]
    assert roles == ["user", "assistant", "tool", "tool"]
    [answer] = json.loads(second["gen_ai.output.messages"])
    assert answer["parts"] == [{"type": "text", "content": "private-answer"}]


async def test_wait_for_a_person_ends_the_span_and_the_resume_has_its_own(spans):
    model = ScriptedModel([call("look_up", word="a"), "Done"])
    agent = Agent(model, [look_up], ask=["look_up"])
    await agent.approve((await agent.run("Go")).run)
    runs = [span.attributes for span in spans() if span.name == "invoke_agent"]
    assert [run["untildone.status"] for run in runs] == ["waiting", "answered"]
    assert len({run["gen_ai.conversation.id"] for run in runs}) == 1


async def test_child_agent_is_inside_the_call_that_started_it(spans):
    helper = Agent(ScriptedModel(["Found"])).as_tool("helper", "Helps.")
    await Agent(ScriptedModel([call("helper", task="Find"), "Done"]), [helper]).run("Go")
    child, _ = (span for span in spans() if span.name == "invoke_agent")
    [tool] = (span for span in spans() if span.name == "execute_tool helper")
    assert child.parent.span_id == tool.context.span_id


@pytest.mark.parametrize("setting", ["", "0", "off"])
async def test_nothing_is_traced_unless_asked(spans, monkeypatch, setting):
    monkeypatch.setenv("UNTILDONE_TRACE", setting)
    await Agent(ScriptedModel(["Done"])).run("Go")
    assert spans() == ()


async def test_unknown_setting_is_an_error(monkeypatch):
    monkeypatch.setenv("UNTILDONE_TRACE", "jaeger")
    with pytest.raises(SetupError, match="otlp or console"):
        await Agent(ScriptedModel(["Done"])).run("Go")


@pytest.mark.slow
def test_command_sends_its_spans_to_a_collector_before_it_exits():
    with Site({"/v1/traces": page(b"")}) as collector, ScriptedServer(["Done"]) as server:
        result = untildone(
            *("run", "Go", "--tools", "none", "--model", "compatible:m", "--base-url", server.url),
            env={"UNTILDONE_TRACE": "otlp", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url},
        )
    assert result.returncode == 0, result.stderr
    batches = [ExportTraceServiceRequest.FromString(r.body) for r in collector.requests]
    sent = [span.name for b in batches for span in b.resource_spans[0].scope_spans[0].spans]
    assert sent == ["chat m", "invoke_agent"]
