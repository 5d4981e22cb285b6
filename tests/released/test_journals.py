"""A journal of each released format opens whole, and its runs go on without repeating any work."""

import contextlib
import json
import re
import sqlite3
from collections import Counter
from pathlib import Path

import psycopg
import pytest

from tests.released.shop import CASES, Order, Shop
from tests.support import servers
from untildone import Budget
from untildone.evals import evaluate
from untildone.journal import migrations, open_journal, postgres_migrations

pytestmark = pytest.mark.xdist_group("cluster")
SQLITE = sorted(Path(__file__).parent.glob("journal-*.sql"))
POSTGRES = sorted(Path(__file__).parent.glob("postgres-*.sql"))


@pytest.fixture(params=[*SQLITE, *POSTGRES], ids=lambda dump: dump.stem)
def dump(request):
    return request.param


@pytest.fixture
def runs(dump):
    return json.loads(dump.read_text().partition("\n")[0].removeprefix("--"))


@pytest.fixture
def shop(dump, tmp_path):
    if dump in SQLITE:
        with contextlib.closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
            db.executescript(dump.read_text())
        yield Shop(tmp_path / "journal.sqlite")
        return
    url = servers.postgres().new_database()
    with psycopg.connect(url) as db:
        db.execute(dump.read_text())
    yield Shop(url)
    open_journal(url).close()


def test_every_format_has_a_stored_journal():
    assert len(SQLITE) == len(migrations.MIGRATIONS)
    assert len(POSTGRES) == len(postgres_migrations.MIGRATIONS)


async def test_every_event_is_read(shop, dump):
    counts = Counter(re.findall(r"""events"? VALUES ?\('([^']+)'""", dump.read_text()))
    journal = open_journal(shop.journal)
    assert counts and counts == {run: len(await journal.read(run)) for run in counts}


async def test_passed_run_keeps_its_outcome(shop, runs):
    outcome = await shop.agent().resume(runs["passed"])
    assert (outcome.status, outcome.answer) == ("passed", "5")
    assert (outcome.checks[0].evidence, outcome.usage.usd) == (("costs 5 €",), 0.0006)


@pytest.mark.parametrize(
    ("name", "effects"), [("approval", ["pay 5"]), ("answered", ["pay 1"]), ("in_doubt", ["ship"])]
)
async def test_waiting_call_is_approved(shop, runs, name, effects):
    outcome = await shop.agent("Done.").approve(runs[name], budget=Budget(seconds=99))
    assert (outcome.answer, shop.effects) == ("Done.", effects)


@pytest.mark.parametrize("name", ["trimmed", "cut"])
async def test_stopped_run_goes_on(shop, runs, name):
    outcome = await shop.agent("Done.").resume(runs[name], budget=Budget(steps=9, seconds=99))
    assert (outcome.answer, shop.effects) == ("Done.", [])


async def test_conversation_goes_on(shop, runs):
    heard = []
    await shop.agent("Bye.").resume(
        runs["chat"], "Bye.", until=lambda a: not heard.extend(a.messages)
    )
    said = ["Pay two.", "", "Done.", "Paid.", "Thanks.", "You are welcome.", "Bye.", "Bye."]
    assert [message.text for message in heard] == said


async def test_child_is_found_again(shop, runs):
    outcome = await shop.agent("Done.", child=shop.agent("Paid.")).approve(runs["child"])
    assert (outcome.answer, outcome.usage.steps, shop.effects) == ("Done.", 4, ["pay 7"])


async def test_workflow_goes_on(shop, runs):
    outcome = await shop.workflow().resume(runs["workflow"], "red")
    assert outcome.output == Order(note="Thanks!", colour="red", log=["packed"])
    assert shop.effects == []


async def test_eval_goes_on(shop, runs):
    more = Budget(tokens=1000)
    results = await evaluate(shop.agent("two"), CASES, budget=more, resume=runs["eval"])
    assert (results.pass_rate, results.usage.steps) == (1, 2)


async def test_world_goes_on(shop, runs):
    outcome = await shop.world("Trail loaves.").resume(runs["world"], budget=Budget(steps=9))
    assert [idea.text for idea in outcome.output.ideas] == ["Trail loaves."]
