"""What one run of the test command showed, whichever runner it used."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import Struct

from untildone.core.text import cut

Status: TypeAlias = Literal["unrun", "skipped", "passed", "failed"]

LARGEST_REPORT = 50_000_000
EXIT_CODE = "The command"  # stands in for a test where the command alone fails
CUT_SHORT = "The runner was ended before it had finished."
UNREADABLE = "The report of the tests cannot be read"
FORGED = "The runner does not report a failing test as failed."
_LONGEST_MESSAGE = 3_000
_WORST_LAST: tuple[Status, ...] = ("unrun", "skipped", "passed", "failed")


class BadReport(Exception):
    """A runner's report cannot be read."""


class Case(Struct, omit_defaults=True):
    status: Status
    message: str = ""
    file: str = ""  # relative to the workspace; for Go, the package's folder
    group: bool = False  # no test, but a file or package whose tests could not run


class Results(Struct):
    tests: dict[str, Case] = {}
    code: int = 0
    output: str = ""
    timed_out: bool = False
    empty: bool = False  # the runner says that it found no test
    runners: set[str] = set()  # those that started
    faults: list[str] = []  # why the results cannot be trusted as they stand
    canaries: list[Status] = []
    rewrote: list[str] = []  # files that were there before, and that the run wrote to

    def add(self, test: str, case: Case) -> None:
        """A test that is reported twice, as with subtests, keeps its worse result."""
        known = self.tests.get(test)
        if known is None or _WORST_LAST.index(case.status) > _WORST_LAST.index(known.status):
            case.message = cut(case.message.strip(), _LONGEST_MESSAGE)
            self.tests[test] = case

    def add_numbered(self, test: str, case: Case) -> None:
        """For runners that let two tests have one name."""
        name, number = test, 1
        while name in self.tests:
            number += 1
            name = f"{test} #{number}"
        self.add(name, case)

    def having(self, status: Status) -> list[str]:
        return [test for test, case in self.tests.items() if case.status == status]

    def status(self, test: str) -> Status | None:
        return case.status if (case := self.tests.get(test)) else None

    def hidden_by(self, group: str, earlier: "Results") -> list[str]:
        """The tests here that did not run `earlier`, where this file, package or command failed."""
        file = earlier.tests[group].file
        return [
            test
            for test, case in self.tests.items()
            if earlier.status(test) in (None, "unrun", "skipped")
            and (not file or f"{case.file}/".startswith(f"{file}/") or not case.file)
        ]

    def has_other_case(self, test: str) -> bool:
        """Whether a test with parameters or subtests passed with others than these."""
        place, _, name = test.partition("::")
        family = re.match(r"[^[/]*[\[/]", name)
        return bool(family) and any(
            t.startswith(f"{place}::{family and family[0]}") for t in self.having("passed")
        )

    def fails(self, test: str) -> bool:
        """Jest and Vitest report only at their end, so a hang or a crash names no test."""
        is_lost = test not in self.tests and (self.timed_out or CUT_SHORT in self.faults)
        return is_lost or self.status(test) == "failed"

    @property
    def lingered(self) -> bool:
        """The runner finished with no failure, and then the command did not end."""
        is_whole = self.counted and CUT_SHORT not in self.faults
        return self.timed_out and is_whole and self.having("failed") == [EXIT_CODE]

    @property
    def counted(self) -> bool:
        return any(not case.group for case in self.tests.values())

    @property
    def unloaded(self) -> dict[str, Case]:
        return {
            test: case
            for test, case in self.tests.items()
            if case.group and case.status == "failed"
        }


def reports(folder: Path, pattern: str) -> Iterator[tuple[Path, str]]:
    """The files that a command wrote there. It could have made any of them a link or a pipe."""
    room = LARGEST_REPORT
    for path in sorted(folder.glob(pattern)):
        if path.is_file() and path.resolve().is_relative_to(folder):
            if (room := room - path.stat().st_size) < 0:
                raise BadReport(f"it is over {LARGEST_REPORT // 10**6} MB")
            yield path, path.read_text("utf-8-sig", "replace")
