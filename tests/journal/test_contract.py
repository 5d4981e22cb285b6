"""What `core.protocols.Journal` promises, held against SQLite and PostgreSQL alike."""

import asyncio
import contextlib
import itertools
import secrets
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import servers
from untildone.core import events as ev
from untildone.core.budget import Budget, Usage
from untildone.core.codec import cleaned
from untildone.core.errors import RunNotFound, StaleOwner
from untildone.core.messages import Image
from untildone.core.run import stamp
from untildone.journal import postgres_holds
from untildone.journal.postgres import PostgresJournal
from untildone.journal.sqlite import SqliteJournal
from untildone.runtime.handle import follow

pytestmark = pytest.mark.xdist_group("cluster")
STEP = Usage(1, 100)


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "journal.sqlite"
    return servers.postgres().new_database()


@pytest.fixture
def reopen(place):
    """Each call opens the same journal as another process would."""
    if not isinstance(place, str):
        yield lambda: SqliteJournal(place)
        return
    with contextlib.ExitStack() as opened:
        yield lambda: opened.enter_context(contextlib.closing(PostgresJournal(place)))


@pytest.fixture
def journal(reopen):
    return reopen()


_moments = itertools.count(1_000)


def first(run, task="go", kind="agent", **more):
    return ev.RunStarted(kind, task, run=run, seq=1, at=next(_moments), **more)


async def add(journal, run, *events, epoch=None):
    after = len(await journal.read(run))
    stamped = [cleaned(stamp(event, run, seq)) for seq, event in enumerate(events, after + 1)]
    await journal.append(stamped, epoch=epoch)
    return stamped


async def ids(journal, **filters):
    return [summary.run for summary in await journal.runs(**filters)]


async def test_events_come_back_as_they_were_in_another_process(journal, reopen):
    started = first("a", "nul \0, quote ', percent %s, emoji 🙂")
    assert await journal.create(started)
    picture = ev.ToolFinished("c1", "look", "x" * 100_000, images=(Image(bytes(range(256))),))
    added = await add(journal, "a", ev.UserSaid("\0"), picture)
    assert await reopen().read("a") == [started, *added]
    assert await reopen().read("a", after=2) == added[1:]
    assert await reopen().read("a", after=3) == []


async def test_only_one_of_many_creates_an_id(reopen):
    tries = [reopen().create(first("a", f"task {n}")) for n in range(4)]
    created = await asyncio.gather(*tries)
    assert sorted(created) == [False, False, False, True]
    assert (await reopen().summary("a")).task == f"task {created.index(True)}"


async def test_run_that_is_not_there_is_said_to_be_missing(journal):
    await journal.create(first("a"))
    for method in ("read", "summary", "claim", "find", "request_cancel", "delete"):
        for run in ("b", "", "%", "_", "a' OR '1'='1", "a\0"):
            with pytest.raises(RunNotFound):
                await getattr(journal, method)(run)


async def test_owner_that_was_replaced_can_append_nothing(journal, reopen):
    await journal.create(first("a"))
    old = await journal.claim("a")
    new = await reopen().claim("a")
    with pytest.raises(StaleOwner):
        await add(journal, "a", ev.UserSaid("old"), epoch=old)
    await add(journal, "a", ev.UserSaid("new"), epoch=new)
    assert [event.text for event in await journal.read("a", 1)] == ["new"]


async def test_of_writers_that_read_the_same_state_only_one_appends(journal, reopen):
    await journal.create(first("a"))
    tries = [
        reopen().append([stamp(ev.UserSaid(str(n)), "a", seq) for seq in (2, 3)], epoch=None)
        for n in range(4)
    ]
    results = await asyncio.gather(*tries, return_exceptions=True)
    assert sum(isinstance(result, StaleOwner) for result in results) == 3
    assert [event.text for event in await journal.read("a", 1)] == [str(results.index(None))] * 2


async def test_children_that_spend_at_once_are_all_charged_to_every_ancestor(journal, reopen):
    await journal.create(first("root"))
    await journal.create(first("middle", lineage=("root",)))
    leaves, other = [f"leaf{n}" for n in range(12)], reopen()
    for leaf in leaves:
        await journal.create(first(leaf, lineage=("root", "middle")))
    spent = ev.Abandoned(Usage(1, 10, 5, 0.25))
    await asyncio.gather(
        *(add(each, leaf, spent) for each, leaf in zip(itertools.cycle([journal, other]), leaves))
    )
    for run in ("root", "middle"):
        assert (await journal.summary(run)).usage == Usage(12, 120, 60, 3.0)


async def test_requests_under_way_never_hold_more_than_the_budget(journal, reopen):
    await journal.create(first("root", budget=Budget(steps=3)))
    await journal.create(first("child", lineage=("root",)))
    tree, other = ["root", "child"], reopen()
    tries = [(journal, other)[n % 2].reserve(f"hold{n}", tree, STEP) for n in range(10)]
    admissions = await asyncio.gather(*tries)
    assert sorted(admissions) == ["go"] * 3 + ["wait"] * 7
    await other.release(f"hold{admissions.index('go')}")
    assert [await journal.reserve(hold, tree, STEP) for hold in "xy"] == ["go", "wait"]


async def test_takeover_drops_the_holds_of_the_last_owner_and_spending_ends_requests(journal):
    await journal.create(first("root", budget=Budget(steps=1)))
    await journal.create(first("child", lineage=("root",)))
    tree = ["root", "child"]
    assert [await journal.reserve(hold, tree, STEP) for hold in "ab"] == ["go", "wait"]
    await journal.claim("child")
    assert await journal.reserve("c", tree, STEP) == "go"
    await add(journal, "child", ev.Abandoned(STEP))
    assert await journal.reserve("d", tree, STEP) == "steps"


_RESERVE_AND_DIE = """
import asyncio, os, signal, sys
from untildone.core.budget import Usage
from untildone.journal import open_journal, postgres_holds

postgres_holds.LAPSE_SECONDS = 0.3
assert asyncio.run(open_journal(sys.argv[1]).reserve("dead", ["root", "child"], Usage(1))) == "go"
os.kill(os.getpid(), signal.SIGKILL)
"""


async def test_hold_of_a_dead_process_stops_blocking_though_its_run_is_never_claimed(
    journal, place, monkeypatch
):
    monkeypatch.setattr(postgres_holds, "LAPSE_SECONDS", 0.3)
    await journal.create(first("root", budget=Budget(steps=1)))
    await journal.create(first("child", lineage=("root",)))
    died = subprocess.run([sys.executable, "-c", _RESERVE_AND_DIE, place])
    assert died.returncode == -signal.SIGKILL
    await journal.claim("root")
    async with asyncio.timeout(30):
        while (admission := await journal.reserve("next", ["root"], STEP)) == "wait":
            await asyncio.sleep(0.05)
    assert admission == "go"


async def test_cancel_outlasts_the_owners_appends_and_a_persons_command_withdraws_it(journal):
    for run in "ab":
        await journal.create(first(run))
    await journal.request_cancel("a")
    await add(journal, "a", ev.Outcome("interrupted"), epoch=await journal.claim("a"))
    assert await journal.cancelled(["a", "b", "missing"]) == {"a"}
    await add(journal, "a", ev.Resumed())
    assert await journal.cancelled(["a"]) == set()


async def test_prefix_finds_its_one_run(journal):
    for run in ("abc1", "abc2", "abd", "abd-long"):
        await journal.create(first(run))
    assert [await journal.find(prefix) for prefix in ("abc1", "abd", "abd-")] == [
        "abc1",
        "abd",
        "abd-long",
    ]
    with pytest.raises(RunNotFound, match="abc1, abc2"):
        await journal.find("abc")


async def test_runs_are_listed_newest_first_and_filtered(journal):
    await journal.create(first("one", "Fix 100% of it"))
    await journal.create(second := first("two", "Write a poem", kind="world"))
    await journal.create(first("three", "FIX the roof"))
    await journal.create(first("child", "Fix a part", lineage=("one",)))
    await add(journal, "two", ev.Outcome("passed"))
    assert await ids(journal) == ["three", "two", "one"]
    assert await ids(journal, parent="one") == ["child"]
    assert await ids(journal, status="passed") == await ids(journal, kind="world") == ["two"]
    assert await ids(journal, search="fix") == ["three", "one"]
    assert await ids(journal, search="%") == await ids(journal, before=second.at) == ["one"]
    assert await ids(journal, search="thr") == ["three"]
    assert await ids(journal, limit=1, offset=1) == ["two"]


async def test_search_finds_words_anywhere_in_tasks_follow_ups_and_answers(journal):
    await journal.create(first("a", "Tidy the reports. " * 30 + "Then ÉCRIRE the Straße list."))
    await journal.create(first("b", "Run pytest on parseDate 日本語のテスト"))
    await journal.create(first("c", "Count the hedgehogs", lineage=("a",)))
    await add(journal, "a", ev.UserSaid("Also Привет"), ev.Answered("q", "marmalade"))
    await add(journal, "a", ev.Told("use tabs", 1), ev.Told("our own notice"))
    await add(journal, "b", ev.Outcome("answered", answer="See load_zebra in the reports."))
    for words in ["écrire", "list ecrire tidy", "STRASSE", "ПРИВЕТ", "marmal", "tabs"]:
        assert await ids(journal, search=words) == ["a"], words
    for words in ["zebra", "load_zebra", "date", "test", "本語", "zebra run"]:
        assert await ids(journal, search=words) == ["b"], words
    for words in ["notice", "zebra tidy", "hedgehogs", "'; --", "\0", "\ud800"]:
        assert await ids(journal, search=words) == [], words
    assert await ids(journal, search="reports") == await ids(journal, search=" ") == ["b", "a"]
    assert await ids(journal, search="reports", status="answered") == ["b"]
    assert await ids(journal, search="HEDGE", parent="a") == ["c"]
    await journal.delete("b")
    await journal.create(first("b", "Something else"))
    assert await ids(journal, search="zebra") == []


async def test_a_word_of_many_runs_is_paged_newest_first(journal, monkeypatch):
    monkeypatch.setattr("untildone.journal.index._FEW", 3)
    monkeypatch.setattr("untildone.journal.index._PART_ROWS", 10)
    for number in range(8):
        await journal.create(first(f"r{number}", "Feed the " + ("cat", "dog")[number % 2]))
    assert await ids(journal, search="dog feed", limit=2, offset=1) == ["r5", "r3"]
    assert await ids(journal, search="dog cat") == []
    assert [await ids(journal, search=run) for run in ("r0", "r7")] == [["r0"], ["r7"]]


async def test_runs_are_found_by_their_metadata_and_by_having_a_copy(journal):
    await journal.create(first("a", metadata={"user": "ann", "tags": {"x": 1, "y": [2]}}))
    await journal.create(first("b", metadata={"user": "anna", "ticket": 7}))
    await add(journal, "b", ev.Isolated("/copy", "/origin"))
    assert (await journal.summary("b")).metadata == {"user": "anna", "ticket": 7}
    assert await ids(journal, metadata={"user": "ann"}) == ["a"]
    assert await ids(journal, metadata={"tags": {"y": [2], "x": 1}, "user": "ann"}) == ["a"]
    assert await ids(journal, metadata={"ticket": 7}) == await ids(journal, isolated=True) == ["b"]
    assert await ids(journal, metadata={"ticket": "7"}) == []
    assert await ids(journal, metadata={"user": "ann", "ticket": 7}) == []
    assert await ids(journal, metadata={}) == ["b", "a"]


async def test_a_message_that_is_posted_again_under_its_name_is_kept_once(journal):
    await journal.create(first("a"))
    for text, request in [("Hurry", "r1"), ("Hurry", "r1"), ("Hurry", ""), ("Stop", "")]:
        await journal.post("a", text, request)
    assert await journal.inbox("a", 0) == ["Hurry", "Hurry", "Stop"]
    assert (await journal.posted("a"))[0] == "r1"


async def test_delete_takes_the_whole_tree_and_nothing_else(journal):
    for run, lineage in [("a", ()), ("b", ("a",)), ("c", ("a", "b")), ("other", ())]:
        await journal.create(first(run, lineage=lineage))
    await journal.delete("a")
    for run in "abc":
        with pytest.raises(RunNotFound):
            await journal.read(run)
    assert await journal.create(first("c"))
    assert await ids(journal) == ["c", "other"]


async def test_follower_in_another_process_gets_every_stored_event_once(journal, reopen):
    await journal.create(started := first("a"))

    async def followed():
        return [event async for event in follow(reopen(), "a")]

    following, written = asyncio.create_task(followed()), [started]
    for event in [*(ev.UserSaid(str(n)) for n in range(30)), ev.Outcome("answered")]:
        written += await add(journal, "a", event)
        await asyncio.sleep(0.005)
    assert await following == written


_events = st.one_of(
    st.builds(ev.UserSaid, st.text(st.characters(codec=None), max_size=20)),
    st.builds(ev.Abandoned, st.builds(Usage, st.integers(0, 3), st.integers(0, 10**12))),
    st.builds(ev.Outcome, st.sampled_from(["passed", "waiting", "interrupted"])),
)
_moves = st.tuples(
    st.integers(0, 2),  # which run of a chain
    st.sampled_from(["claim", "owner", "owner", "person", "stale", "gap", "repeat"]),
    st.lists(_events, min_size=1, max_size=3),
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(moves=st.lists(_moves, max_size=15))
async def test_any_history_leaves_exactly_the_appends_that_had_their_turn(journal, moves):
    chain = [secrets.token_hex(8) for _ in range(3)]
    stored = {run: [first(run, lineage=tuple(chain[:depth]))] for depth, run in enumerate(chain)}
    epochs = dict.fromkeys(chain, 0)
    for run in chain:
        await journal.create(stored[run][0])
    for depth, move, events in moves:
        run = chain[depth]
        if move == "claim":
            epochs[run] += 1
            assert await journal.claim(run) == epochs[run]
            continue
        start = len(stored[run]) + {"gap": 2, "repeat": 0}.get(move, 1)
        batch = [cleaned(stamp(event, run, seq)) for seq, event in enumerate(events, start)]
        epoch = {"person": None, "stale": epochs[run] - 1}.get(move, epochs[run])
        if move in ("owner", "person"):
            await journal.append(batch, epoch=epoch)
            stored[run] += batch
        else:
            with pytest.raises(StaleOwner):
                await journal.append(batch, epoch=epoch)
    for depth, run in enumerate(chain):
        assert await journal.read(run) == stored[run]
        summary, last = await journal.summary(run), stored[run][-1]
        below = [e for each in chain[depth:] for e in stored[each] if isinstance(e, ev.Abandoned)]
        assert summary.usage == sum((event.usage for event in below), Usage())
        assert summary.status == getattr(last, "status", "running")
