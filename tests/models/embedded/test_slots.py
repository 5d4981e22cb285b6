import asyncio
import contextlib

from untildone.models.embedded.slots import Need, Slots


def need(conversation, prefix="tools", tokens=10, aside=False):
    return Need(prefix, conversation, tokens, aside)


async def visit(slots, wanted):
    async with slots.take(wanted) as slot:
        slots.loaded(slot, wanted.prefix)
        return slot.number


@contextlib.asynccontextmanager
async def holding(slots, wanted):
    async with slots.take(wanted) as slot:
        slots.loaded(slot, wanted.prefix)
        yield slot


async def queued(slots, wanted):
    task = asyncio.create_task(visit(slots, wanted))
    for _ in range(10):  # enough turns of the loop for it to end, had it been let in
        await asyncio.sleep(0)
    assert not task.done()
    return task


async def test_a_conversation_returns_to_its_slot_and_the_judge_has_its_own():
    slots = Slots(2, 100)
    order = [need("a"), need("b"), need("a", "judge", aside=True), need("b"), need("a")]
    assert [await visit(slots, each) for each in order] == [1, 2, 0, 2, 1]


async def test_a_judge_does_not_queue_behind_workers():
    slots = Slots(1, 100)
    async with holding(slots, need("a")):
        waiting = await queued(slots, need("b"))
        assert await visit(slots, need("a", "judge", aside=True)) == 0
    assert await waiting == 1


async def test_requests_that_do_not_fit_the_context_together_take_turns():
    slots = Slots(2, 100)
    async with holding(slots, need("a", tokens=500)):  # alone, it is for the server to refuse
        waiting = await queued(slots, need("b"))
    assert await waiting == 2


async def test_a_prefix_is_read_by_one_slot_while_the_others_wait_for_it():
    slots = Slots(2, 100)
    async with slots.take(need("a")) as slot:
        waiting = await queued(slots, need("b"))
        slots.loaded(slot, "tools")
        assert await waiting == 2


async def test_a_request_that_is_cancelled_before_or_at_its_turn_keeps_no_slot():
    slots = Slots(1, 100)
    async with holding(slots, need("a")):
        early, late, last = [await queued(slots, need(name)) for name in "bcd"]
        early.cancel()
    late.cancel()
    assert await last == 1


async def test_loops_on_several_threads_never_share_a_slot():
    slots, held = Slots(2, 1000), []

    async def work(name):
        for _ in range(50):
            async with holding(slots, need(name)) as slot:
                held.append(slot.number)
                await asyncio.sleep(0)
                assert held.count(slot.number) == 1
                held.remove(slot.number)

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, work(name)) for name in "abcd"))
