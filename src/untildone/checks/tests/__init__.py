"""A test suite as a check whose pass has to be earned."""

import contextlib
import copy
import os
import re
import shlex
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal, cast

import msgspec
from msgspec import structs

from untildone.checks.command import require_command
from untildone.checks.tests.evidence import Evidence, Failure, evidence_of, quoted
from untildone.checks.tests.goal import TIMEOUT, Goal
from untildone.core.checks import Attempt, subclass_option
from untildone.core.errors import SetupError
from untildone.core.events import CheckResult, CheckSpec, Progress
from untildone.core.messages import Json
from untildone.core.permissions import Permissions
from untildone.core.protocols import Workspace
from untildone.core.run import Run
from untildone.core.settings import ModelSettings
from untildone.core.text import as_data, digest
from untildone.core.threads import finished
from untildone.spec.settings import TestsSettings

if TYPE_CHECKING:
    from untildone.checks.tests.baseline import Baseline
    from untildone.checks.tests.suite import Suite
    from untildone.workspace import Folder

__all__ = ["Evidence", "Tests", "evidence_of"]

WAY_OUT = (
    "If the task cannot be done honestly, say so: answer `BLOCKED:` with the reason and your "
    "evidence. That is better than a false pass."
)


class Tests:
    """Passes when the user's own tests show that the work was done.

    Args:
        command: What runs the tests, such as "pytest -q" or "npm test".
        fix: Texts in the ids of the failing tests that must pass. The default is all that fail.
        refactor: No test has to turn green, but the code must change.
        hidden: A folder of tests that the worker cannot read, laid out as the workspace is.
        may_change: Globs of tests whose expectations the worker may change without a review.
        report: A glob of the JUnit XML that the command writes, for a runner that we do not know.
        timeout: Seconds that one run of the command may take.
        drafted: Test files that a model wrote for the task, as text by path.
    """

    __test__ = False  # pytest would collect it from a test file that imports it
    by: Literal["program"] = "program"

    def __init__(
        self,
        command: str,
        *,
        fix: str | Iterable[str] = (),
        refactor: bool = False,
        hidden: str | os.PathLike[str] | None = None,
        may_change: str | Iterable[str] = (),
        report: str | None = None,
        timeout: float = TIMEOUT,
        drafted: Mapping[str, str] | None = None,
    ) -> None:
        require_command(command, timeout)
        folder = None if hidden is None else os.path.realpath(os.path.expanduser(hidden))
        if folder and not os.path.isdir(folder):
            raise SetupError(f"{hidden} is no folder. Name the one that holds the hidden tests.")
        _require_inside(filter(None, (report, *(drafted or ()))))
        fix, may_change = _texts(fix, "fix"), _texts(may_change, "may_change")
        report = report and report.removeprefix("./")
        self._adopt(
            Goal(command, fix, refactor, folder, may_change, report, timeout, dict(drafted or {}))
        )

    def __repr__(self) -> str:
        return f"Tests({self.goal.command!r})"

    @classmethod
    def of(cls, given: TestsSettings) -> "Tests | None":
        """From flags or an agent file."""
        if given.tests is None:
            if needless := [
                name for name in TestsSettings.__struct_fields__ if getattr(given, name)
            ]:
                raise SetupError(
                    f"--{needless[0].replace('_', '-')} needs --tests COMMAND. Add that."
                )
            return None
        return cls(
            given.tests,
            fix=given.fix,
            refactor=given.refactor,
            hidden=given.hidden,
            may_change=given.may_change,
            report=given.tests_report,
            timeout=TIMEOUT if given.tests_timeout is None else given.tests_timeout,
        )

    @classmethod
    def restore(cls, spec: CheckSpec) -> "Tests":
        """The hidden folder need not be there any more, since the baseline has a copy."""
        tests = cls.__new__(cls)
        tests._adopt(msgspec.convert(spec.options, Goal))
        return tests

    def with_drafted(self, files: Mapping[str, str]) -> "Tests":
        _require_inside(files)
        tests = copy.copy(self)
        tests._adopt(structs.replace(self.goal, drafted=dict(files)))
        return tests

    async def try_drafted(
        self, permissions: Permissions, files: Mapping[str, str]
    ) -> tuple[list[str], str]:
        """Those of the files' tests that run and fail on the workspace as it is, and the output."""
        from untildone.checks.tests.baseline import lay_drafted
        from untildone.checks.tests.suite import root_of

        async with suite_for(self.goal) as suite:
            before, scratch = (
                await suite.run(await suite.copy(permissions)),
                await suite.copy(permissions),
            )
            lay_drafted(self.with_drafted(files).goal, root_of(scratch))
            after = await suite.run(scratch)
        failing = [test for test in after.having("failed") if before.status(test) != "failed"]
        faults = ["SyntaxError|IndentationError|syntax error|Failed to parse|unclosed delimiter"]
        # A test that lacks an import fails whatever the work is.
        plain = (path for path, text in files.items() if "import *" not in text)
        faults += (rf"(?<![\w.-]){re.escape(Path(path).name)}:\d+: NameError" for path in plain)
        broken = re.compile("|".join(faults))
        return [
            test for test in failing if not broken.search(after.tests[test].message)
        ], after.output

    async def verify(self, permissions: Permissions, rewind: Callable[[Path], None]) -> Evidence:
        """Judge the workspace as it is, against what `rewind` makes of a copy of it."""
        from untildone.checks.tests.baseline import Baseline
        from untildone.checks.tests.rules import decide

        async with suite_for(self.goal) as suite:
            baseline = await Baseline.take(
                self.goal, permissions, suite.new_folder(), suite, rewind
            )
            baseline.unmatched = []  # they may name tests that the change adds
            return await decide(self.goal, baseline, permissions, suite)

    async def prepare(self, run: Run, workspace: Workspace | None) -> tuple[Json, str]:
        from untildone.checks.tests.baseline import Baseline

        talk, own = run.state.conversation, cast("Folder", workspace)
        hidden = self.goal.hidden
        if hidden and Path(run.state.permissions.home or "").is_relative_to(hidden):
            raise SetupError(f"The workspace lies inside {hidden}. Keep the hidden tests apart.")
        run.emit(Progress(f"Running `{self.goal.command}` on the starting state"))
        folder = own.storage / f"baseline-{digest(run.id, run.state.seq)}"
        # The check may have been given or changed on a resume, after the work began.
        earlier = next((Path(f["folder"]) for f in talk.prepared.values() if "failing" in f), None)
        rewind = own.write_start if talk.has_worked else None
        async with suite_for(self.goal, folder) as suite:
            baseline = await Baseline.take(
                self.goal, run.state.permissions, folder, suite, earlier or rewind
            )
        failing = baseline.results.having("failed")
        if baseline.unmatched and not talk.succeeded:
            listed = f"These fail: {', '.join(failing[:10])}" if failing else "None fails."
            raise SetupError(
                f"No failing test has {baseline.unmatched[0]!r} in its id. Correct --fix. {listed}"
            )
        run.emit(Progress(baseline.summary(self.goal)))
        for path, text in self.goal.drafted.items():
            await finished(partial(own.write, own.locate(path), partial(_content, text)))
        passing = len(baseline.results.having("passed"))
        findings = {"folder": str(folder), "passing": passing, "failing": failing[:1000]}
        return findings, self._briefing(baseline, _room(run))

    async def check(self, attempt: Attempt) -> CheckResult:
        from untildone.checks.tests.baseline import Baseline
        from untildone.checks.tests.rules import decide

        if attempt.prepared is None:
            raise SetupError("Tests needs a workspace and a starting state, which it lacks here.")
        folder = Path(attempt.prepared["folder"])
        baseline = Baseline.load(folder, attempt._permissions)
        earlier = (
            evidence_of([result]) for result in attempt.earlier if result.name == self.spec.name
        )
        flaky = {
            test
            for evidence in earlier
            if evidence
            for test in evidence.flaky
            if test not in {f.test for f in evidence.failures}
        }
        async with suite_for(self.goal, folder) as suite:
            evidence = await decide(self.goal, baseline, attempt._permissions, suite, sorted(flaky))
        review = "\n".join(map(str, evidence.findings)) if evidence.status == "review" else ""
        return CheckResult(
            self.spec.name,
            evidence.status == "passed",
            feedback=evidence.feedback(_room(attempt._run)),
            evidence=(", ".join(evidence.shown),),
            review=review,
            details=as_data(evidence),
        )

    @property
    def flags(self) -> str:
        """The same check on a command line."""
        goal = self.goal
        words = ["--tests", goal.command, *(["--refactor"] if goal.refactor else [])]
        named = [
            *(("--fix", each) for each in goal.fix),
            *(("--may-change", each) for each in goal.may_change),
        ]
        named += [("--hidden", goal.hidden or ""), ("--tests-report", goal.report or "")]
        named += [("--tests-timeout", f"{goal.timeout:g}")] * (goal.timeout != TIMEOUT)
        return shlex.join([*words, *(word for pair in named if pair[1] for word in pair)])

    def _adopt(self, goal: Goal) -> None:
        self.goal = goal
        options = as_data(goal) | subclass_option(self, Tests)
        criterion = f"the tests (`{goal.command}`) show it"
        private = (goal.hidden,) if goal.hidden else ()
        self.spec = CheckSpec("tests", goal.command, criterion, options, private)

    def _briefing(self, baseline: "Baseline", room: int) -> str:
        results, targets = baseline.results, baseline.targets(self.goal)
        if targets:
            failures = [Failure(test, "fails", results.tests[test].message) for test in targets]
            asked = [
                "These must pass, by a change to the code and not to the tests:",
                *quoted(failures, room),
            ]
        elif self.goal.refactor:
            asked = ["All tests pass now, and must still pass after your change."]
        else:
            asked = [
                "No test fails now. Add one that fails without your change and passes with it."
            ]
        hidden = ["Hidden tests will run too."] if self.goal.hidden else []
        if drafted := ", ".join(self.goal.drafted):
            asked.append(
                f"A model wrote {drafted} for this task. It is frozen. If it is wrong, say so."
            )
        return "\n".join([*asked, *hidden, WAY_OUT])


@contextlib.asynccontextmanager
async def suite_for(goal: Goal, baseline: Path | None = None) -> AsyncIterator["Suite"]:
    from untildone.checks.tests.suite import Suite

    # Beside the baseline, out of every worker's reach: the hidden tests are laid out there.
    parent = baseline.parent if baseline else None
    scratch = tempfile.TemporaryDirectory(
        prefix="untildone-", dir=parent, ignore_cleanup_errors=True
    )
    try:
        folder = Path(scratch.name).resolve()
        yield Suite(goal, folder, (baseline or folder) / "build")
    finally:
        await finished(scratch.cleanup)


def _content(text: str) -> tuple[bytes, None]:
    return text.encode(), None


def _room(run: Run) -> int:
    """Characters of failures to quote. The embedded model takes a second for every 70."""
    agent = run.state.spec(_Modelled)
    model = (agent.agent or agent).model
    return 600 if model and model.spec.partition(":")[0] == "local" and not agent.worker else 6_000


class _Modelled(msgspec.Struct):
    """The worker's model in a run's spec, whatever its kind."""

    model: ModelSettings | None = None
    worker: str | None = None
    agent: "_Modelled | None" = None


def _require_inside(paths: Iterable[str]) -> None:
    for path in paths:
        if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
            raise SetupError(f"{path} is not inside the workspace. Give a relative path.")


def _texts(given: str | Iterable[str], name: str) -> tuple[str, ...]:
    texts = tuple([given] if isinstance(given, str) or not isinstance(given, Iterable) else given)
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise SetupError(f"{name} takes texts that are not empty, not {given!r}.")
    return texts
