"""The one runner of checks: programs until all hold on the same files, and then the judges."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from msgspec import structs

from untildone.core import events as ev
from untildone.core.checks import Attempt, Check, PreparedCheck
from untildone.core.ending import Ending
from untildone.core.protocols import FileChange, Model, Workspace
from untildone.core.run import Run, Worker
from untildone.core.text import digest

if TYPE_CHECKING:
    from untildone.core.output import OutputType

FEEDBACK = "Not done yet. {failures}\n\nFix this, then answer again."
NOTES = "notes"  # the key in a result's details for what the outcome of a pass should mention
UNDONE = "{path} is protected, so the change to it was undone."
PROTECTED = "Protected files are unchanged"
SETTLED = "The checks hold on the same files"
# Timings, addresses and counters differ between two runs of the same failing test.
_NOISE = re.compile(r"0x[0-9a-f]+|\d+")


@dataclass(frozen=True)
class Checks:
    checks: Sequence[Check]
    judge: Model
    workspace: Workspace | None = None
    output: "OutputType | None" = None
    after_each_edit: bool = False  # for a small model, which seldom runs the tests itself

    async def prepare(self, run: Run, *, secretly: bool = False) -> None:
        """Let each check look at the starting state, unless it has done so for this task."""
        for check in self.checks:
            key = digest(check.spec)
            if hasattr(check, "prepare") and key not in run.state.conversation.prepared:
                findings, briefing = await cast(PreparedCheck, check).prepare(run, self.workspace)
                await run.record(ev.Prepared(key, findings, "" if secretly else briefing))

    async def look_early(self, run: Run, worker: Worker) -> bool:
        """Check unseen changes without an answer, if tests can judge them. True when none fails."""
        talk = run.state.conversation
        if (
            not (talk.has_way_out and self.workspace)
            or self.output
            or talk.open_calls
            or talk.unchecked
        ):
            return False
        files = await self.workspace.changes()
        if not files or _digest_of(files) == talk.checked_files:
            return False
        await worker.pause()
        await self.attempt(run, "", early=True)
        return talk.verdict is not None and not talk.verdict.feedback

    async def attempt(self, run: Run, answer: str, *, early: bool = False) -> None:
        """Check an answer, and record the results with the worker's feedback."""
        restored = await self.workspace.restore_protected() if self.workspace else ()
        attempt = await self.shown(run, answer)
        results = await run_checks(self.checks, attempt, journalled=True)
        notes = [UNDONE.format(path=path) for path in restored]
        failures = [
            f"This check failed: {r.name}\n{r.feedback}".strip() for r in results if r.failed
        ]
        feedback = FEEDBACK.format(failures="\n\n".join(failures + notes)) if failures else ""
        notes += [f"The user accepted this: {r.review}" for r in results if r.passed and r.review]
        if not failures:
            notes += [note for r in results for note in (r.details or {}).get(NOTES, ())]
        notes += await self.workspace.cautions() if self.workspace else ()
        fingerprint = _fingerprint(answer, attempt.files, results)
        files = _digest_of(await self.workspace.changes()) if self.workspace else ""
        await run.record(
            ev.AttemptEnded(
                attempt.number, tuple(results), feedback, fingerprint, tuple(notes), files, early
            )
        )

    async def shown(self, run: Run, answer: str) -> Attempt:
        """What the checks are given."""
        talk = run.state.conversation
        return Attempt(
            task=talk.task.text,
            answer=answer,
            number=len(talk.attempts) + 1,
            output=self.output.read(answer) if self.output and answer else None,
            messages=tuple(talk.history),
            files=await self.workspace.changes() if self.workspace else (),
            workspace=self.workspace.root if self.workspace else None,
            earlier=[result for earlier in talk.attempts for result in earlier.checks],
            _run=run,
            _judge=self.judge,
            _permissions=run.state.permissions,
            _workspace=self.workspace,
        )

    async def with_notes(self, ending: Ending) -> Ending:
        """What an attempt would have noted, for a run that does not end with one."""
        if self.workspace is None or ending.status in ("passed", "unmet"):
            return ending
        undone = [UNDONE.format(path=path) for path in await self.workspace.restore_protected()]
        return structs.replace(ending, notes=(*undone, *await self.workspace.cautions()))


async def run_checks(
    checks: Sequence[Check], attempt: Attempt, *, journalled: bool = False
) -> list[ev.CheckResult]:
    """Every check's result, in the order given. No judge is paid while a program's check fails.

    After a crash the programs run again, since files may have changed meanwhile. A judge that
    is shown the same evidence again costs nothing: its verdict is in the journal.
    """
    round_ = _Round(checks, attempt, journalled)
    await round_.run_programs()
    # A command runs the worker's code, which could have rewritten the tests meanwhile.
    if attempt._workspace and (changed := await attempt._workspace.restore_protected()):
        await round_.fail(
            PROTECTED, f"These were changed while the checks ran: {', '.join(changed)}"
        )
    await round_.run_judges()
    return [round_.results[place] for place in sorted(round_.results)]


class _Round:
    """The checks of one attempt, each known by its place in the list."""

    def __init__(self, checks: Sequence[Check], attempt: Attempt, journalled: bool) -> None:
        self.results: dict[int, ev.CheckResult] = {}
        self._checks = checks
        self._attempt = attempt
        self._given = attempt.results
        self._journalled = journalled
        self._left: dict[int, Sequence[FileChange]] = {}  # the files as each program left them

    async def run_programs(self) -> None:
        for place, check in enumerate(self._checks):
            if check.by != "model":
                await self._run_program(place, self._attempt)
        # A later program, such as a formatter, may have changed what an earlier one had passed.
        for place in self._stale():
            await self._run_program(place, self._attempt)
        # They keep writing, so each now gets the same files to itself.
        for place in self._stale():
            assert self._attempt._workspace is not None
            async with self._attempt._workspace.scratch_copy() as copy:
                folder = Path(copy.workspace or "")
                await self._run_program(
                    place, replace(self._attempt, workspace=folder, _permissions=copy)
                )
        if stale := [self._checks[place].spec.name for place in self._stale()]:
            await self.fail(
                SETTLED, f"Another check keeps changing files after: {'; '.join(stale)}"
            )

    async def run_judges(self) -> None:
        worth_judging = not self._has_failed()
        for place, check in enumerate(self._checks):
            if check.by == "model":
                skipped = ev.CheckResult(check.spec.name, False, "model", skipped=True)
                await self._keep(
                    place, await self._ask(check, self._attempt) if worth_judging else skipped
                )

    async def fail(self, name: str, feedback: str) -> None:
        place = len(self._checks) + len(self.results)
        await self._keep(place, ev.CheckResult(name, False, feedback=feedback))

    def _has_failed(self) -> bool:
        return any(result.failed for result in (*self._given, *self.results.values()))

    def _stale(self) -> list[int]:
        stale = [place for place, files in self._left.items() if files != self._attempt.files]
        return [] if self._has_failed() else stale

    async def _run_program(self, place: int, attempt: Attempt) -> None:
        check, workspace = self._checks[place], attempt._workspace
        required = check.spec.runs_commands
        async with workspace.recording(required=required) if workspace else nullcontext():
            await self._keep(place, await self._ask(check, attempt))
        if workspace:
            self._attempt = replace(self._attempt, files=await workspace.changes())
        self._left[place] = self._attempt.files

    async def _ask(self, check: Check, attempt: Attempt) -> ev.CheckResult:
        talk, so_far = attempt._run.state.conversation, (*self._given, *self.results.values())
        prepared = talk.prepared.get(digest(check.spec))
        result = await check.check(replace(attempt, results=so_far, prepared=prepared))
        if result.review:
            return structs.replace(result, passed=(result.name, result.review) in talk.accepted)
        return result

    async def _keep(self, place: int, result: ev.CheckResult) -> None:
        self.results[place] = result
        if self._journalled:
            await self._attempt._run.record(ev.Checked(self._attempt.number, result))


def _digest_of(files: Sequence[FileChange]) -> str:
    return digest([(file.path, file.digest) for file in files])


def _fingerprint(answer: str, files: Sequence[FileChange], results: list[ev.CheckResult]) -> str:
    # A judge words the same complaint anew each time, so only its verdict counts.
    ways = [(r.passed, _NOISE.sub("", r.feedback) if r.by == "program" else "") for r in results]
    return digest(answer.strip(), _digest_of(files), ways)
