"""Waiting for a server, on a clock that only the pauses move."""

import asyncio
import json
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.models.kit import REQUEST, SPECS, agent_on, ask, on_every_protocol
from tests.support.server import Raw, Say, ScriptedServer, error, stream_of
from untildone import Agent, Budget
from untildone.core.errors import ContextOverflow, ModelError
from untildone.core.events import Progress
from untildone.models import model, wire
from untildone.testing import call, verdict

RECORDED = Path(__file__).parents[3] / "shared/outside/errors"
OVERLOADED = 'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'
OUTAGE = [
    error(529, "Overloaded"),
    error(503, "Unavailable"),
    error(429, "API rate limit exceeded"),
    error(429, "Too many tokens, please wait before trying again."),
    error(429, "Resource has been exhausted (e.g. check quota)."),
    Raw("<html><title>Bad gateway</title>", 502),
    Raw(OVERLOADED),
    Raw([": alive\n\n"], then="drop"),
]


@pytest.fixture
def pauses(monkeypatch):
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    clock = SimpleNamespace(time=lambda: sum(taken))
    fake = SimpleNamespace(sleep=sleep, get_running_loop=lambda: clock)
    monkeypatch.setattr(wire, "asyncio", fake)
    return taken


@on_every_protocol
async def test_worker_and_judge_each_outlast_an_outage_of_twelve_minutes(spec, pauses):
    def script(request):
        if sum(pauses) < (1440 if request.is_judge else 720):
            return OUTAGE[len(pauses) % len(OUTAGE)]
        if request.is_judge:
            return verdict(True, "Five.")
        return "Five." if request.results else call("add", a=2, b=3)

    with ScriptedServer(script) as server:
        events = [e async for e in agent_on(server, spec).stream("Go.", until="It names a number")]
    assert (events[-1].status, events[-1].usage.steps) == ("passed", 2)
    assert sum(pauses) >= 1440 and pauses[0] < 1 and max(pauses) <= wire.LONGEST_PAUSE
    shown = [e.label for e in events if isinstance(e, Progress) and "again in" in e.label]
    assert len(shown) == len(pauses) and f"{pauses[-1]:.1f} s" in shown[-1]


@pytest.mark.parametrize(("setting", "seconds"), [("", 900), ("60", 60)])
async def test_the_wait_has_an_end(pauses, monkeypatch, setting, seconds):
    monkeypatch.setenv("UNTILDONE_OUTAGE_SECONDS", setting)
    with ScriptedServer(lambda _: OUTAGE[5]) as server, pytest.raises(ModelError) as raised:
        await ask(server)
    assert seconds < sum(pauses) <= seconds + wire.LONGEST_PAUSE
    assert str(raised.value).endswith("Resume the run later. The server said (502): Bad gateway.")


@pytest.mark.parametrize("protocol", SPECS)
async def test_an_outage_that_strikes_in_the_middle_of_replies_is_outlasted(pauses, protocol):
    line = Raw([*stream_of(Say("The total is 1"), protocol)[:4], OVERLOADED])
    with ScriptedServer(lambda _: line if sum(pauses) < 600 else "Five.") as server:
        assert (await ask(server, SPECS[protocol])).message.text == "Five."


async def test_the_time_limit_ends_a_wait():
    with ScriptedServer(lambda _: error(529, "Overloaded", {"Retry-After": "600"})) as server:
        outcome = await agent_on(server).run("Go.", budget=Budget(seconds=0.5))
    assert (outcome.status, outcome.reason) == ("stopped", "time")


async def test_a_server_that_was_never_reached_fails_quickly(pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        outcome = await Agent(model("compatible:test", base_url=url)).run("Go.")
    assert outcome.status == "failed" and sum(pauses) < 1


async def test_a_port_that_only_hangs_up_is_not_waited_for(pauses):
    async with await asyncio.start_server(lambda _, w: w.close(), "127.0.0.1", 0) as rude:
        url = f"http://127.0.0.1:{rude.sockets[0].getsockname()[1]}/v1"
        with pytest.raises(ModelError, match="connection broke"):
            await model("compatible:test", base_url=url).reply(REQUEST, lambda _: None)
    assert sum(pauses) < 20


async def test_a_server_that_went_down_is_waited_for_by_another_model_on_it(pauses):
    with ScriptedServer(["Five."]) as server:
        await ask(server)
    with pytest.raises(ModelError, match=r"Resume the run later\. Connection refused"):
        await ask(server, "compatible:judge")
    assert sum(pauses) > 600


@pytest.mark.parametrize("protocol", SPECS)
@pytest.mark.parametrize("garbled", [False, True])
async def test_a_reply_that_keeps_breaking_is_paid_for_only_a_few_times(pauses, protocol, garbled):
    start = stream_of(Say("The total is 1"), protocol)[:4]
    line = Raw("data: [1\n\n") if garbled else Raw(start, then="drop")
    with ScriptedServer(lambda _: line) as server, pytest.raises(ModelError):
        await ask(server, SPECS[protocol])
    assert server.count == wire.TRIES


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        (error(429, "You exceeded your current quota", details=[{"retryDelay": "41s"}]), 41),
        (error(429, "Limit reached on tokens per day. Please try again in 7m12.5s."), 432.5),
        (error(429, "Rate limit reached. Please try again in 2500ms."), 2.5),
        (error(429, "Please retry after 20 seconds."), 20),
        (error(503, "Try again in 2 minutes"), 120),
        (error(429, "Slow down", metadata={"retry_after_seconds": 9}), 9),
        (error(429, "Try again in 1s", {"Retry-After": "300"}), 300),
        (Raw('data: {"error": {"message": "Please try again in 11.05s."}}\n\n'), 11.05),
    ],
)
async def test_a_delay_that_the_server_names_is_kept(pauses, line, seconds):
    with ScriptedServer([line, "Five."]) as server:
        await ask(server)
    assert seconds <= sum(pauses) <= seconds + 1


@pytest.mark.parametrize(
    "line",
    [
        error(429, "You exceeded your current quota, please check your plan and billing details."),
        error(429, "Retry in 9s.", details=[{"quotaId": "RequestsPerDayPerProject-FreeTier"}]),
        error(429, "Quota exceeded for metric: requests, limit: 0. Please retry in 9s."),
        error(429, "Rate limit exceeded: free-models-per-day"),
        error(429, "The usage limit has been reached"),
        error(429, "You have reached your weekly usage limit"),
        error(429, "Insufficient balance. Please recharge."),
        error(429, "Your team has used all available credits or reached its spending limit."),
        error(429, "Your quota has been exhausted. The quota will reset at 00:00."),
        error(400, "Your credit balance is too low to access the API."),
        error(402, "Payment required"),
    ],
)
async def test_a_spent_quota_is_not_tried_again(pauses, line):
    with ScriptedServer([line]) as server, pytest.raises(ModelError, match="is used up"):
        await ask(server)
    assert (server.count, pauses) == (1, [])


@pytest.mark.parametrize(
    "line",
    [
        error(501, "Not implemented"),
        error(503, "Closed", {"x-should-retry": "false"}),
        Raw('data: {"error": {"message": "Flagged", "code": "cyber_policy"}}\n\n'),
    ],
)
async def test_other_lasting_faults_are_not_tried_again(pauses, line):
    with ScriptedServer([line]) as server, pytest.raises(ModelError, match="refused"):
        await ask(server)
    assert (server.count, pauses) == (1, [])


@pytest.mark.skipif(not RECORDED.is_dir(), reason="the recordings are not here")
async def test_recorded_errors_of_gemini_and_ollama_cloud(pauses):
    # Gemini's compatible endpoint puts its error in a list.
    limit = json.dumps([json.loads((RECORDED / "error-chat-gemini-h1.json").read_text())])
    overflow = (RECORDED / "error-chat-ollamacloud-h1.json").read_text()
    with (
        ScriptedServer([Raw(limit, 429), Raw(overflow, 400)]) as server,
        pytest.raises(ContextOverflow),
    ):
        await ask(server)
    assert 48 <= sum(pauses) < 50
