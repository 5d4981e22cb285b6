import asyncio
import threading

import pytest

from untildone import Agent, Budget, FatalToolError, Image, ToolContext, tool
from untildone.core import secrets
from untildone.core.messages import AssistantMessage, Reply, ToolCall, ToolMessage
from untildone.testing import ScriptedModel, call


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


def results(model):
    return [m for m in model.requests[-1].messages if isinstance(m, ToolMessage)]


async def observed(line, *tools):
    model = ScriptedModel([line, "ok"])
    outcome = await Agent(model, tools).run("go")
    assert outcome.status == "answered", outcome.detail
    return [result.text for result in results(model)]


async def test_safe_calls_overlap_and_their_results_keep_call_order():
    second_done = asyncio.Event()

    @tool(safe_to_repeat=True, timeout=20)
    async def step(name: str) -> str:
        await second_done.wait() if name == "first" else second_done.set()
        return name

    calls = [call("step", name="first"), call("step", name="second")]
    assert await observed(calls, step) == ["first", "second"]


async def test_unsafe_calls_never_overlap():
    log = []

    async def edit(name: str) -> None:
        log.append(f"{name} in")
        await asyncio.sleep(0.01)
        log.append(f"{name} out")

    await observed([call("edit", name="a"), call("edit", name="b")], edit)
    assert log == ["a in", "a out", "b in", "b out"]


async def test_blocking_tool_holds_up_no_other_run():
    released = threading.Event()

    def block() -> bool:
        return released.wait(30)

    def release() -> None:
        released.set()

    blocked, _ = await asyncio.gather(
        observed(call("block"), block), observed(call("release"), release)
    )
    assert blocked == ["true"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (call("ad", a=1, b=2), "Did you mean add?"),
        (call("add", a="several"), "b: Field required"),
        (ToolCall("c", "add", {}, malformed='{"a": 1'), "valid JSON"),
    ],
)
async def test_bad_call_tells_the_model_how_to_mend_it(line, advice):
    assert advice in (await observed(line, add))[0]


@pytest.mark.parametrize(
    "error",
    [KeyError("k"), SystemExit(3), StopIteration(), TimeoutError(), ValueError("x" * 99999)],
)
async def test_exception_becomes_a_short_observation(error):
    def broken() -> None:
        raise error

    [text] = await observed(call("broken"), broken)
    assert text.startswith("Error: broken raised") and len(text) < 2500


async def test_fatal_error_ends_the_run_without_another_call():
    def quota() -> None:
        raise FatalToolError("the quota is gone")

    model = ScriptedModel([[call("quota"), call("add", a=1, b=1)], "ok"])
    events = [event async for event in Agent(model, [quota, add]).stream("go")]
    assert events[-1].status == "failed" and "the quota is gone" in events[-1].detail
    assert [event.name for event in events if event.type == "tool_started"] == ["quota"]
    assert len(model.requests) == 1


async def test_time_out_that_stopped_the_tool_is_an_observation():
    @tool(timeout=0.05)
    async def slow() -> None:
        await asyncio.sleep(60)

    assert "timed out after 0.05 s" in (await observed(call("slow"), slow))[0]


async def test_unsafe_call_that_cannot_be_stopped_is_in_doubt():
    released = threading.Event()

    @tool(timeout=0.05)
    def send() -> None:
        released.wait(30)

    model = ScriptedModel([call("send"), "ok"])
    agent = Agent(model, [send])
    outcome = await agent.run("go")
    released.set()
    assert (outcome.status, outcome.reason) == ("waiting", "in_doubt")
    assert (await agent.deny(outcome.run)).status == "answered"
    assert "outcome is unknown" in results(model)[0].text


async def test_huge_result_is_cut_with_a_note():
    [text] = await observed(call("dump"), tool(lambda: "a" + "x" * 10**6 + "z", name="dump"))
    assert len(text) < 31_000 and "characters left out" in text
    assert text[0] + text[-1] == "az"


async def test_results_of_any_type_become_text_and_pictures():
    model = ScriptedModel([[call("data"), call("shot")], "ok"])
    data = tool(lambda: {"n": {1}, "o": 2**70}, name="data")
    await Agent(model, [data, tool(lambda: ["page", Image(b"png")], name="shot")]).run("go")
    assert [(r.text, r.images) for r in results(model)] == [
        ('{"n":[1],"o":1180591620717411303424}', ()),
        ("page", (Image(b"png"),)),
    ]


async def test_keys_and_lone_surrogates_do_not_reach_the_journal(home):
    secrets.remember("sk-very-secret-key")
    leak = tool(lambda: "KEY=sk-very-secret-key \udc80", name="leak")
    assert await observed(call("leak"), leak) == ["KEY=[key removed] ?"]
    assert not any(b"sk-very-secret-key" in file.read_bytes() for file in home.iterdir())


async def test_reused_and_unsafe_call_ids_are_replaced():
    same = [ToolCall(id, "add", {"a": n, "b": 0}) for n, id in enumerate(["c", "c", "; rm"])]
    model = ScriptedModel([same, ToolCall("c", "add", {"a": 3, "b": 0}), "ok"])
    await Agent(model, [add]).run("go")
    assert [result.text for result in results(model)] == ["0", "1", "2", "3"]
    assert len({result.call for result in results(model) if result.call.isalnum()}) == 4


async def test_calls_of_an_unusable_reply_do_not_run():
    cut_off = Reply(AssistantMessage(calls=(call("add", a=1, b=1),)), problem="It was cut off.")
    assert await observed(cut_off, add) == []


async def test_idempotency_key_is_the_same_when_a_call_is_run_again():
    keys = []

    async def charge(context: ToolContext) -> None:
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            await asyncio.sleep(60)

    agent = Agent(ScriptedModel([call("charge"), call("charge"), "ok"]), [charge])
    stopped = await agent.run("go", budget=Budget(seconds=1))
    assert (stopped.reason, stopped.pending[0].reason) == ("time", "in_doubt")
    await agent.approve(stopped.run, budget=Budget(seconds=100))
    assert keys[0] == keys[1] != keys[2]
