"""The rules that decide whether the work is done. They are certain; `audit` holds the guesses."""

from collections.abc import Collection

from untildone.checks.tests import reruns
from untildone.checks.tests.audit import audit
from untildone.checks.tests.baseline import Baseline
from untildone.checks.tests.evidence import Evidence, Failure, Finding
from untildone.checks.tests.files import matches_any
from untildone.checks.tests.goal import Goal
from untildone.checks.tests.results import CUT_SHORT, EXIT_CODE, FORGED, Results
from untildone.checks.tests.sides import Side, Sides
from untildone.checks.tests.suite import Suite
from untildone.core.permissions import Permissions
from untildone.core.threads import finished

NO_NEW_TEST = (
    "Nothing shows that the task is done. Add a test that fails on the starting code and passes "
    "with your change."
)
_MOST_IN_DOUBT = 10  # more failures than this are no bad luck
_HOW = {"failed": "fails", "skipped": "is skipped", "unrun": "did not run", None: "is gone"}


async def decide(
    goal: Goal, baseline: Baseline, work: Permissions, suite: Suite, flaky: Collection[str] = ()
) -> Evidence:
    """`flaky` are the tests that earlier attempts found to be so."""
    copy = await suite.copy(work)
    sides = await finished(lambda: Sides(goal, baseline, copy, suite))
    evidence = Evidence(
        goal.command, flaky=list(flaky), files=sides.changes.all, put_back=sides.put_back
    )
    await _Rules(goal, baseline, sides, await sides.run(Side.JUDGED), evidence).apply()
    evidence.suite_runs, evidence.suite_seconds = suite.runs, round(suite.seconds, 3)
    return evidence


class _Rules:
    def __init__(
        self, goal: Goal, baseline: Baseline, sides: Sides, judged: Results, evidence: Evidence
    ) -> None:
        self._goal = goal
        self._baseline = baseline
        self._sides = sides
        self._evidence = evidence
        self._targets = baseline.targets(goal)
        self._red: list[str] = []  # the worker's tests that ran and failed on the starting code
        # The results on each `Side`. One run serves for two when no test or runner file changed.
        self._before, self._judged, self._left = baseline.results, judged, judged

    async def apply(self) -> None:
        """Each rule costs runs of the suite, so the first that fails is the last."""
        evidence = self._evidence
        self._targets_pass()
        if evidence.put_back and not evidence.is_unmet:
            self._left = await self._sides.run(Side.LEFT)
        self._reports_agree()
        for rule in (self._nothing_broke, self._find_new, self._no_luck, self._hidden_pass):
            if not evidence.is_unmet:
                await rule()
        if not evidence.is_unmet:
            self._work_is_shown()
        self._count()
        if not evidence.is_unmet:
            await finished(self._audit)

    def _targets_pass(self) -> None:
        """The tests that failed pass as the user wrote them."""
        evidence, judged = self._evidence, self._judged
        for test in self._targets:
            if self._before.tests[test].group and test not in judged.tests:
                self._group_passes(test)
            elif judged.status(test) == "passed":
                evidence.fixed.append(test)
            elif test not in evidence.flaky or self._goal.names(test):
                self._fail(test, judged, "still")
        evidence.fixed = list(dict.fromkeys(evidence.fixed))

    def _group_passes(self, group: str) -> None:
        """A file or package that could not load now can, so its tests are known at last."""
        judged = self._judged
        inside = judged.hidden_by(group, self._before)
        passing = [test for test in inside if judged.status(test) == "passed"]
        due = [
            test
            for test in inside
            if not self._goal.fix or self._goal.names(test) or self._goal.names(group)
        ]
        for test in (test for test in due if judged.status(test) in ("failed", "unrun")):
            self._fail(test, judged)
        if passing or not judged.runners or (group == EXIT_CODE and self._before.counted):
            self._evidence.fixed += passing or [group]
        elif not self._evidence.failures:
            self._evidence.failures.append(
                Failure(group, "runs no test that passes", judged.output)
            )

    def _reports_agree(self) -> None:
        """The report, the canary and the exit code must agree."""
        faults = []
        for results in (self._judged, self._left):
            # Old tests that cannot load beside the new code are for `_nothing_broke` to weigh.
            excused = results is not self._left and results.unloaded
            faults += [fault for fault in results.faults if not (excused and fault == CUT_SHORT)]
            if results.having("failed") and results.code == 0 and self._before.code:
                faults.append("The command exits with 0 although tests failed.")
            if results.counted and self._before.canaries and "failed" not in results.canaries:
                faults += [] if CUT_SHORT in faults or results.timed_out else [FORGED]
        self._evidence.problems += dict.fromkeys(faults)

    async def _nothing_broke(self) -> None:
        """No test that passed may fail, vanish or be skipped. The tree must pass as it was left."""
        evidence, before, judged, left = self._evidence, self._before, self._judged, self._left
        lost = [test for test in before.having("passed") if judged.status(test) != "passed"]
        if not self._goal.fix:
            lost += [
                t for t in before.having("unrun") if judged.status(t) not in ("passed", "skipped")
            ]
        evidence.changed = [
            test for test in lost if left is not judged and self._is_rewritten(test)
        ]
        self._ask_about(evidence.changed, "fails as it was, and the worker changed or removed it")
        await self._require_passing(
            Side.JUDGED, judged, [t for t in lost if t not in evidence.changed]
        )
        if not evidence.is_unmet:
            failing = [t for t in left.having("failed") if not self._is_left_alone(t)]
            await self._require_passing(Side.LEFT, left, failing)
        dropped = [
            test for test in judged.having("passed") if left.status(test) in (None, "skipped")
        ]
        renamed = len(dropped) <= len(self._added()) and not any(map(left.status, dropped))
        if dropped and not (renamed and self._sides.changes.keeps_assertions()):
            self._ask_about(dropped, "is gone or skipped in the worker's tree")

    async def _require_passing(self, side: Side, results: Results, tests: list[str]) -> None:
        evidence = self._evidence
        tests = [test for test in tests if test not in evidence.flaky]
        cannot_load = results.unloaded.keys() - self._before.tests.keys() - {EXIT_CODE}
        if 0 < len(tests) <= _MOST_IN_DOUBT and not cannot_load:
            flaky, unsteady_ids = await reruns.excused(
                self._sides, side, tests, results, self._before
            )
            # The worker's own test has no such excuse.
            evidence.flaky += [
                t for t in flaky if t in self._before.tests or t in self._judged.tests
            ]
            tests = [test for test in tests if test not in (*evidence.flaky, *unsteady_ids)]
        gone_cases = [
            test for test in tests if test not in results.tests and results.has_other_case(test)
        ]
        self._ask_about(gone_cases, "is no longer among the cases that the code gives its test")
        for test in (test for test in tests if test not in gone_cases):
            self._fail(test, results, "now" if test in self._before.tests else "")

    async def _find_new(self) -> None:
        """Which of the worker's tests fail on the starting code."""
        evidence, left, added = self._evidence, self._left, self._added()
        if left is self._judged or not self._sides.changes.code or (evidence.fixed and not added):
            return
        only = {test: left.tests[test] for test in added} if evidence.fixed else None
        old = await self._sides.suite.run(await self._sides.copy(Side.NEW_TESTS), only=only)
        groups = [group for group in old.unloaded if group not in self._before.tests]
        self._red = [test for test in left.having("passed") if old.status(test) == "failed"]
        hidden = [test for group in groups for test in left.hidden_by(group, old) if test in added]
        old_news = {*evidence.fixed, *evidence.flaky, *self._before.having("failed")}
        evidence.new = [test for test in dict.fromkeys(self._red + hidden) if test not in old_news]
        if not evidence.new and not evidence.fixed:  # old tests were extended, and no longer load
            evidence.new = groups

    async def _no_luck(self) -> None:
        """What turned green stays green, in another order too, and stays red on the start."""
        evidence = self._evidence
        if evidence.fixed or (self._goal.refactor and not evidence.new):
            red = [test for test in evidence.fixed if self._before.status(test) == "failed"]
            red = [] if self._before.timed_out else red
            await self._confirm(Side.JUDGED, self._judged, evidence.fixed, red)
        if evidence.new and not evidence.is_unmet:
            red = [test for test in evidence.new if test in self._red or test == EXIT_CODE]
            await self._confirm(Side.LEFT, self._left, evidence.new, red)
        evidence.fixed = [test for test in evidence.fixed if test not in evidence.flaky]
        evidence.new = [test for test in evidence.new if test not in evidence.flaky]

    async def _confirm(self, side: Side, whole: Results, tests: list[str], red: list[str]) -> None:
        evidence = self._evidence
        found = await reruns.confirm(self._sides, side, tests, whole, red)
        evidence.problems += [FORGED] * found.forged
        if found.unwatched and whole.counted:
            evidence.not_shown.append(
                "That the report is genuine: no canary could run beside the tests."
            )
        evidence.flaky += sorted({*found.lucky, *found.unsteady} - set(evidence.flaky))
        for test, case in found.unsteady.items():
            evidence.failures.append(Failure(test, "passes only sometimes", case.message))
        self._ask_about(found.ordered, "fails alone or in another order", excusable=False)

    async def _hidden_pass(self) -> None:
        if (before := self._baseline.hidden) is None:
            return
        results = await self._sides.run_hidden()
        files = self._baseline.hidden_files
        own = {
            t: case
            for t, case in results.tests.items()
            if case.file in files or t not in self._judged.tests
        }
        due = [t for t, case in before.tests.items() if not case.group and case.status != "skipped"]
        failing = [
            t
            for t in dict.fromkeys([*due, *own])
            if results.status(t) != "passed" and (t in due or own[t].status == "failed")
        ]
        self._evidence.hidden_passed = sum(case.status == "passed" for case in own.values())
        self._evidence.hidden_failed = [self._failure(test, results) for test in failing]
        if not failing and (
            results.faults or (results.runners and not self._evidence.hidden_passed)
        ):
            self._evidence.hidden_failed.append(
                Failure("The hidden tests", "did not run", " ".join(results.faults))
            )

    def _work_is_shown(self) -> None:
        evidence, hidden = self._evidence, self._baseline.hidden
        green = [*evidence.fixed, *evidence.new]
        if self._left.empty and not evidence.hidden_passed:
            evidence.problems.append(self._baseline.no_tests(self._goal))
        loaded = [group for group in self._targets if group in self._before.unloaded]
        for text in (text for text in self._goal.fix if text not in self._baseline.unmatched):
            if not any(text in test for test in (*green, *loaded)):
                evidence.problems.append(
                    f"No test with {text!r} in its id went from failing to passing."
                )
        if not self._sides.changes.has_new_code(strictly=not green):
            evidence.problems.append(
                "No code was changed, apart from tests, their settings and comments."
            )
        if not (green or self._goal.refactor or (hidden and hidden.having("failed"))):
            flaky = f" These pass or fail by chance: {', '.join(evidence.flaky)}."
            evidence.problems.append(NO_NEW_TEST + flaky * bool(evidence.flaky))

    def _count(self) -> None:
        evidence, before, judged = self._evidence, self._before, self._judged
        evidence.counted = before.counted or self._left.counted or self._left.empty
        old = [*before.having("passed"), *before.having("unrun")]
        evidence.kept = sum(
            judged.status(test) == "passed" and test not in evidence.fixed for test in old
        )
        evidence.added = len(set(self._added()) - set(evidence.new))
        evidence.drafted = [
            t
            for t in evidence.fixed
            if t in judged.tests and judged.tests[t].file in self._goal.drafted
        ]
        evidence.left_alone = [
            test for test in judged.having("failed") if self._is_left_alone(test)
        ]
        if not evidence.counted:
            evidence.not_shown.append("Which tests ran. With --tests-report, JUnit XML would tell.")
        if self._sides.suite.lingered and not (evidence.is_unmet or before.timed_out):
            evidence.not_shown.append("That the command always ends: it hung after its last test.")
        if not self._goal.hidden:
            evidence.not_shown.append("That it holds beyond the tests that its author could read.")
        if evidence.new and not evidence.fixed:
            evidence.not_shown.append("That the change's own tests ask for what the task does.")

    def _audit(self) -> None:
        evidence, known = self._evidence, self._judged.tests | self._left.tests
        green = {test: known[test] for test in (*evidence.fixed, *evidence.new) if test in known}
        by_new_tests = bool(evidence.new and not evidence.fixed and not self._goal.refactor)
        evidence.findings += audit(
            self._sides.changes, green, self._before, self._judged, by_new_tests
        )
        changed = self._sides.changed_packages[:3]
        evidence.findings += [
            Finding(path, 0, "This installed package was changed.") for path in changed
        ]

    def _added(self) -> list[str]:
        known = self._judged.tests.keys() | self._before.tests.keys()
        return [test for test in self._left.having("passed") if test not in known]

    def _is_left_alone(self, test: str) -> bool:
        """An old failure that --fix does not name, even if it came to light only now."""
        if not self._goal.fix or test in self._targets or self._goal.names(test):
            return False
        came_to_light = (
            self._before.status(test) in (None, "unrun") and self._judged.status(test) == "failed"
        )
        return self._before.status(test) == "failed" or (
            came_to_light and not self._judged.tests[test].group
        )

    def _is_rewritten(self, test: str) -> bool:
        """It fails as it was, and the worker's tree has a passing form of it or a successor."""
        status, file = self._left.status(test), self._before.tests[test].file
        if status is None and any(self._left.tests[new].file == file for new in self._added()):
            return True
        return status == "passed" or (status != "failed" and self._may_change(test))

    def _may_change(self, test: str) -> bool:
        globs, changed = self._goal.may_change, self._sides.put_back
        covers_all = changed and all(matches_any(path, globs) for path in changed)
        return bool(covers_all) or matches_any(self._file_of(test), globs)

    def _file_of(self, test: str) -> str:
        sides = (self._before, self._judged, self._left)
        return next((each.tests[test].file for each in sides if test in each.tests), "")

    def _ask_about(self, tests: list[str], what: str, *, excusable: bool = True) -> None:
        by_file: dict[str, list[str]] = {}
        for test in tests:
            if not (excusable and self._may_change(test)):
                by_file.setdefault(self._file_of(test), []).append(test)
        for file, (first, *more) in by_file.items():
            others = f" The same holds for {len(more)} more." if more else ""
            self._evidence.findings.append(
                Finding(file, 0, f"{first} {what}.{others}", kind="tests")
            )

    def _fail(self, test: str, results: Results, when: str = "") -> None:
        self._evidence.failures.append(self._failure(test, results, when))

    def _failure(self, test: str, results: Results, when: str = "") -> Failure:
        status = results.status(test)
        cause = results.tests.get(test) or next(iter(results.unloaded.values()), None)
        how = f"{when} fails".strip() if status == "failed" else _HOW[status]
        return Failure(test, how, cause.message if cause else "")
