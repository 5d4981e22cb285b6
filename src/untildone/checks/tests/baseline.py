"""The starting state, and what its tests showed before any work was done."""

import os
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

import msgspec
from msgspec import Struct

from untildone.checks.output import failures_in
from untildone.checks.tests import installed, trees
from untildone.checks.tests.goal import Goal
from untildone.checks.tests.results import EXIT_CODE, UNREADABLE, Results
from untildone.checks.tests.suite import Suite, root_of, to_its_end
from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.core.text import counted
from untildone.core.threads import finished
from untildone.workspace.copies import make_copy
from untildone.workspace.git import Repository

_NOT_FOUND = re.compile(
    r"command not found|: not found$|No module named '?(pytest|tox|nox|coverage)\b|Missing script"
    r"|No rule to make target|no makefile found|file or directory not found|unrecognized arguments"
    r"|can't open file|no such (sub)?command|unknown command|Could not read package\.json"
    r"|could not find `Cargo\.toml`|go\.mod file not found|does not contain main module"
    r"|Start directory is not importable|Could not find '|Unrecognized (CLI|option)|bad option"
    r"|^go: (cannot find|errors parsing|go\.mod requires)|^bwrap: "
    r"|rustup could not|: Permission denied$",
    re.M,
)
_OFFLINE = re.compile(
    r"Could not resolve|Couldn't resolve|name resolution|\bENOTFOUND\b|EAI_AGAIN|dial (tcp|udp)"
    r"|Network is unreachable|failed to download|no matching package|module lookup disabled",
    re.I,
)
_MISSING = re.compile(r"No module named '(\w+)|Cannot find (?:module|package) '(@?\w[\w/-]*)")
_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py", "package.json", "requirements*.txt")


class Baseline(Struct):
    start: Permissions  # a copy that nothing runs in
    results: Results
    hidden_files: dict[str, str] = {}  # where each goes, with its path in our copy of them
    hidden: Results | None = None
    unmatched: list[str] = []  # texts of --fix that name no failing test, as on a later turn

    @property
    def folder(self) -> Path:
        return root_of(self.start).parent

    @classmethod
    async def take(
        cls,
        goal: Goal,
        source: Permissions,
        folder: Path,
        suite: Suite,
        rewind: Callable[[Path], None] | Path | None,
    ) -> "Baseline":
        """`rewind` turns a copy of the workspace into the starting state, if work has begun.

        It may also be the folder of an earlier baseline of the same state.
        """

        def keep_start() -> Permissions:
            shutil.rmtree(folder, ignore_errors=True)  # what a crash left
            folder.mkdir(parents=True)
            start = make_copy(source, folder / "start")
            if isinstance(rewind, Path):
                old = rewind / "start"
                trees.take(old, root_of(start), trees.differences(old, root_of(start)))
            elif rewind:
                rewind(root_of(start))
            if goal.hidden and Path(goal.hidden).is_relative_to(source.home or ""):  # git has them
                inside = Path(goal.hidden).relative_to(source.home or "")
                shutil.rmtree(root_of(start) / inside, ignore_errors=True)
            lay_drafted(goal, root_of(start))
            installed.save(start, folder, like=rewind if isinstance(rewind, Path) else None)
            return start

        start = await finished(keep_start)
        baseline = cls(start, await to_its_end(suite.run, partial(suite.copy, start)))
        baseline._require_sound(goal)
        targets = baseline.targets(goal)
        if baseline.results.unloaded.keys().isdisjoint(targets):
            baseline.unmatched = [text for text in goal.fix if not any(text in t for t in targets)]
        if goal.hidden:
            await baseline._try_hidden(goal.hidden, suite)
        (folder / "baseline.json").write_bytes(msgspec.json.encode(baseline))
        return baseline

    @classmethod
    def load(cls, folder: Path, permissions: Permissions) -> "Baseline":
        """Commands in it get what the run is allowed now."""
        try:
            baseline = msgspec.json.decode((folder / "baseline.json").read_bytes(), type=cls)
        except (OSError, msgspec.MsgspecError):
            raise SetupError(
                f"The tests' baseline in {folder} is gone. Continue where UNTILDONE_HOME has it, "
                "or check the work with: untildone verify"
            ) from None
        baseline.start = baseline.start.widened(permissions)
        return baseline

    def targets(self, goal: Goal) -> list[str]:
        """The failing tests that must pass. A named one may be in a file that cannot load."""
        failing = self.results.having("failed")
        if not goal.fix:
            return failing
        named = list(filter(goal.names, failing))
        unseen = [text for text in goal.fix if not any(text in test for test in self.results.tests)]
        for test, case in self.results.unloaded.items():
            source = trees.text(root_of(self.start), case.file)
            if any(
                not source or re.split(r"::|\[", text)[-1] in source or text.startswith(test)
                for text in unseen
            ):
                named.append(test)
        named += [test for test in failing if self.results.tests[test].file in goal.drafted]
        return list(dict.fromkeys(named))

    def summary(self, goal: Goal) -> str:
        """For the user, who can still stop a run that is aimed at the wrong thing."""
        if self.results.empty:
            return self.no_tests(goal)
        if not (targets := self.targets(goal)):
            must_add = not (goal.refactor or (self.hidden and self.hidden.having("failed")))
            return "No test fails at the start" + ", so the worker must add one" * must_add
        if not self.results.counted:
            return "The command fails at the start"
        return f"To fix: {counted(len(targets), 'failing test')}"

    def no_tests(self, goal: Goal) -> str:
        home = Path(self.start.home or "")
        repository = Repository.around(home)
        top = repository.top if repository else home
        advice = f" If the project is {top}, run from there." * (top != home)
        return f"`{goal.command}` finds no tests in {home}.{advice}"

    async def run_hidden(self, suite: Suite, copy: Permissions) -> Results:
        for place, path in self.hidden_files.items():
            trees.write(root_of(copy), place, (self.folder / "hidden" / path).read_bytes())
        tests = [
            path for path in self.hidden_files if re.search(r"(^|/)test_[^/]*$|_test\.py$", path)
        ]
        return await suite.run(copy, extra_files=tests)

    async def _try_hidden(self, hidden: str, suite: Suite) -> None:
        shutil.copytree(
            hidden, self.folder / "hidden", ignore=shutil.ignore_patterns(".git", "__pycache__")
        )
        # Loose files go beside the project's own tests, where the command will find them.
        homes = {
            str(PurePosixPath(c.file).parent)
            for c in self.results.tests.values()
            if "." in c.file[1:]
        }
        home = os.path.commonpath(homes) if homes else ""
        paths = list(trees.listing(self.folder / "hidden"))
        loose = all("/" not in path for path in paths) and not home.startswith(("..", "src"))
        self.hidden_files = {
            os.path.normpath(os.path.join(home if loose else "", p)): p for p in paths
        }
        self.hidden = await self.run_hidden(suite, await suite.copy(self.start))
        tests = self.hidden.tests.items()
        self.hidden.tests = {
            t: c for t, c in tests if c.file in self.hidden_files or t not in self.results.tests
        }
        # In a package that does not compile yet, its tests cannot be seen.
        if (
            not self.hidden.tests
            and not self.results.unloaded
            and (self.results.runners or not paths)
        ):
            raise SetupError(
                f"The command runs no test from {hidden}. Lay that folder out as the workspace is, "
                "and give a command that finds the tests there."
            )

    def _require_sound(self, goal: Goal) -> None:
        results, command = self.results, f"`{goal.command}`"
        said = f"It printed:\n{failures_in(results.output, 1_000)}"
        if results.timed_out and not any(
            not c.group for c in map(results.tests.__getitem__, results.having("failed"))
        ):
            raise SetupError(
                f"{command} did not end in {goal.timeout:g} s. Narrow it, or raise --tests-timeout."
            )
        if not results.counted and results.code:
            if results.code in (126, 127) or _NOT_FOUND.search(results.output):
                raise SetupError(
                    f"{command} cannot start. Correct it, or put its program on the PATH or in "
                    "--allow-read. " + said
                )
            if _OFFLINE.search(results.output):
                raise SetupError(
                    f"{command} needs the network. Install its packages first, or pass "
                    "--allow-network. " + said
                )
        if fault := next((fault for fault in results.faults if fault.startswith(UNREADABLE)), None):
            raise SetupError(f"{fault} Check the command and --tests-report.")
        for test in set(self.targets(goal)) & results.unloaded.keys():
            if package := self._missing_package(results.tests[test].message):
                where = command if test == EXIT_CODE else test
                raise SetupError(
                    f"{where} needs the package {package}, which is not installed. Install it, "
                    "activate the project's environment, or name the tests to fix with --fix."
                )

    def _missing_package(self, message: str) -> str | None:
        """A module that the project declares as a dependency is not one that the task creates."""
        root = root_of(self.start)
        declared = "\n".join(
            trees.text(root, file.name) for each in _MANIFESTS for file in root.glob(each)
        )
        for name in (python or script for python, script in _MISSING.findall(message)):
            spelt = re.escape(name).replace("_", "[-_]")
            own = re.search(rf"""name["']?\s*[=:]\s*["']{spelt}["']""", declared, re.I)
            listed = re.search(
                rf"""(^\s*|["'])(py|python-)?{spelt}\s*($|[<>=~!\[;]|["']\s*[],:])""",
                declared,
                re.I | re.M,
            )
            if (
                listed
                and not own
                and not any(root.glob(f"*{name}*"))
                and not any(root.glob(f"src/{name}*"))
            ):
                return str(name)
        return None


def lay_drafted(goal: Goal, root: Path) -> None:
    for path, text in goal.drafted.items():
        trees.write(root, path, text.encode())
