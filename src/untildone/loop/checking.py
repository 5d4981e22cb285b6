"""One attempt: the answer goes to the checks, programs before judges."""

import re
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from untildone.core import events as ev
from untildone.core.attempt import Attempt
from untildone.core.ending import Ending
from untildone.core.protocols import Check, FileChange
from untildone.core.run import Run
from untildone.core.text import digest
from untildone.loop.worker import Worker

FEEDBACK = "Not done yet. {failures}\n\nMend this, then answer again."
UNDONE = "{path} is protected, so the change to it was undone."
PROTECTED = "Protected files are unchanged"
# Timings, addresses and counters differ between two runs of the same failing test.
_NOISE = re.compile(r"0x[0-9a-f]+|\d+")


async def check_answer(run: Run, worker: Worker, answer: str) -> None:
    talk, workspace = run.state.conversation, worker.workspace
    restored = await workspace.restore_protected() if workspace else ()
    attempt = Attempt(
        task=talk.task.text,
        answer=answer,
        number=len(talk.attempts) + 1,
        output=worker.output.read(answer) if worker.output else None,
        messages=tuple(talk.history),
        files=await workspace.changes() if workspace else (),
        workspace=workspace.root if workspace else None,
        earlier=[result for earlier in talk.attempts for result in earlier.checks],
        _run=run,
        _judge=worker.judge,
    )
    results = await run_checks(run, worker, attempt)
    notes = [UNDONE.format(path=path) for path in restored]
    failures = [_failure(result) for result in results if not result.passed and not result.skipped]
    await run.record(
        ev.AttemptEnded(
            attempt.number,
            tuple(results),
            FEEDBACK.format(failures="\n\n".join(failures + notes)) if failures else "",
            _fingerprint(answer, attempt.files, results),
            (*notes, *(await workspace.cautions() if workspace else ())),
        )
    )


async def run_checks(run: Run, worker: Worker, attempt: Attempt) -> list[ev.CheckResult]:
    """Every check's result, in the order given.

    After a crash the programs run again, since files may have changed meanwhile. A judge that
    is shown the same evidence again costs nothing: its verdict is in the journal.
    """
    results: dict[int, ev.CheckResult] = {}

    async def keep(place: int, result: ev.CheckResult) -> None:
        results[place] = result
        await run.record(ev.Checked(attempt.number, result))

    def made_by(by: str) -> list[tuple[int, Check]]:
        return [(place, check) for place, check in enumerate(worker.checks) if check.by == by]

    async def run_program(place: int, check: Check) -> None:
        nonlocal attempt
        async with worker.recording(commands, required=True):
            await keep(place, await check.check(attempt))
        if commands and worker.workspace:
            attempt = replace(attempt, files=await worker.workspace.changes())
        left[place] = attempt.files

    commands = any(check.spec.kind == "command" for check in worker.checks)
    left: dict[int, Sequence[FileChange]] = {}  # the files as each program left them
    for place, check in made_by("program"):
        await run_program(place, check)
    # A later program, such as a formatter, may have changed what an earlier one had passed.
    for place, check in [(p, c) for p, c in made_by("program") if left[p] != attempt.files]:
        if all(result.passed for result in results.values()):
            await run_program(place, check)
    # A command runs the worker's code, which could have rewritten the tests meanwhile.
    if worker.workspace and results and (changed := await worker.workspace.restore_protected()):
        feedback = f"These were changed while the checks ran: {', '.join(changed)}"
        await keep(len(worker.checks), ev.CheckResult(PROTECTED, False, feedback=feedback))
    worth_judging = all(result.passed for result in results.values())
    for place, check in made_by("model"):
        skipped = ev.CheckResult(check.spec.name, False, "model", skipped=True)
        await keep(place, await check.check(attempt) if worth_judging else skipped)
    return [results[place] for place in sorted(results)]


async def with_notes(worker: Worker, ending: Ending) -> Ending:
    """What an attempt would have noted, for a run that does not end with one."""
    if worker.workspace is None or ending.status in ("passed", "unmet"):
        return ending
    undone = [UNDONE.format(path=path) for path in await worker.workspace.restore_protected()]
    return structs.replace(ending, notes=(*undone, *await worker.workspace.cautions()))


def _failure(result: ev.CheckResult) -> str:
    return f"This check failed: {result.name}\n{result.feedback}".strip()


def _fingerprint(answer: str, files: Sequence[FileChange], results: list[ev.CheckResult]) -> str:
    # A judge words the same complaint anew each time, so only its verdict counts.
    ways = [(r.passed, _NOISE.sub("", r.feedback) if r.by == "program" else "") for r in results]
    return digest(answer.strip(), [(file.path, file.digest) for file in files], ways)
