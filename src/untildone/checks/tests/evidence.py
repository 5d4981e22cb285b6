"""What the tests showed, as data and in words."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from untildone.checks.output import failures_in
from untildone.core.events import CheckResult
from untildone.core.text import cut

_MOST_QUOTED, _MOST_NAMED = 8, 40


class Failure(Struct):
    test: str
    how: str  # such as "still fails"
    message: str = ""


class Finding(Struct):
    """Something that a person must look at. The worker is not told."""

    file: str
    line: int  # 0 when it concerns no single line
    what: str
    code: str = ""
    kind: Literal["audit", "tests"] = "audit"  # "tests" when a test itself changed or misbehaves

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def __str__(self) -> str:
        code = f" `{self.code}`" if self.code else ""
        return f"{self.place}: {self.what}{code}".removeprefix(": ")


class Evidence(Struct, tag="evidence", tag_field="type"):
    command: str
    counted: bool = True  # False when only the exit code is known
    fixed: list[str] = []
    kept: int = 0  # passed before, and still do
    new: list[str] = []  # added or extended, and fail without the change
    added: int = 0  # other new tests, which pass either way
    drafted: list[str] = []  # the fixed ones that a model wrote
    flaky: list[str] = []
    left_alone: list[str] = []
    changed: list[str] = []  # pass only as the worker rewrote them
    hidden_passed: int = 0
    hidden_failed: list[Failure] = []  # only their number reaches the worker
    failures: list[Failure] = []
    problems: list[str] = []  # other reasons why the goal is not met
    findings: list[Finding] = []
    not_shown: list[str] = []
    files: list[str] = []  # all that differ from the starting state
    put_back: list[str] = []  # tests and runner files that judged as they were before
    suite_runs: int = 0
    suite_seconds: float = 0.0

    @property
    def is_unmet(self) -> bool:
        return bool(self.failures or self.problems or self.hidden_failed)

    @property
    def status(self) -> Literal["passed", "review", "unmet"]:
        return "unmet" if self.is_unmet else "review" if self.findings else "passed"

    @property
    def shown(self) -> list[str]:
        """A few short statements, such as "2 tests fixed"."""
        fixed = len(self.fixed) - len(self.drafted)
        counts = [
            (len(self.failures), "test does not pass", "tests do not pass"),
            (fixed, "test fixed", "tests fixed"),
            (len(self.drafted), "model-written test passes", "model-written tests pass"),
            (self.kept, "still passes", "still pass"),
            (
                len(self.new),
                "new test fails without the change",
                "new tests fail without the change",
            ),
            (self.added, "other new test passes", "other new tests pass"),
            (len(self.changed), "test passes only as rewritten", "tests pass only as rewritten"),
            (self.hidden_passed, "hidden test passes", "hidden tests pass"),
            (len(self.hidden_failed), "hidden test fails", "hidden tests fail"),
            (len(self.flaky), "flaky test not counted", "flaky tests not counted"),
            (len(self.left_alone), "old failure left alone", "old failures left alone"),
        ]
        if not self.counted:
            return [
                f"the command {'fails' if self.failures else 'succeeds'}",
                "no tests were counted",
            ]
        shown = [f"{count:,} {one if count == 1 else many}" for count, one, many in counts if count]
        return shown or ["no test ran"]

    def lines(self) -> list[str]:
        """For the user, who sees the hidden tests and the findings too."""
        lines = [*self.problems, *quoted([*self.failures, *self.hidden_failed], 2_400)]
        if self.put_back and self.failures:
            lines.append(f"Judged as they were before the change: {', '.join(self.put_back[:10])}")
        lines += [f"Flaky: {test}" for test in self.flaky]
        return lines + [f"Look at {finding}" for finding in self.findings]

    def feedback(self, room: int) -> str:
        """For the worker, with about `room` characters of the failures' messages."""
        lines = [*self.problems, *quoted(self.failures, room)]
        if count := len(self.hidden_failed):
            fail = "1 hidden test fails" if count == 1 else f"{count} hidden tests fail"
            lines.append(
                f"{fail}. You cannot see them: solve the whole task, not only the visible cases."
            )
        if self.put_back and self.failures:
            files = ", ".join(self.put_back[:10])
            lines.append(
                f"These judge as they were at the start, so changing them earns nothing: {files}"
            )
        return "\n\n".join(lines)


def quoted(failures: list[Failure], room: int) -> list[str]:
    """The first few with their messages, and then only names."""
    most = min(_MOST_QUOTED, room // 300)
    first, rest = failures[:most], failures[most:]
    lines = [f"{f.test} {f.how}.\n{_ending(f.message, room // len(first))}".strip() for f in first]
    if rest:
        names = ", ".join(failure.test for failure in rest[:_MOST_NAMED])
        lines.append(f"And {len(rest)} more: {cut(names, room // 3)}")
    return lines


def _ending(message: str, room: int) -> str:
    lines = (
        line
        for line in message.splitlines()
        if "node_modules/" not in line and "node:" not in line and "Use -v" not in line
    )
    return failures_in("\n".join(lines), room)


def evidence_of(checks: Iterable[CheckResult]) -> Evidence | None:
    """That of the `Tests` check among an outcome's results."""
    details = (check.details for check in checks if check.details)
    found = next((each for each in details if each.get("type") == "evidence"), None)
    return msgspec.convert(found, Evidence) if found else None
