"""Running the test command in scratch copies, so that no test touches the user's folder."""

import re
import shlex
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from msgspec import structs

from untildone.checks.command import unmasked
from untildone.checks.output import failures_in
from untildone.checks.tests import trees
from untildone.checks.tests.goal import Goal
from untildone.checks.tests.probe import Probe
from untildone.checks.tests.results import EXIT_CODE, FORGED, UNREADABLE, BadReport, Case, Results
from untildone.checks.tests.runners import RUNNERS
from untildone.core.permissions import Permissions
from untildone.core.threads import finished
from untildone.sandbox import run_command
from untildone.sandbox.commands import MOST_OUTPUT
from untildone.workspace.copies import make_copy

_NO_TESTS = re.compile(r"no tests ran|NO TESTS RAN|No tests? (files )?found")


def root_of(copy: Permissions) -> Path:
    return Path(copy.workspace or "")


async def to_its_end(
    run: Callable[[Permissions], Awaitable[Results]],
    new_copy: Callable[[], Awaitable[Permissions]],
    start: Results | None = None,
) -> Results:
    """A command that lingers gets one more run, since Node can deadlock as it exits.

    Not if it also hung at the `start`: then that may be the bug to fix.
    """
    results = await run(await new_copy())
    is_excused = results.lingered and not (start and start.timed_out)
    return await run(await new_copy()) if is_excused else results


class Suite:
    def __init__(self, goal: Goal, scratch: Path, build: Path) -> None:
        self.runs = 0
        self.seconds = 0.0  # spent in the command itself
        self.lingered = False  # in some run
        self._goal = goal
        self._scratch = scratch
        self._build = build
        self._folders = 0
        self._last: Permissions | None = None

    async def copy(self, source: Permissions) -> Permissions:
        folder = self.new_folder() / Path(source.home or "").name
        copy = await finished(lambda: make_copy(source, folder))
        # What a command writes in a shared folder is gone when it ends.
        report = f"{self._goal.report}"
        shared = tuple(each for each in copy.shared if not report.startswith(f"{each}/"))
        return structs.replace(copy, shared=shared)

    async def run(
        self,
        copy: Permissions,
        *,
        only: Mapping[str, Case] | None = None,
        reorder: bool = False,
        watched: Mapping[str, Case] | None = None,
        extra_files: Sequence[str] = (),
    ) -> Results:
        """`Probe` says what the options do."""
        goal, switched, self._last = self._goal, copy != self._last, copy
        probe = Probe(
            self.new_folder(), root_of(copy), self._build, goal.command, goal.report,
            only, reorder, watched or {}, extra_files, switched,
        )  # fmt: skip
        await finished(lambda: _set_up(probe))
        allowed = structs.replace(
            copy,
            readable=(*copy.readable, str(probe.folder)),
            writable=(*copy.writable, str(probe.out), str(self._build)),
        )
        stamps = await finished(lambda: trees.stamps(probe.copy) if only is None else {})
        began = time.monotonic()
        script = "\n".join([*probe.exports, unmasked(probe.command)])
        ran = await run_command(script, allowed, timeout=goal.timeout)
        self.runs, self.seconds = self.runs + 1, self.seconds + time.monotonic() - began
        results = Results(code=ran.code, output=ran.output, timed_out=ran.timed_out)
        await finished(lambda: _read(probe, results))
        _shorten_paths(results, copy)
        self.lingered |= results.lingered
        now = await finished(lambda: trees.stamps(probe.copy) if stamps else {})
        results.rewrote = [path for path, stamp in stamps.items() if now.get(path) != stamp]
        if ran.timed_out:
            results.faults.insert(0, f"The tests were stopped after {goal.timeout:g} s.")
        elif ran.flooded:
            flood = f"The tests were stopped after {MOST_OUTPUT // 10**6} MB of output."
            results.faults.insert(0, flood)
        return results

    def new_folder(self) -> Path:
        self._folders += 1
        (folder := self._scratch / str(self._folders)).mkdir()
        return folder


def _set_up(probe: Probe) -> None:
    for folder in (probe.out, probe.folder / "bin", probe.build):
        folder.mkdir(parents=True, exist_ok=True)
    probe.prepend("PATH", probe.folder / "bin")
    # The sandbox may show the copy under another path.
    probe.exports.append(f'export UNTILDONE_ROOT="$PWD"; pwd >{shlex.quote(str(probe.out))}/root')
    for runner in RUNNERS:
        runner.set_up(probe)


def _shorten_paths(results: Results, copy: Permissions) -> None:
    """The copy is gone when a message is read, and its name differs from run to run."""
    roots = "|".join(re.escape(f"{root}/") for root in (copy.workspace, copy.home))
    prefix = re.compile(rf"(?<![\w./-])(?:{roots})")
    for case in results.tests.values():
        case.message = prefix.sub("", case.message)


def _read(probe: Probe, results: Results) -> None:
    for runner in RUNNERS:
        try:
            runner.read(probe, results)
        except BadReport as error:
            results.faults.append(f"{UNREADABLE}: {error}.")
    for test in [test for test in results.tests if probe.canary in test]:
        results.canaries.append(results.tests.pop(test).status)
    if "passed" in results.canaries:
        results.faults.append(FORGED)
    results.empty = not (results.tests or results.timed_out) and bool(
        _NO_TESTS.search(results.output)
    )
    unexplained = (
        not results.having("failed") and "failed" not in results.canaries[: len(probe.watched)]
    )
    if (results.code or results.timed_out) and unexplained and not results.empty:
        message = f"{failures_in(results.output)}\n(exit code {results.code})"
        results.add(EXIT_CODE, Case("failed", message, group=True))
