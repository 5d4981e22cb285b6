from tests.support.tooling import results_of, stepping
from untildone import Agent
from untildone.core.events import Noted
from untildone.testing import call


async def test_plan_is_journalled_whole_for_the_front_ends():
    model = stepping(
        call("update_plan", items=[{"text": "Read", "status": "done"}, {"text": "Write"}])
    )
    events = [event async for event in Agent(model, ["plan"]).stream("Go")]
    assert [(each.topic, each.value) for each in events if isinstance(each, Noted)] == [
        ("plan", [{"text": "Read", "status": "done"}, {"text": "Write", "status": "todo"}])
    ]
    assert model.results[0].text == "The plan has 1 of 2 items done. Next: Write"


async def test_wrong_status_tells_the_model_the_right_ones():
    [result] = await results_of(["plan"], call("update_plan", items=[{"text": "a", "status": "x"}]))
    assert result.error and "'todo', 'doing' or 'done'" in result.text
