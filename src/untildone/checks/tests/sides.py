"""The four trees that the tests run in: old or new code, with old or new tests."""

from enum import Enum, auto
from functools import partial

from untildone.checks.tests import installed
from untildone.checks.tests.baseline import Baseline, lay_drafted
from untildone.checks.tests.files import Changes
from untildone.checks.tests.goal import Goal
from untildone.checks.tests.results import Results
from untildone.checks.tests.suite import Suite, root_of, to_its_end
from untildone.core.permissions import Permissions
from untildone.core.threads import finished


class Side(Enum):
    START = auto()
    JUDGED = auto()  # the worker's code, with the starting tests and runner files put back
    LEFT = auto()  # the tree as the worker left it
    NEW_TESTS = auto()  # the starting code, with the worker's tests


class Sides:
    def __init__(self, goal: Goal, baseline: Baseline, work: Permissions, suite: Suite) -> None:
        """Blocks. `work` is a copy that nothing else uses."""
        self.suite = suite
        self._baseline = baseline
        self._work = work
        lay_drafted(goal, root_of(work))
        self.changes = Changes(
            root_of(baseline.start), root_of(work), goal.command, baseline.results
        )
        self._runner_files, self.changed_packages = installed.changed(work, baseline.folder)
        self.put_back = [*self.changes.judging, *self.changes.inline, *self._runner_files[:10]]

    async def copy(self, side: Side) -> Permissions:
        has_new_code = side in (Side.JUDGED, Side.LEFT)
        copy = await self.suite.copy(self._work if has_new_code else self._baseline.start)

        def finish() -> Permissions:
            if side in (Side.JUDGED, Side.NEW_TESTS):
                tests = self.changes.start if side is Side.JUDGED else self.changes.work
                self.changes.lay_tests(tests, root_of(copy))
            if side in (Side.JUDGED, Side.START):
                return installed.put_back(copy, self._baseline.folder, self._runner_files)
            return copy

        return await finished(finish)

    async def run(self, side: Side) -> Results:
        return await to_its_end(self.suite.run, partial(self.copy, side), self._baseline.results)

    async def run_hidden(self) -> Results:
        run = partial(self._baseline.run_hidden, self.suite)
        return await to_its_end(run, partial(self.copy, Side.JUDGED), self._baseline.results)
