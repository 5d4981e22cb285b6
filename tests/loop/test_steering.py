"""What the user says to a working run, and what the loop makes of a worker's habits."""

import asyncio
import itertools
import time

import pytest
from pydantic import BaseModel

from tests.support.cli import events, spawn, untildone, wait_until
from tests.support.server import ScriptedServer
from untildone import Agent, Budget, ToolContext, UntildoneError, tool
from untildone.core.errors import NotFound
from untildone.core.events import Delta
from untildone.core.messages import AssistantMessage
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call


def texts(request):
    return [message.text for message in request.messages]


async def test_message_reaches_the_next_step_after_the_results_and_only_once():
    async def look(context: ToolContext) -> str:
        await agent.tell(context.run, "Use metres.")
        return "3 feet"

    model = ScriptedModel([call("look"), "1 metre", "Welcome."])
    agent = Agent(model, [look])
    outcome = await agent.run("Measure it")
    await agent.resume(outcome.run, "Thanks")
    assert texts(model.requests[1])[-2:] == ["3 feet", "Use metres."]
    assert texts(model.requests[2]).count("Use metres.") == 1
    with pytest.raises(UntildoneError, match="untildone resume"):
        await agent.tell(outcome.run, "Too late")


async def test_message_that_comes_during_the_checks_is_not_passed_over():
    async def slow_check(attempt):
        if attempt.answer == "first":
            await agent.tell(attempt._run.id, "One more thing.")
        return True

    agent = Agent(ScriptedModel(["first", "second"]))
    assert (await agent.run("go", until=slow_check)).answer == "second"


@pytest.mark.slow
def test_another_process_tells_a_run_and_resume_replaces_its_checks(tmp_path):
    wait = call("shell", command="until test -e go; do sleep 0.05; done")
    with ScriptedServer([wait, "Done."]) as server:
        model = ["--model", "compatible:m", "--base-url", server.url, "--max-attempts", 1]
        working = spawn("run", "Wait", "--check", "false", *model, cwd=tmp_path)
        wait_until(lambda: server.count)
        [run] = [each.run for each in asyncio.run(Runtime().journal.runs())]
        assert untildone("tell", run, "Be brief.").returncode == 0
        (tmp_path / "go").touch()
        working.communicate()
    assert working.returncode == 4 and "Be brief." in server.requests[1].text
    flags = ["--check", "test $COLOUR = red", "--allow-env", "COLOUR", "--json"]
    assert events(untildone("resume", run, *flags, env={"COLOUR": "red"}))[-1]["status"] == "passed"


async def test_looking_for_what_is_not_there_is_no_error_streak():
    def find(name: str) -> str:
        raise NotFound(f"There is no {name}.")

    model = ScriptedModel([*(call("find", name=name) for name in "abcdef"), "None exists."])
    assert (await Agent(model, [find]).run("go")).status == "answered"


@pytest.mark.parametrize(
    ("result", "in_tool", "in_model", "reason"),
    [
        ("same", 0.55, 0, None),
        ("running", 0, 0.55, None),
        ("same", 0, 0.55, "stuck"),
        ("running", 0, 0, "stuck"),
    ],
)
async def test_polling_that_takes_time_is_not_being_stuck(result, in_tool, in_model, reason):
    def status() -> str:
        time.sleep(in_tool)
        return result

    model = ScriptedModel([*[call("status")] * 6, "It is over."], delay=in_model)
    assert (await Agent(model, [status]).run("go")).reason == reason


async def test_trimming_keeps_the_plan_and_all_that_the_user_said():
    pages = itertools.count()
    opening = [
        "Hello.",
        "Noted.",
        call("update_plan", items=[{"text": "Count the herons"}]),
        call("ask_user", question="Where?"),
    ]

    def read(page: int) -> str:
        return f"page {page} " + "lorem ipsum " * 100

    def script(request):
        if request.purpose == "summary":
            return "I have read many pages."
        return opening.pop(0) if opening else call("read", page=next(pages))

    model = ScriptedModel(script, context=4000)
    agent = Agent(model, [read, "plan", "ask_user"], budget=Budget(steps=80))
    run = (await agent.run("Hi")).run
    for message in ("Never touch db.sql", "Survey the lake", "On the north shore"):
        await agent.resume(run, message)
    seen = "".join(texts(model.requests[-1]))
    assert "I have read many pages." in seen
    for words in ("Never touch db.sql", "Survey the lake", "north shore", "Count the herons"):
        assert words in seen


class Place(BaseModel):
    city: str
    stops: list[int] = []


async def test_json_in_a_string_is_read_only_where_the_schema_wants_no_text():
    got = []

    def ship(to: Place | None, via: list[Place], note: str, either: str | Place) -> None:
        got.extend([to, via, note, either])

    oslo = '{"city": "Oslo"}'
    given = {"to": '{"city": "Oslo", "stops": "[1]"}', "via": [oslo], "note": oslo, "either": oslo}
    await Agent(ScriptedModel([call("ship", **given), "Done."]), [tool(ship)]).run("go")
    assert got == [Place(city="Oslo", stops=[1]), [Place(city="Oslo")], oslo, oslo]


async def test_reply_of_white_space_is_not_sent_back():
    model = ScriptedModel([" \n", "Hello."])
    assert (await Agent(model).run("go")).answer == "Hello."
    assert not any(isinstance(each, AssistantMessage) for each in model.requests[1].messages)


@pytest.mark.parametrize("budget", [Budget(tokens=5_000), Budget(usd=0.005)])
async def test_reply_that_never_ends_is_cut_at_the_limit(budget):
    class Endless(ScriptedModel):
        async def reply(self, request, emit):
            for _ in range(10**5):
                emit(Delta("word "))
            raise AssertionError("It was never cut.")

    outcome = await Agent(Endless([], price=(1, 1))).run("go", budget=budget)
    assert outcome.status == "stopped" and 4_900 < outcome.usage.output_tokens <= 5_000
