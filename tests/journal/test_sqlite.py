import contextlib
import sqlite3
import subprocess
import sys
import textwrap

import pytest

from untildone import Agent, tool
from untildone.core.budget import Budget, Usage
from untildone.core.errors import JournalError
from untildone.core.events import RunStarted
from untildone.journal import database, migrations
from untildone.journal.sqlite import SqliteJournal
from untildone.testing import ScriptedModel, call


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.sqlite"


def agent(path, *script, tools=()):
    return Agent(ScriptedModel(script), tools, journal=path)


def sql(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def python(code, *args):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE events SET body = CAST(replace(body, 'one', 'two') AS BLOB) WHERE run = ?",
        "UPDATE events SET body = 7 WHERE run = ? AND seq = 2",
        "DELETE FROM events WHERE run = ? AND seq = 2",
        "DELETE FROM events WHERE run = ? AND seq > 2",
        "UPDATE runs SET summary = x'00ff' WHERE id = ?",
    ],
)
async def test_damaged_run_is_named_harms_no_other_and_can_be_deleted(path, damage):
    worker = agent(path, "one", "one", "more")
    damaged, sound = await worker.run("first"), await worker.run("second")
    sql(path, damage, damaged.run)
    with pytest.raises(JournalError, match=f"untildone delete {damaged.run}"):
        await worker.resume(damaged.run, "go on")
    assert (await worker.resume(sound.run, "go on")).answer == "more"
    await worker._runtime.delete(damaged.run)
    assert [each.run for each in await SqliteJournal(path).runs()] == [sound.run]


async def test_file_that_is_no_database_is_named_and_left_alone(path):
    path.write_bytes(b"my notes\n" * 1000)
    with pytest.raises(JournalError, match="damaged"):
        await agent(path, "hi").run("go")
    assert path.read_bytes() == b"my notes\n" * 1000


async def test_newer_format_is_refused_unchanged(path):
    sql(path, f"PRAGMA user_version = {len(migrations.MIGRATIONS) + 1}")
    before = path.read_bytes()
    with pytest.raises(JournalError, match="Upgrade untildone"):
        await agent(path, "hi").run("go")
    assert path.read_bytes() == before


async def test_migration_keeps_runs_and_a_failed_one_changes_nothing(path, monkeypatch):
    run = (await agent(path, "hi").run("go")).run
    events, known = await SqliteJournal(path).read(run), migrations.MIGRATIONS
    widen = "ALTER TABLE runs ADD COLUMN colour TEXT"

    monkeypatch.setattr(migrations, "MIGRATIONS", [*known, (widen, "no statement")])
    with pytest.raises(JournalError):
        await SqliteJournal(path).read(run)
    assert sql(path, "PRAGMA user_version") == [(len(known),)]

    monkeypatch.setattr(migrations, "MIGRATIONS", [*known, (widen,)])
    assert await SqliteJournal(path).read(run) == events
    assert sql(path, "SELECT colour, user_version FROM runs, pragma_user_version") == [
        (None, len(known) + 1)
    ]


async def test_intent_is_on_disk_before_an_unsafe_tool_starts_and_only_then(path, monkeypatch):
    order, sync = [], database._sync_file
    monkeypatch.setattr(database, "_sync_file", lambda file: (sync(file), order.append("sync")))
    look = tool(lambda: order.append("look"), name="look", safe_to_repeat=True)
    pay = tool(lambda: order.append("pay"), name="pay")
    await agent(path, call("look"), call("pay"), "ok", tools=[look, pay]).run("go")
    assert order == ["look", "sync", "pay"]


async def test_full_disk_is_explained_and_the_run_goes_on_once_there_is_room(path):
    earlier = await agent(path, "hi").run("go")
    filling = python(
        """
        import resource, sys
        from untildone import Agent, UntildoneError, tool
        from untildone.testing import ScriptedModel, call

        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
        fill = tool(lambda n: str(n) * 9_000, name="fill", safe_to_repeat=True)
        model = ScriptedModel(lambda request: call("fill", n=len(request.messages)))
        try:
            Agent(model, [fill], journal=sys.argv[1]).run_sync("fill")
        except UntildoneError as error:
            print(error)
        """,
        path,
    )
    assert "free space" in filling.communicate()[0]
    journal = SqliteJournal(path)
    cut, whole = await journal.runs()
    assert (await journal.read(whole.run))[-1] == earlier
    fill = tool(lambda n: "", name="fill", safe_to_repeat=True)
    outcome = await agent(path, "full", tools=[fill]).resume(cut.run)
    assert (outcome.answer, outcome.usage.steps) == ("full", cut.usage.steps + 1)


async def test_many_processes_create_and_share_one_journal(path):
    code = """
        import asyncio, sys
        from untildone import Agent
        from untildone.testing import ScriptedModel

        async def main():
            agent = Agent(ScriptedModel(lambda _: "hi"), journal=sys.argv[1])
            await asyncio.gather(*(agent.run("go") for _ in range(25)))

        asyncio.run(main())
        """
    writers = [python(code, path) for _ in range(6)]
    assert [(writer.communicate()[0], writer.returncode) for writer in writers] == [("", 0)] * 6
    assert [each.status for each in await SqliteJournal(path).runs(limit=999)] == ["answered"] * 150


async def test_claiming_a_run_frees_what_its_dead_children_held(path):
    journal, need = SqliteJournal(path), Usage(1, 10)
    await journal.create(RunStarted("agent", "t", budget=Budget(tokens=99), run="root", seq=1))
    await journal.create(RunStarted("agent", "t", lineage=("root",), run="child", seq=1))
    await journal.reserve("dead", ["root", "child"], need)
    assert await journal.reserve("next", ["root"], need) == "wait"
    await journal.claim("root")
    assert await journal.reserve("next", ["root"], need) == "go"
