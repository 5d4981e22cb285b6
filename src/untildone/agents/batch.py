"""Many tasks for one agent, as the children of one run whose budget they share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from msgspec import convert, structs

from untildone.agents.attachments import Attachment
from untildone.core.budget import Budget
from untildone.core.context import current_caller
from untildone.core.ending import Ending, together
from untildone.core.errors import SetupError
from untildone.core.events import SUCCEEDED, Noted, Outcome, Progress, RunStarted
from untildone.core.run import Job, Run
from untildone.core.text import digest
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restored, require_text
from untildone.runtime.waits import outcome_of
from untildone.spec import AgentSpec

Task: TypeAlias = str | tuple[str, Iterable[Attachment] | Attachment]

KIND = "map"
MOST_TASKS = 100_000
MOST_CONCURRENCY = 256


@dataclass(frozen=True)
class Batch:
    tasks: Sequence[Task]
    job_of: Callable[[str, Any], Job]  # of a task and its attachments
    concurrency: int
    progress: Callable[[int, int], object] | None

    def __post_init__(self) -> None:
        if not isinstance(self.concurrency, int) or not 1 <= self.concurrency <= MOST_CONCURRENCY:
            raise SetupError(f"concurrency is a whole number from 1 to {MOST_CONCURRENCY}.")
        if len(self.tasks) > MOST_TASKS:
            raise SetupError(f"There are over {MOST_TASKS:,} tasks. Split them.")

    def job(self, budget: Budget) -> Job:
        """Its title holds a hash of the agent and the tasks, by which a later call finds it."""
        sample = self.job_of("", ()).started
        spec = convert(sample.recipe, AgentSpec)
        agent = spec.model.spec, spec.instructions, spec.output, sample.checks
        made_of = digest(agent, [t if isinstance(t, str) else digest(repr(t)) for t in self.tasks])
        task = f"{len(self.tasks):,} tasks ({made_of})"
        return Job(RunStarted(KIND, task, budget=budget), self._work)

    async def outcomes(self, runtime: Runtime, job: Job, key: str | None) -> list[Outcome]:
        runtime = runtime.in_this_process()
        handle = await _begin(runtime, job, key)
        whole, journal = await outcome_of(runtime, handle), handle.journal
        state = await runtime.for_run(handle.run).state(handle.run)
        # A task that never began has no run, and ends as the whole did.
        outcomes: list[Outcome] = [Outcome(whole.status, whole.reason, detail=whole.cause)]
        outcomes *= len(self.tasks)
        for number, why in state.notes.get("refused", {}).items():
            outcomes[int(number)] = Outcome("failed", detail=why)
        for number, child in state.children.items():
            if isinstance(last := (await journal.read(child))[-1], Outcome):
                outcomes[int(number)] = last
        return outcomes

    async def _work(self, run: Run) -> Ending:
        ended: list[bool] = []  # whether each did well

        async def take_turns(left: Iterator[tuple[int, Task]]) -> None:
            for number, task in left:
                ended.append(await self._do(run, str(number), task))
                run.emit(Progress("Tasks", len(ended), len(self.tasks)))
                if self.progress:
                    self.progress(len(ended), len(self.tasks))

        left = enumerate(self.tasks)
        await together(take_turns(left) for _ in range(self.concurrency))
        summary = f"{sum(ended):,} of {len(ended):,} tasks are done."
        return Ending("answered", answer=summary) if all(ended) else Ending("unmet", detail=summary)

    async def _do(self, run: Run, key: str, task: Task) -> bool:
        try:
            text, attachments = task if isinstance(task, tuple) and len(task) == 2 else (task, ())
            require_text(text, "task")
            job = self.job_of(text, attachments)
        except SetupError as error:
            await run.record(Noted("refused", key, str(error)))
            return False
        job = replace(job, started=structs.replace(job.started, detached=True))
        return (await run.child(key, job, surface=False)).status in SUCCEEDED


async def _begin(runtime: Runtime, job: Job, key: str | None) -> Handle:
    def restore(_: object) -> Restored:
        return Restored(job.program)

    first = job.started
    if key is not None:
        return await runtime.start_once(job, key, restore, first.budget)
    # Nothing stored tells one customer's deps from another's, so those need a key.
    if job.deps is None and not current_caller():
        for each in await runtime.journal.runs(kind=KIND, search=first.task):
            cut_off = each.status == "interrupted" or (
                each.status == "running" and runtime.is_abandoned(each.run)
            )
            raised = each.status == "stopped" and each.budget != first.budget
            if (each.task, each.metadata) == (first.task, first.metadata) and (cut_off or raised):
                return await runtime.resume(each.run, restore, budget=first.budget)
    return await runtime.start(job)
