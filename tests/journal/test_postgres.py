import asyncio
import contextlib
import threading

import psycopg
import pytest

from tests.support import servers
from tests.support.cli import untildone
from untildone import Agent
from untildone.core import events as ev
from untildone.core.budget import Budget, Usage
from untildone.core.errors import JournalError, SetupError
from untildone.core.run import stamp
from untildone.journal import postgres_holds, postgres_migrations
from untildone.journal.postgres import PostgresJournal
from untildone.testing import ScriptedModel, call

pytestmark = pytest.mark.xdist_group("cluster")
STARTED = stamp(ev.RunStarted("agent", "go"), "a", 1)


@pytest.fixture
def url():
    return servers.postgres().new_database()


@pytest.fixture
def reopen(url):
    with contextlib.ExitStack() as opened:
        yield lambda: opened.enter_context(contextlib.closing(PostgresJournal(url)))


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


async def test_agent_runs_in_this_process_when_only_the_database_is_set(url):
    def database_url() -> str:
        """Leak a setting."""
        return f"{url} has {servers.PASSWORD}"

    agent = Agent(ScriptedModel([call("database_url"), "Done."]), [database_url], journal=url)
    assert (await agent.run("go")).answer == "Done."
    stored = b"".join(body for (body,) in sql(url, "SELECT body FROM untildone_events"))
    assert b"[key removed]" in stored and servers.PASSWORD.encode() not in stored


async def test_deltas_and_the_events_of_children_reach_another_process(reopen):
    writer, reader = reopen(), reopen()
    await writer.create(STARTED)
    child = stamp(ev.RunStarted("agent", "part", lineage=("a",)), "b", 1)
    # Longer than a notice may be, and with pieces that are all alike.
    deltas = [stamp(ev.Delta(text), "b", 1) for text in ("x", "x", "🙂" * 20_000, "\0")]
    with reader.feed.listen("a", children=True) as inbox:
        assert await inbox.get(60) is None  # it listens from here on
        await writer.create(child)
        for delta in deltas:
            writer.feed.live(delta, ("a",))
        heard = [await inbox.get(60) for _ in range(5)]
        if heard[0] == STARTED:  # its notice was still on the way
            heard = [*heard[1:], await inbox.get(60)]
    assert heard == [child, *deltas]


async def test_append_whose_reply_is_lost_is_stored_once(reopen, monkeypatch):
    journal, transaction = reopen(), psycopg.Connection.transaction
    await journal.create(STARTED)
    losses = [psycopg.OperationalError("server closed the connection unexpectedly")]

    @contextlib.contextmanager
    def losing_the_reply(db):
        with transaction(db):
            yield
        if losses:
            raise losses.pop()

    monkeypatch.setattr(psycopg.Connection, "transaction", losing_the_reply)
    said = stamp(ev.UserSaid("once"), "a", 2)
    await journal.append([said], epoch=0)
    assert not losses
    assert await journal.read("a") == [STARTED, said]


@pytest.mark.slow
async def test_process_that_freezes_inside_a_transaction_holds_nobody_up(reopen):
    frozen, other = reopen(), reopen()
    await frozen.create(STARTED)
    locked, thawed = threading.Event(), threading.Event()

    def lock_and_freeze(db, again):
        if not again:
            db.execute("UPDATE untildone_runs SET epoch = 99")
            locked.set()
            thawed.wait()

    stuck = asyncio.create_task(frozen._server.write(lock_and_freeze))
    await asyncio.to_thread(locked.wait)
    try:
        assert await asyncio.wait_for(other.claim("a"), 60) == 1
    finally:
        thawed.set()
    await stuck


async def holding_the_only_step(journal):
    await journal.create(stamp(ev.RunStarted("agent", "go", budget=Budget(steps=1)), "a", 1))
    await journal.create(stamp(ev.RunStarted("agent", "part", lineage=("a",)), "b", 1))
    assert await journal.reserve("first", ["a", "b"], Usage(1)) == "go"


@pytest.mark.slow
async def test_hold_of_a_living_process_outlasts_its_lapse_and_a_claim_of_the_root(
    reopen, monkeypatch
):
    monkeypatch.setattr(postgres_holds, "LAPSE_SECONDS", 4)
    living, other = reopen(), reopen()
    await holding_the_only_step(living)
    await other.claim("a")
    await asyncio.sleep(5)
    assert await other.reserve("second", ["a"], Usage(1)) == "wait"


@pytest.mark.slow
async def test_hold_that_could_not_be_renewed_counts_after_a_restart(url, reopen, monkeypatch):
    monkeypatch.setattr(postgres_holds, "LAPSE_SECONDS", 600)
    await holding_the_only_step(reopen())
    sql(url, "UPDATE untildone_holds SET expires = now()")
    servers.postgres().stop()
    servers.postgres().start()
    assert await reopen().reserve("second", ["a"], Usage(1)) == "wait"


async def test_migration_keeps_runs_and_a_failed_one_changes_nothing(url, reopen, monkeypatch):
    await reopen().create(STARTED)
    known, added = postgres_migrations.MIGRATIONS, "ALTER TABLE untildone_runs ADD note TEXT"
    monkeypatch.setattr(postgres_migrations, "MIGRATIONS", [*known, (added, "nonsense")])
    with pytest.raises(JournalError):
        await reopen().read("a")
    monkeypatch.setattr(postgres_migrations, "MIGRATIONS", [*known, (added,)])
    assert await reopen().read("a") == [STARTED]
    monkeypatch.undo()
    with pytest.raises(JournalError, match="Upgrade untildone"):
        await reopen().read("a")


async def test_damaged_run_is_named_and_can_be_deleted(url, reopen):
    journal = reopen()
    await journal.create(STARTED)
    sql(url, "UPDATE untildone_events SET body = set_byte(body, 30, 0)")
    with pytest.raises(JournalError, match="untildone delete a"):
        await journal.read("a")
    await journal.delete("a")
    assert await journal.runs() == []


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter@two@127.0.0.1/db",
        "postgresql://me:hunter/two@127.0.0.1/db",
        "postgresql://me:hunter%two@127.0.0.1/db",
        "mysql://me:hunter-two@127.0.0.1/db",
    ],
)
def test_url_that_cannot_be_read_is_explained_and_not_repeated(url):
    with pytest.raises(SetupError, match="%40") as raised:
        PostgresJournal(url)
    assert "hunter" not in str(raised.value) and "two" not in str(raised.value)


def test_missing_database_is_named_without_the_password():
    result = untildone("runs", env={"UNTILDONE_DATABASE_URL": servers.postgres().url("absent")})
    assert result.returncode == 1
    assert '"absent" does not exist' in result.stderr and "UNTILDONE_DATABASE_URL" in result.stderr
    assert servers.PASSWORD not in result.stderr and "Traceback" not in result.stderr
