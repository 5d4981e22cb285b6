from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, computed_field, create_model

from untildone import Agent, UntildoneError
from untildone.testing import ScriptedModel
from untildone.workflow import END, START, Workflow, append


def extend(old, new):
    old.extend(new)
    return old


class Order(BaseModel, strict=True, extra="forbid"):
    due: date = date(2030, 1, 2)
    note: str = ""
    log: Annotated[list[str], append] = ["new"]
    items: Annotated[list[str], extend] = []
    token: SecretStr | None = None

    @computed_field
    def year(self) -> int:
        return self.due.year


def flow_of(function, state=Order):
    flow = Workflow(state)
    flow.node(function, name="only")
    flow.edge(START, "only", END)
    return flow


@pytest.mark.parametrize("returns_it", [True, False])
async def test_node_may_change_its_copy_of_the_state(returns_it):
    def pay(order):
        order.note = "paid"
        order.log.append("paid")
        return order if returns_it else None

    assert (await flow_of(pay).run(Order())).output == Order(note="paid", log=["new", "paid"])


async def test_reducer_that_works_in_place_applies_once():
    assert (await flow_of(lambda _: {"items": ["a"]}).run(Order())).output.items == ["a"]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Annotated[bool, Field(False, exclude=True)], True),
        (SecretStr, "hidden"),
        (Annotated[str, AfterValidator(lambda text: f"Re: {text}")], "hi"),
    ],
)
async def test_state_that_the_journal_would_change_is_refused(kind, value):
    flow = flow_of(lambda _: None, create_model("Odd", odd=kind))
    with pytest.raises(UntildoneError, match="field odd"):
        await flow.run({"odd": value})


async def test_update_that_the_journal_would_change_is_refused():
    outcome = await flow_of(lambda _: {"token": SecretStr("hidden")}).run(Order())
    assert outcome.status == "failed" and "field token" in outcome.detail


async def test_stuck_agent_asks_for_a_hint():
    model = ScriptedModel(lambda request: "yes" if "Say yes" in request.messages[0].text else "no")
    flow = Workflow(Order)
    flow.agent("ask", Agent(model), task="Well?", into="note", until=lambda a: a.answer == "yes")
    flow.edge(START, "ask", END)
    waiting = await flow.run(Order())
    assert (await flow.resume(waiting.run, "Say yes")).output.note == "yes"


async def test_agent_whose_answer_does_not_fit_its_field_is_tried_afresh():
    flow = Workflow(create_model("Count", n=(int, 0)))
    flow.agent("count", Agent(ScriptedModel(["many", "3"])), task="How many?", into="n")
    flow.edge(START, "count", END)
    failed = await flow.run({})
    assert (failed.status, (await flow.resume(failed.run)).output.n) == ("failed", 3)


async def test_lambda_may_hand_over_to_an_async_function():
    async def sign(name):
        return {"note": name}

    assert (await flow_of(lambda _: sign("Shop")).run(Order())).output.note == "Shop"
