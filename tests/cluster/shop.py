"""A library user's program. It is run as a script, and served with `worker --agent`."""

import os
import sys

from pydantic import BaseModel

from untildone import Agent
from untildone.evals import Case, evaluate_sync
from untildone.testing import ScriptedModel, call
from untildone.workflow import END, START, Workflow


def where() -> int:
    """The process that runs this."""
    return os.getpid()


def calls_then_repeats(name, **arguments):
    def script(request):
        return request.messages[-1].text if request.messages[1:] else call(name, **arguments)

    return ScriptedModel(script)


def is_a_number(attempt):
    return attempt.answer.isdigit()


class Order(BaseModel):
    amount: int
    packed_in: int = 0
    clerk: str = ""


clerk = Agent(calls_then_repeats("where"), [where], until=lambda attempt: attempt.answer != "")
boss = Agent(calls_then_repeats("ask_clerk", task="Where?"), [clerk.as_tool("ask_clerk")])
flow = Workflow(Order)


@flow.node
def pack(order: Order) -> dict:
    return {"packed_in": os.getpid()}


flow.agent("ask", boss, task="Find the clerk for {amount}.", into="clerk", until=is_a_number)
flow.edge(START, pack, "ask", END)


class Return(BaseModel):
    paid_in: int = 0
    clerk: str = ""
    why: str = ""


returns = Workflow(Return)


@returns.node(ask=True)
def pay_back(state: Return) -> dict:
    return {"paid_in": os.getpid()}


returns.agent("find", clerk, task="Where?", into="clerk")
returns.question("survey", "Why?", into="why")
returns.edge(START, [pay_back, "find"], "survey", END)

if __name__ == "__main__":
    if sys.argv[1] == "agent":
        outcome = boss.run_sync("Find the clerk.", until=is_a_number)
        print(outcome.status, outcome.answer)
    elif sys.argv[1] == "workflow":
        order = flow.run_sync(Order(amount=3)).output
        print(order.packed_in, order.clerk)
    elif sys.argv[1] == "return":
        outcome = returns.run_sync(Return())
        print(outcome.run, outcome.reason)
    else:
        cases = [Case("Where?", until=is_a_number), Case("Where?", expect="never")]
        print(evaluate_sync(clerk, cases, repeats=2).pass_rate)
