"""Running tests again, to tell a fix from luck and a broken test from bad luck."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from untildone.checks.tests.results import EXIT_CODE, Case, Results
from untildone.checks.tests.sides import Side, Sides

RERUNS = 3  # on each side, so a test that passes half the time gets through 1 time in 128
_SECONDS = 20  # on each side; past this, the reruns so far have to do
_LOST = Case("failed", "The runner hung or crashed before it reported this test.")


@dataclass
class Reruns:
    forged: bool = False  # a test that must fail was not reported as failed
    unwatched: bool = False  # the runner cannot run such a test here
    lucky: set[str] = field(default_factory=set)  # pass on the starting code too, sometimes
    unsteady: dict[str, Case] = field(default_factory=dict)  # fail on the new code, sometimes
    ordered: list[str] = field(default_factory=list)  # pass only after the rest of the suite


async def confirm(
    sides: Sides, work: Side, tests: Collection[str], whole: Results, red: Collection[str]
) -> Reruns:
    """Run what turned green again, and those that were seen `red` on the starting code too."""
    start = Side.START if work is Side.JUDGED else Side.NEW_TESTS
    cases = {test: whole.tests[test] for test in tests if test in whole.tests}
    only = cases if len(cases) == len(tests) else None  # otherwise only the exit code is known
    found = Reruns()
    failed = await _failing_again(sides, work, tests, only, whole, found)
    if found.forged:
        return found
    if red:
        copy, until = await sides.copy(start), sides.suite.seconds + _SECONDS
        for _ in range(RERUNS):
            again = await sides.suite.run(copy, only=only)
            found.lucky |= {test for test in red if _passes(again, test)}
            if sides.suite.seconds > until:
                break
    found.ordered = sorted(failed - found.lucky)
    for _ in range(RERUNS):
        if not found.ordered:
            break
        again = await sides.run(work)
        found.unsteady |= {t: again.tests.get(t, _LOST) for t in found.ordered if again.fails(t)}
        found.ordered = [test for test in found.ordered if test not in found.unsteady]
    return found


async def _failing_again(
    sides: Sides,
    work: Side,
    tests: Collection[str],
    only: Mapping[str, Case] | None,
    whole: Results,
    found: Reruns,
) -> set[str]:
    """The first rerun adds a test that must fail, to detect a forged report."""
    suite, failed = sides.suite, set[str]()
    copy, until = await sides.copy(work), suite.seconds + _SECONDS
    for turn in range(RERUNS if tests else 1):
        watched = (only or whole.tests) if turn == 0 and only is not None else None
        again = await suite.run(copy, only=only, reorder=turn != 1, watched=watched)
        failed |= {test for test in tests if again.fails(test)}
        if watched and not whole.canaries:
            await _find_canary(sides, again, watched, found)
            copy = await sides.copy(work)
        found.forged |= "passed" in again.canaries
        if found.forged or suite.seconds > until:
            break
    return failed


async def _find_canary(
    sides: Sides, results: Results, watched: Mapping[str, Case], found: Reruns
) -> None:
    """A missing one is a sign of forgery, unless it is missing on the starting code too."""
    if "failed" in results.canaries or "passed" in results.canaries:
        return
    if results.runners <= {"JUnit XML"}:
        found.unwatched = True
        return
    start = await sides.suite.run(await sides.copy(Side.START), only=watched, watched=watched)
    found.unwatched = start.counted and "failed" not in start.canaries
    found.forged = not found.unwatched


async def excused(
    sides: Sides, side: Side, tests: list[str], first: Results, before: Results
) -> tuple[list[str], list[str]]:
    """Of tests that did not pass: the flaky ones, and those whose id differs from run to run.

    The whole suite runs, since a test may pass alone and fail after the others every time.
    """
    again = await sides.run(side)
    flaky = [test for test in tests if first.status(test) == "failed" and _passes(again, test)]
    if not (left := [t for t in tests if t not in flaky and before.status(t) == "passed"]):
        return flaky, []
    start = await sides.run(Side.START)
    flaky += [test for test in left if start.status(test) == first.status(test) == "failed"]
    return flaky, [test for test in left if test not in start.tests and test not in first.tests]


def _passes(results: Results, test: str) -> bool:
    return results.code == 0 if test == EXIT_CODE else results.status(test) == "passed"
