"""The programs behind the stored journals. They keep to the released interface, so never edit them.

To store a new format, run a copy of this file in a folder whose path says nothing of your machine:
python shop.py > journal-N.sql
python shop.py URL_OF_AN_EMPTY_DATABASE > postgres-N.sql
"""

import asyncio
import contextlib
import json
import os
import sqlite3
import subprocess
import sys
from typing import Annotated

from pydantic import BaseModel

from untildone import Agent, Budget, Image, tool
from untildone.evals import Case, evaluate
from untildone.testing import ScriptedModel, call, verdict
from untildone.workflow import END, START, Workflow, append
from untildone.world import World

PERSONA = "You bake rye bread for hikers."
CASES = [Case("Say one", "one"), Case("Say two", "two")]


class Order(BaseModel):
    note: str = ""
    colour: str = ""
    log: Annotated[list[str], append] = []


class Shop:
    def __init__(self, journal):
        self.journal, self.effects, self.hangs = journal, [], False

    def agent(self, *script, child=None, **options):
        @tool(safe_to_repeat=True)
        def look(item: str) -> list:
            self.effects.append(f"look {item}")
            return [f"{item} costs 5 € " * 40, Image(b"\x89PNG")]

        @tool(ask=True)
        def pay(amount: int) -> None:
            self.effects.append(f"pay {amount}")

        @tool
        async def ship() -> None:
            self.effects.append("ship")
            await asyncio.sleep(60 * self.hangs)

        tools = [look, pay, ship, "ask_user", *([child.as_tool()] if child else [])]
        model = ScriptedModel(script, tokens=(100, 10), price=(1, 2), **options)
        return Agent(model, tools, journal=self.journal)

    def workflow(self, *script):
        flow = Workflow(Order, journal=self.journal)
        flow.node(lambda _: self.effects.append("pack") or {"log": "packed"}, name="pack")
        flow.agent("thank", self.agent(*script), task="Thank them.", into="note")
        flow.question("ask", "Which colour?", into="colour")
        flow.branch(START, lambda _: "pack", ["pack", END])
        flow.edge("pack", "thank", "ask", END)
        return flow

    def world(self, *script):
        return World(ScriptedModel(script), journal=self.journal)


def created(persona):
    return (
        f"class Agent:\n    system_message = {persona!r}\n\n"
        "    async def handle(self, message, ctx):\n        return await ctx.ask(message)\n"
    )


async def store(shop):
    """Leaves one run at each kind of rest, and gives their ids."""
    tea, runs = call("look", item="tea"), {}
    judged = [tea, "4", verdict(False, feedback="Look again."), "5", verdict(True, "costs 5 €")]
    runs["passed"] = await shop.agent(*judged).run("Price?", until="The price is right")
    runs["approval"] = await shop.agent(tea, call("pay", amount=5)).run("Buy tea.")
    asking = shop.agent(call("ask_user", question="Which?"), call("pay", amount=1))
    runs["answered"] = await asking.resume((await asking.run("Buy one.")).run, "Green")
    chatting = shop.agent(call("pay", amount=2), "Paid.", "You are welcome.")
    paid = await chatting.approve((await chatting.run("Pay two.")).run)
    runs["chat"] = await chatting.resume(paid.run, "Thanks.")
    looks = [call("look", item=str(n)) for n in range(3)]
    small = shop.agent(*looks, context=4000)
    runs["trimmed"] = await small.run("Look round.", budget=Budget(steps=3))
    child = shop.agent(call("pay", amount=7))
    runs["child"] = await shop.agent(call("delegate", task="Pay."), child=child).run("Delegate.")
    runs["workflow"] = await shop.workflow("Thanks!").run(Order())
    runs["eval"] = await evaluate(shop.agent("one"), CASES, budget=Budget(tokens=100))
    world = shop.world(created(PERSONA))
    runs["world"] = await world.run("Ideas", agents=1, seed=1, budget=Budget(steps=1))
    shop.hangs = True
    runs["in_doubt"] = await shop.agent(call("ship")).run("Ship.", budget=Budget(seconds=1))
    runs["cut"] = await shop.agent("late", delay=60).run("Wait.", budget=Budget(seconds=1))
    return {name: outcome.run for name, outcome in runs.items()}


def dump_sqlite(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        print(*db.iterdump(), sep="\n")
        print(f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]};")


def dump_postgres(url):
    dumped = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    # Leaves out comments, psql's own commands, and settings that another version may lack.
    lines = dumped.splitlines()
    print(*(line for line in lines if line and not line.startswith(("--", "\\", "SET "))), sep="\n")


if __name__ == "__main__":
    os.environ["UNTILDONE_HOME"] = os.path.abspath("home")
    place, dump = (sys.argv[1], dump_postgres) if sys.argv[1:] else ("journal.sqlite", dump_sqlite)
    print("--", json.dumps(asyncio.run(store(Shop(place)))))
    dump(place)
