"""The one agent loop. The next step comes from the journal, so starting and resuming are alike."""

from untildone.core.ending import Ending
from untildone.core.run import Run, Worker
from untildone.loop.checks import Checks
from untildone.loop.steps import CheckAnswer, Work, next_step


async def work(run: Run, worker: Worker, checks: Checks) -> Ending:
    await checks.prepare(run)
    while True:
        run.between_steps()
        match next_step(run.state):
            case Work():
                await worker.step(run)
            case CheckAnswer(answer):
                await worker.pause()
                await checks.attempt(run, answer)
            case Ending() as ending:
                return await checks.with_notes(ending)
