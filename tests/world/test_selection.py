import json

import pytest

from tests.world.creator import Script, agent, lived
from untildone.core.errors import SetupError
from untildone.evals.case import Case
from untildone.testing import ScriptedModel, verdict
from untildone.world import World
from untildone.world.selection import Exam

DOUBLER = agent('return str(2 * int(message)) if message.isdigit() else "I double"')
HALF_RIGHT = agent('return str(2 * int(message)) if message[-1] in "02468" else "no idea"')
WRONG = agent('return "beats me"')
CASES = [Case(str(n), str(2 * n)) for n in range(4100, 4109)]


async def test_selection_finds_the_better_of_two_known_agents():
    outcome, _ = await lived(Script({"agent1": HALF_RIGHT, "agent2": DOUBLER}), cases=CASES)
    selection = outcome.output.selection
    assert [score.agent for score in selection.ranking] == ["agent2", "agent1"]
    assert (selection.ranking[0].passed, selection.ranking[0].of) == (6, 6)
    assert (selection.winner.agent, selection.winner.passed) == ("agent2", 3)
    assert (selection.template.passed, selection.template.of) == (0, 3)
    assert "agent2, passed 3 of 3 held-out cases, and the template 0" in outcome.answer


async def test_a_winner_that_is_worse_than_the_template_is_reported_so(tmp_path):
    (template := tmp_path / "template.py").write_text(DOUBLER)
    outcome, _ = await lived(Script(default=WRONG), cases=CASES, template=template)
    assert "passed 0 of 3 held-out cases, and the template 3: it did worse" in outcome.answer


async def test_the_next_generation_is_written_from_the_best_and_its_failures_alone():
    script = Script({"agent1": WRONG, "agent2": HALF_RIGHT, "agent3": DOUBLER}, WRONG)
    outcome, model = await lived(script, cases=CASES, run={"generations": 2})
    assert outcome.output.selection.winner.agent == "agent3"
    lineage = [(each.generation, each.parent) for each in outcome.output.agents]
    assert lineage == [(1, None), (1, None), (2, "agent2"), (2, "agent2")]

    [commission] = [r.messages[0].text for r in model.requests if "agent3." in r.messages[0].text]
    assert '"02468"' in commission
    assert 'it replied "no idea"' in commission
    creator_saw = "".join(repr(r) for r in model.requests if r.system.startswith("You create"))
    assert not [case for case in Exam.of(CASES, "", 1).held_out if case.task in creator_saw]
    assert not [case for case in CASES if case.expect[0] in repr(model.requests)]


async def test_criteria_are_scored_by_a_judge_whom_the_agents_never_hear_of():
    def judge(request):
        return verdict("seaweed" in request.messages[0].text, "seaweed", feedback="Not marine.")

    script = Script({"agent2": agent('return "Sell seaweed"')}, agent())
    options = {"until": "It is about the ocean", "judge_model": ScriptedModel(judge)}
    outcome, model = await lived(script, run={"generations": 2}, **options)
    assert "agent2, passed 3 of 3 fresh answers to the brief, and the template 0" in outcome.answer
    assert "ocean" not in repr(model.requests)
    assert "marine" not in repr(model.requests)


async def test_an_agent_that_raises_on_a_case_fails_that_case_only():
    brittle = agent('return str(2 * int(message)) if message != "4103" else nope')
    seed = next(s for s in range(99) if CASES[3] in Exam.of(CASES, "", s).held_out)
    outcome, _ = await lived(Script(default=brittle), agents=1, seed=seed, cases=CASES)
    winner = outcome.output.selection.winner
    assert (winner.passed, winner.of) == (2, 3)


@pytest.mark.parametrize("seed", range(5))
def test_a_task_that_is_given_twice_is_never_on_both_sides(seed):
    exam = Exam.of([*CASES, *CASES], "", seed)
    assert len(exam.held_out) == 6
    assert not {case.task for case in exam.held_out} & {case.task for case in exam.training}


@pytest.mark.parametrize(
    ("cases", "why"),
    [
        (CASES[:1], "at least two"),
        ([*CASES, Case("x")], "Case 10: nothing scores"),
        ([*CASES, Case("x", calls="add")], "leave out calls"),
        ([*CASES, Case("x", check="true")], "no command"),
    ],
)
async def test_cases_that_a_world_cannot_score_are_refused_before_any_request(cases, why):
    with pytest.raises(SetupError, match=why):
        await World(ScriptedModel([]), cases=cases).run("Go")


async def test_cases_that_the_agents_tools_could_read_are_refused(tmp_path):
    file = tmp_path / "cases.jsonl"
    file.write_text("\n".join(json.dumps({"task": n, "expect": n}) for n in "ab"))
    with pytest.raises(SetupError, match="could read the expected answers"):
        await World(ScriptedModel([]), ["files"], workspace=tmp_path, cases=file).run("Go")
