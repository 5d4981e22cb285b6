"""The one agent loop. The next step comes from the journal, so starting and resuming are alike."""

from untildone.core.ending import Ending
from untildone.core.run import Run
from untildone.loop.asking import ask_model, configure
from untildone.loop.calling import call_tools
from untildone.loop.checking import check_answer, with_notes
from untildone.loop.steps import AskModel, CallTools, CheckAnswer, next_step
from untildone.loop.worker import Worker


async def work(run: Run, worker: Worker) -> Ending:
    await configure(run, worker)
    while True:
        run.between_steps()
        match next_step(run.state):
            case AskModel():
                await ask_model(run, worker)
            case CallTools(calls):
                await call_tools(run, worker, calls)
            case CheckAnswer(answer):
                await check_answer(run, worker, answer)
            case Ending() as ending:
                return await with_notes(worker, ending)
