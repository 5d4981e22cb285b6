"""The one agent loop. The next step comes from the journal, so starting and resuming are alike."""

from untildone.core.ending import Ending, Halt
from untildone.core.events import Told
from untildone.core.run import Run, Worker
from untildone.loop.checks import Checks
from untildone.loop.steps import CheckAnswer, Work, next_step


async def work(run: Run, worker: Worker, checks: Checks) -> Ending:
    await checks.prepare(run)
    while True:
        run.between_steps()
        await _read_inbox(run)
        match next_step(run.state):
            case Work():
                try:
                    await worker.step(run)
                except Halt as halt:
                    if not await _is_done_anyway(run, worker, checks, halt.ending):
                        raise
                if checks.after_each_edit:
                    await checks.look_early(run, worker)
            case CheckAnswer(answer):
                await worker.pause()
                await checks.attempt(run, answer)
            case Ending() as ending:
                if not await _is_done_anyway(run, worker, checks, ending):
                    return await checks.with_notes(ending)


async def _read_inbox(run: Run) -> None:
    if not run.state.conversation.open_calls:
        for text in await run.journal.inbox(run.id, run.state.told):
            await run.record(Told(text, run.state.told + 1))


async def _is_done_anyway(run: Run, worker: Worker, checks: Checks, ending: Ending) -> bool:
    """A worker may have done the task and then failed to say so."""
    return ending.reason in ("steps", "errors", "stuck") and await checks.look_early(run, worker)
