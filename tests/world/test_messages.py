import asyncio

import pytest

from tests.world.creator import PING_PONG, Script, agent, asks, lived, texts
from untildone import Budget, tool
from untildone.core.errors import ContextOverflow, ModelError
from untildone.sandbox.monty import MOST_KILLED
from untildone.testing import ScriptedModel, call
from untildone.world import World, sandboxed

CALLER = agent("""
    try:
        return await ctx.send("agent2", "misbehave") + str(ctx.peers())
    except RuntimeError as error:
        return f"handled: {error} {ctx.peers()}"
""")


def misbehaving(code):
    return agent(f'if message == "misbehave":\n    {code}\nreturn "calm"', top="import asyncio, os")


async def test_a_to_b_to_a_finishes():
    outcome, _ = await lived(Script(default=PING_PONG))
    assert texts(outcome) == {
        "agent1": "agent1 on <pong agent2>",
        "agent2": "agent2 on <pong agent1>",
    }
    assert outcome.output.ideas[0].helpers == ("agent2", "agent1")


async def test_an_idea_is_kept_before_and_after_its_refinement():
    asker = agent('return await ctx.send("agent2", "Refine " + await ctx.ask(message))')
    outcome, _ = await lived(Script({"agent1": asker}, default=agent()))
    first, second = outcome.output.ideas
    assert (first.draft, first.text) == ("agent1 on <Go>", "agent2 on <Refine agent1 on <Go>>")
    assert (first.refined, second.refined) == (True, False)


async def test_peers_are_all_the_others_even_for_the_first_agent_made():
    outcome, _ = await lived(Script(default=agent('return "+" + " ".join(ctx.peers())')), agents=3)
    assert list(texts(outcome).values()) == ["+agent2 agent3", "+agent1 agent3", "+agent1 agent2"]


async def test_an_agent_is_asked_for_its_idea_while_others_are_still_being_made():
    script, asked = Script(default=agent()), asyncio.Event()

    class Slow(ScriptedModel):
        async def reply(self, request, emit):
            if "Make agent2" in request.messages[0].text:
                await asked.wait()
            if request.system.startswith("You are agent1"):
                asked.set()
            return await super().reply(request, emit)

    model = Slow(lambda r: script.reply(r.system, [m.text for m in r.messages]))
    assert len((await World(model).run("Go", agents=2)).output.ideas) == 2


async def test_a_seed_repeats_every_choice_and_another_seed_does_not():
    first, again, other = [(await lived(Script(), agents=8, seed=s))[0] for s in (1, 1, 2)]
    assert texts(first) == texts(again) != texts(other)
    assert first.output.messages


async def test_a_seed_also_governs_the_random_module():
    script = Script(default=agent("return str(random.random())", top="import random"))
    first, again = [texts((await lived(script))[0]) for _ in range(2)]
    assert first == again
    assert first["agent1"] != first["agent2"]


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("raise ValueError('no')", "ValueError: no"),
        ("while True: pass", "computed for over"),
        ("x = 'a' * 10**9", "64 MB of memory"),
        ("x = [str(n) * 99 for n in range(9999)]; await ctx.ask('hi'); return x[0]", "held over"),
        ("while True: await ctx.ask('more')", "flooded"),
        ("await asyncio.gather(*[ctx.send('agent3', 'x') for _ in range(500)])", "flooded"),
        ("while True: ctx.peers()", "flooded"),
        ("return 'a' * 60_000", "over 50,000 characters"),
        ("return open(FILE).read()", "PermissionError"),
        ("return os.environ['OPENAI_API_KEY']", "not supported"),
    ],
)
async def test_a_misbehaving_agent_is_stopped_and_the_rest_go_on(code, why, tmp_path, monkeypatch):
    monkeypatch.setitem(sandboxed._LIMITS, "max_feed_duration_secs", 0.3)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-" + "k" * 30)
    (tmp_path / "private").write_text("private")
    bad = misbehaving(code.replace("FILE", repr(str(tmp_path / "private"))))
    outcome, _ = await lived(Script({"agent1": CALLER, "agent2": bad}, agent()), agents=3)
    assert outcome.status == "answered"
    assert list(outcome.output.stopped) == ["agent2"]
    assert why in outcome.output.stopped["agent2"]
    assert texts(outcome)["agent1"].startswith("handled: agent2 gave no reply")
    assert texts(outcome)["agent1"].endswith(" ['agent3']")
    assert texts(outcome)["agent3"] == "agent3 on <Go>"


async def test_an_agent_that_lets_a_peers_error_through_is_not_stopped_for_it():
    careless = agent('return await ctx.send("agent2", "misbehave")')
    outcome, _ = await lived(Script({"agent1": careless, "agent2": misbehaving("1 / 0")}))
    assert list(outcome.output.stopped) == ["agent2"]
    assert "ZeroDivisionError" in outcome.output.ideas[0].problem


async def test_killed_sandbox_processes_are_not_blamed_on_the_agent(kill_sandboxes):
    def answer(name, prompt):
        kill_sandboxes(MOST_KILLED)
        return "survived"

    outcome, model = await lived(Script(default=agent(), answer=answer), agents=1)
    assert (texts(outcome), len(asks(model))) == ({"agent1": "survived"}, 1)


async def test_an_agent_whose_sandbox_dies_every_time_is_stopped(kill_sandboxes):
    def answer(name, prompt):
        kill_sandboxes(MOST_KILLED + 1)
        return "survived"

    outcome, _ = await lived(Script(default=agent(), answer=answer), agents=1)
    assert "crashed" in outcome.output.stopped["agent1"]


@pytest.mark.parametrize(("to", "why"), [("ctx.name", "to itself"), ("'nobody'", "No live agent")])
async def test_a_message_to_oneself_or_to_nobody_is_refused(to, why):
    outcome, _ = await lived(Script(default=CALLER.replace('"agent2"', to)), agents=1)
    assert why in texts(outcome)["agent1"]


async def test_hops_are_bounded():
    relay = agent("""
        try:
            return await ctx.send("agent1" if ctx.name == "agent2" else "agent2", message + ">")
        except RuntimeError:
            return message
    """)
    outcome, _ = await lived(Script(default=relay), max_hops=3)
    assert set(texts(outcome).values()) == {"Go>>>"}


async def test_messages_that_multiply_are_bounded_for_each_idea(monkeypatch):
    monkeypatch.setattr("untildone.world.registry.MOST_MESSAGES_AN_IDEA", 12)
    chain_letter = agent("""
        for peer in ctx.peers() * 5:
            try:
                await ctx.send(peer, message)
            except RuntimeError:
                break
        return "sent"
    """)
    outcome, _ = await lived(Script(default=chain_letter))
    assert len(outcome.output.messages) == 2 * 12


BREEDER = agent("""
    made = []
    try:
        for _ in range(2):
            made.append(await ctx.create("Make more"))
    except RuntimeError as error:
        made.append(str(error))
    return " ".join(made)
""")


async def test_created_agents_create_agents_up_to_the_depth():
    outcome, _ = await lived(Script(default=BREEDER), agents=1, max_depth=2)
    agents = {each.name: each for each in outcome.output.agents}
    assert sorted(each.depth for each in agents.values()) == [0, 1, 1, 2, 2, 2, 2]
    assert agents[agents["agent7"].parent].parent == "agent1"
    assert "only 2 deep" in texts(outcome)["agent7"]


async def test_the_population_is_bounded_when_many_create_at_once():
    outcome, _ = await lived(Script(default=BREEDER), agents=4, max_agents=7)
    assert list(texts(outcome)) == [f"agent{n}" for n in range(1, 8)]
    assert any("The world is full" in text for text in texts(outcome).values())


async def test_an_agent_remembers_through_ctx_and_not_through_self():
    counter = agent("""
        if message == "count":
            self.seen = getattr(self, "seen", 0) + 1
            ctx.remember("seen", ctx.recall("seen", 0) + 1)
        return f"{getattr(self, 'seen', 0)}/{ctx.recall('seen')}"
    """)
    asker = agent('return " ".join([await ctx.send("agent2", "count") for _ in range(3)])')
    outcome, _ = await lived(Script({"agent1": asker, "agent2": counter}))
    assert texts(outcome)["agent1"] == "1/1 1/2 1/3"


async def test_one_budget_covers_the_world_and_a_resume_repeats_no_request():
    whole, unbroken = await lived(Script(), agents=6)
    model = Script().model()
    world = World(model)
    stopped = await world.run("Go", agents=6, seed=1, budget=Budget(steps=9))
    assert (stopped.status, stopped.reason, len(model.requests)) == ("stopped", "steps", 9)
    resumed = await world.resume(stopped.run, budget=Budget(steps=99))
    assert (resumed.status, texts(resumed)) == ("answered", texts(whole))
    assert len(model.requests) == len(unbroken.requests) == resumed.usage.steps


async def test_an_outage_fails_the_world_blames_no_agent_and_is_mended_by_a_resume():
    down = {"agent2"}
    script = Script(
        default=PING_PONG, answer=lambda name, _: ModelError("Down.") if name in down else "up"
    )
    world = World(script.model())
    failed = await world.run("Go", agents=2)
    assert (failed.status, texts(failed), failed.output.stopped) == ("failed", {"agent1": "up"}, {})
    down.clear()
    assert texts(await world.resume(failed.run)) == {"agent1": "up", "agent2": "up"}


async def test_a_prompt_that_overflows_the_context_is_an_error_for_the_agent_alone():
    script = Script(
        default=agent(), answer=lambda name, _: ContextOverflow("Long.") if "2" in name else "fine"
    )
    outcome, _ = await lived(script)
    assert (outcome.status, texts(outcome)) == ("answered", {"agent1": "fine", "agent2": None})
    assert "does not fit" in outcome.output.ideas[1].problem


async def test_an_ask_has_the_worlds_tools_and_waits_for_their_approval():
    script, ran = Script({"agent1": CALLER.replace("misbehave", "pay")}, agent()), []

    @tool(ask=True)
    def pay() -> str:
        """Pay."""
        ran.append(1)
        return "paid"

    def reply(request):
        said = [message.text for message in request.messages]
        if said[0] == "pay":
            return said[-1] if said[1:] else call("pay")
        return script.reply(request.system, said)

    world = World(ScriptedModel(reply), [pay])
    waiting = await world.run("Go", agents=2)
    assert (waiting.status, waiting.reason, ran) == ("waiting", "approval", [])
    done = await world.approve(waiting.run, waiting.pending[0].id)
    assert (texts(done)["agent1"], ran) == ("paid['agent2']", [1])
