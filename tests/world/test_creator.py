import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.world.creator import FORWARDER, Script, agent, lived, texts
from untildone.world.likeness import Likeness
from untildone.world.source import code_in, is_created, shipped_template
from untildone.world.spec import spec_of

TEMPLATE = shipped_template()


def feedback(model):
    said = [message for request in model.requests for message in request.messages]
    return "\n".join(m.text for m in said if getattr(m, "origin", "") == "feedback")


async def test_free_code_with_new_logic_runs():
    code = agent(
        """
        replies = await asyncio.gather(*[ctx.ask(str(n * n)) for n in range(3)])
        return json.dumps([reply.upper() for reply in replies])
        """,
        top="import asyncio, json",
    )
    outcome, _ = await lived(Script(default=f"Here:\n```python\n{code}```\nEnjoy!"), agents=1)
    assert json.loads(texts(outcome)["agent1"]) == [f"AGENT1 ON <{n}>" for n in (0, 1, 4)]
    assert (outcome.status, outcome.output.agents[0].way) == ("answered", "code")


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        ("class Agent(:", "SyntaxError"),
        ("x = 1", "class named Agent"),
        (FORWARDER.replace("async def", "def").replace("await ", ""), "async def handle"),
        (FORWARDER.replace("system_message", "other"), "system_message"),
        (agent("return 1 / 0"), "ZeroDivisionError: division by zero (line 5)"),
        (agent("return ctx.ask(message)"), "must be a str, not coroutine. Is an await missing?"),
        (agent("return await ctx.ask(3)"), "must be a str"),
        (agent("return await ctx.send(ctx.peers()[0], 'x')"), "with no peers: IndexError"),
        (agent("return 'a' if ctx.random() < 0.99 else nope"), "NameError"),
        (agent(top="import socket"), "No module named 'socket'"),
        ("# A new agent!\n" + TEMPLATE.replace("idea: str", "idea"), "near copy of the template"),
        ("x = " + "(" * 5000 + ")" * 5000, "parenthes"),
        (agent() + "#" * 20_000, "over 20,000 characters"),
    ],
    ids=lambda value: value[:20],
)
async def test_bad_code_is_repaired_through_feedback(bad, told):
    outcome, model = await lived(Script({"agent1": [bad, FORWARDER]}), agents=1)
    assert told in feedback(model)
    [made] = outcome.output.agents
    assert (made.way, made.attempts) == ("code", 2)


async def test_of_twins_made_at_the_same_time_one_is_sent_back():
    twin = agent(persona="You are a twin")
    outcome, model = await lived(Script(default=[twin, FORWARDER]), agents=4)
    assert sorted(each.attempts for each in outcome.output.agents) == [1, 2, 2, 2]
    assert "near copy of agent" in feedback(model)


async def test_a_model_that_cannot_write_code_falls_back_to_the_spec():
    outcome, _ = await lived(Script({"agent2": "I cannot."}))
    assert [each.way for each in outcome.output.agents] == ["code", "spec"]
    assert "agent2" in outcome.output.agents[1].system_message
    assert "1 as free code and 1 as a spec" in outcome.answer
    assert all(texts(outcome).values())


async def test_an_agent_that_cannot_be_made_leaves_the_world_unmet_and_the_rest_alive():
    outcome, _ = await lived(Script({"agent2": "I cannot."}), agents=3, make="code")
    assert (outcome.status, list(texts(outcome))) == ("unmet", ["agent1", "agent3"])
    assert "SyntaxError" in outcome.output.unmade["agent2"]


async def test_a_spec_fills_in_the_users_own_template(tmp_path):
    file = tmp_path / "poet.py"
    source = agent("return (await ctx.ask(message)).upper()", "You are a poet, naïve")
    file.write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
    outcome, _ = await lived(Script(), agents=1, template=file, make="spec")
    assert texts(outcome) == {"agent1": "AGENT1 ON <GO>"}


@given(st.text(min_size=2), st.lists(st.text(min_size=2), min_size=1, max_size=2))
def test_what_a_spec_holds_stays_data(text, sectors):
    spec = spec_of(TEMPLATE)
    rendered = spec.rendered({**spec.example, "persona": text, "sectors": sectors})
    tidied = {"persona": text.strip(), "sectors": [sector.strip() for sector in sectors]}
    assert type(spec)(rendered).example == {**spec.example, **tidied}
    assert ast.dump(ast.parse(rendered).body[-1].body[-1]) == ast.dump(
        ast.parse(TEMPLATE).body[-1].body[-1]
    )


@pytest.mark.parametrize(
    "reply",
    [
        "{}",
        "```python\n{}```",
        "Sure:\n\n```py\n{}\n```\nUse it so:\n```\nrun()\n```",
        "```\n{}",
        "~~~python\n{}~~~",
        "```python\nclass Agent: ...\n```\nIn full:\n```python\n{}```",
    ],
)
def test_code_is_found_among_fences_and_words(reply):
    code = agent('return "```".join(["a", "b"])')
    assert code_in(reply.format(code)) == code
    assert code_in(reply.format(code).replace("\n", "\r\n")) == code


@given(st.text())
def test_any_reply_is_read_without_an_error(reply):
    assert not is_created(code_in(reply))


@pytest.mark.parametrize(
    ("old", "new", "near"),
    [
        ("idea", "idea", True),
        (
            "peer =",
            "# a remark with many new words in it, which say nothing\n            peer =",
            True,
        ),
        ("0.5", "0.9", True),
        ("creative", "bold", True),
        (
            "a creative entrepreneur",
            "an old sailor who loves maps, rum, knots, gulls or storms",
            False,
        ),
        (
            "        return idea\n",
            "        return ' '.join(sorted(w.upper() for w in idea.split()))\n",
            False,
        ),
    ],
)
def test_a_near_copy_is_alike_in_both_words_and_logic(old, new, near):
    assert old in TEMPLATE
    assert Likeness.of(TEMPLATE.replace(old, new)).is_near(Likeness.of(TEMPLATE)) is near
