"""Workers and servers that die, freeze or are told to stop."""

import asyncio
import json
import signal
import time
from collections import Counter

import pytest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from tests.support import servers
from tests.support.server import Say
from untildone.core import events as ev
from untildone.runtime.runtime import Restored, elsewhere

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster"), pytest.mark.timeout(240)]


async def outcomes(handles):
    return await asyncio.gather(*(handle.outcome() for handle in handles))


def times_run(effects):
    return Counter((effect.run, effect.call) for effect in effects)


async def test_200_runs_survive_a_worker_that_is_killed_for_good(cluster):
    doomed, *_ = cluster.workers(3, slots=40)
    cluster.hold("look", on=doomed)
    handles = await cluster.submit("look charge look charge", 20)
    await cluster.until(lambda: any(each.pid == doomed.pid for each in cluster.effects()))
    # Some of its runs are now cut off in a safe call, and some will be in an unsafe one.
    cluster.hold("look", "charge", on=doomed)
    handles += await cluster.submit("charge look charge look", 180)
    await cluster.until(lambda: any(each.pid == doomed.pid for each in cluster.effects("charge")))
    doomed.kill()
    doomed.wait()
    killed_at = time.time()

    ended = await outcomes(handles)
    assert {(each.status, each.reason) for each in ended} == {
        ("answered", None),
        ("waiting", "in_doubt"),
    }
    assert set(times_run(cluster.effects("charge")).values()) == {1}
    ran, takeovers = times_run(cluster.effects()), []
    orphans = {each.run for each in cluster.effects() if each.pid == doomed.pid}
    for outcome in ended:
        events = await cluster.journal.read(outcome.run)
        finished = set()
        for event in events:
            if isinstance(event, ev.ToolStarted | ev.ToolFinished):
                assert event.call not in finished
            if isinstance(event, ev.ToolFinished):
                finished.add(event.call)
                assert ran[outcome.run, event.call] == 1 or outcome.run in orphans
        if outcome.status == "answered":
            assert len(finished) == 4
        if outcome.run in orphans and events[-1].at > killed_at:
            takeovers.append(next(event.at for event in events if event.at > killed_at) - killed_at)
    print(f"{len(takeovers)} takeovers, after {min(takeovers):.1f} to {max(takeovers):.1f} s")
    print(Counter(each.status for each in ended))
    assert max(takeovers) < 20


async def test_run_that_lost_its_worker_goes_ahead_of_those_that_have_not_begun(cluster):
    [doomed] = cluster.workers(1, *cluster.flags, "--lease", 8, slots=1)
    cluster.hold("look", "charge")
    [orphan] = await cluster.submit("look")
    await cluster.until(cluster.effects)
    client = await cluster.runtime.dispatcher.temporal.client()
    queue = await cluster.runtime.dispatcher.queue()
    lease = client.get_workflow_handle(f"{queue}/{orphan.run}")

    async def turn():
        return (await lease.describe()).raw_description.pending_activities[0]

    async def urgent_tasks():
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
            report_stats=True,
        )
        described = await client.workflow_service.describe_task_queue(request)
        return described.stats_by_priority_key[1].approximate_backlog_count

    while (await turn()).activity_options.priority.priority_key != 1:
        await asyncio.sleep(0.2)
    assert (await turn()).activity_options.heartbeat_timeout.seconds == 8
    doomed.kill()
    queued = await cluster.submit("charge", 8)
    cluster.workers(1, slots=1)
    while not await urgent_tasks():
        await asyncio.sleep(0.2)
    cluster.hold()
    await outcomes([orphan, *queued])
    assert [effect.tool for effect in cluster.effects()].index("look", 1) < 6


@pytest.mark.parametrize("script", [[Say("Never heard.", delay=3_600), "done", "done", "done"]])
async def test_budget_that_a_dead_worker_held_comes_free_while_its_waiters_fill_every_slot(cluster):
    [doomed] = cluster.workers(1, slots=1)
    cases = cluster.folder / "cases.jsonl"
    cases.write_text('{"task": "go", "expect": "done"}\n' * 3)
    # With a limit on tokens, the other trials wait until the first request has been priced.
    client = cluster.spawn("eval", cases, "--max-tokens", 900_000, "--json", *cluster.flags)
    await cluster.until(lambda: cluster.model.count)
    [heir] = cluster.workers(1, *cluster.flags, "--verbose", slots=1)
    await cluster.until(lambda: "goes on here, from event 1" in heir.log())
    doomed.kill()
    output, errors = client.communicate(timeout=120)
    assert client.returncode == 0, errors
    assert json.loads(output.splitlines()[-1])["usage"]["steps"] == 3


async def test_frozen_worker_can_append_nothing_and_start_no_tool_once_it_is_thawed(cluster):
    [frozen] = cluster.workers(1)
    cluster.hold("look", on=frozen)
    handles = await cluster.submit("look charge charge", 3)
    await cluster.until(lambda: len(cluster.effects()) == 3)
    frozen.send_signal(signal.SIGSTOP)
    cluster.hold(on=frozen)  # so its calls return the moment that it thaws
    [heir] = cluster.workers(1)
    cluster.hold("look", on=heir)  # so the runs are exactly one event on, and still running
    await cluster.until(lambda: len(cluster.effects()) == 6)
    before = [await cluster.journal.read(handle.run) for handle in handles]

    frozen.send_signal(signal.SIGCONT)
    await cluster.until(lambda: all(handle.run in frozen.log() for handle in handles))
    frozen.terminate()
    assert frozen.wait() == 0
    assert [await cluster.journal.read(handle.run) for handle in handles] == before
    cluster.hold(on=heir)
    assert {each.status for each in await outcomes(handles)} == {"answered"}
    assert [effect.pid for effect in cluster.effects("charge")] == [heir.pid] * 6


@pytest.mark.parametrize(
    ("server", "seconds_down"),
    [(servers.postgres, 0), (servers.temporal, 15)],  # long enough for every lease to run out
    ids=["postgres", "temporal"],
)
async def test_server_that_crashes_and_comes_back_loses_nothing(cluster, server, seconds_down):
    workers = cluster.workers(2, slots=5)
    cluster.hold("charge")
    handles = await cluster.submit("look charge look charge", 20)
    following = asyncio.ensure_future(outcomes(handles))
    await cluster.until(lambda: len(cluster.effects("charge")) == 10)
    server().stop()
    try:
        await asyncio.sleep(seconds_down)
        cluster.hold()
        late = asyncio.ensure_future(cluster.submit("charge charge"))
        await cluster.until(lambda: any("does not answer" in each.log() for each in workers))
    finally:
        server().start()
    ended = await following + await outcomes(await late)
    assert [each.status for each in ended] == ["answered"] * 21
    assert list(times_run(cluster.effects()).values()) == [1] * 82
    assert cluster.model.count == 20 * 5 + 3


async def test_sigterm_lets_the_call_under_way_finish_and_hands_the_run_on(cluster):
    [leaving] = cluster.workers(1)
    cluster.hold("charge")
    [handle] = await cluster.submit("charge charge")
    await cluster.until(cluster.effects)
    leaving.terminate()
    await cluster.until(lambda: "Draining" in leaving.log())
    cluster.hold()
    assert leaving.wait() == 0
    [heir] = cluster.workers(1)
    assert (await handle.outcome()).status == "answered"
    assert [effect.pid for effect in cluster.effects()] == [leaving.pid, heir.pid]
    assert cluster.model.count == 3


async def test_call_that_outlasts_the_draining_is_in_doubt_until_a_person_decides(cluster):
    [leaving] = cluster.workers(1, *cluster.flags, "--drain", 0.2)
    cluster.hold("charge", on=leaving)
    [handle] = await cluster.submit("charge")
    await cluster.until(cluster.effects)
    leaving.terminate()
    cluster.workers(1)
    assert leaving.wait() == 0
    assert (await handle.outcome()).reason == "in_doubt"
    denied = await cluster.runtime.decide(
        handle.run, lambda _: Restored(elsewhere), None, allow=False
    )
    assert (await denied.outcome()).status == "answered"
    assert len(cluster.effects()) == 1
