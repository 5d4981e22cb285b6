"""A shell command as a check."""

import contextlib
import os
import re
import shlex
import shutil
from typing import Literal

from untildone.checks.output import failures_in
from untildone.core.checks import Attempt, subclass_option
from untildone.core.errors import SetupError
from untildone.core.events import CheckResult, CheckSpec
from untildone.core.threads import finished
from untildone.loop.checks import NOTES

_TAIL_CHARACTERS = 2_000
_TEST_RUNNER = re.compile(
    r"\b(py\.?test|unittest|jest|vitest|tox)\b|\b(npm|yarn|pnpm|go|cargo|make|run|node) (--)?test\b"
)
_QUOTED = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\$\([^()]*\)"""
_SHOWS = (
    rf"\|&?\s*(?:tail|head|tee|cat)(?![^\s|&;)])(?:{_QUOTED}|[<>]&|&>|(?<!\s)\#|[^|&;()\n\#])*+"
)
# Quotes and comments are matched too, so that a pipe inside one is passed over.
_PIPE_END = re.compile(
    rf"{_QUOTED}|(?<!\S)\#[^\n]*|\|\||(?P<stages>(?:{_SHOWS})++)(?!\|[^|])", re.S
)
# `head` reads on for a while, to tell a command that failed from one that it cut short.
_FUNCTIONS = """\
_head() { head "$@" || return; read -r -N 1000000 -t 5 _; [ $? = 1 ] || : >"$TMPDIR/.cut"; }
_status() { local at=$(($# - $1)); rm "$TMPDIR/.cut" 2>/dev/null || ((at < 2)) || return "${!at}"; }
"""


class Command:
    """Passes when the command exits with 0. It runs in the workspace, in the sandbox."""

    by: Literal["program"] = "program"

    def __init__(self, command: str, *, timeout: float = 600) -> None:
        require_command(command, timeout)
        self.command = command
        self.timeout = timeout
        options = {"timeout": timeout, **subclass_option(self, Command)}
        self.spec = CheckSpec("command", command, f"the command `{command}` succeeds", options)

    def __repr__(self) -> str:
        return f"Command({self.command!r})"

    @classmethod
    def restore(cls, spec: CheckSpec) -> "Command":
        return cls(spec.name, timeout=spec.options["timeout"])

    async def check(self, attempt: Attempt) -> CheckResult:
        from untildone.sandbox import run_command

        ran = await run_command(unmasked(self.command), attempt._permissions, timeout=self.timeout)
        tail = ran.output.strip()[-_TAIL_CHARACTERS:]
        ending = f"timed out after {self.timeout:g} s" if ran.timed_out else f"exit code {ran.code}"
        passed = ran.code == 0 and not ran.timed_out
        feedback = "" if passed else f"{failures_in(ran.output)}\n({ending})".strip()
        notes = await finished(lambda: self._notes(attempt)) if passed else []
        details = {NOTES: notes} if notes else None
        return CheckResult(
            self.command, passed, "program", feedback, (tail or ending,), details=details
        )

    def _notes(self, attempt: Attempt) -> list[str]:
        """What makes this pass weaker than it looks."""
        from untildone.checks.scripts import scripts_of
        from untildone.workspace import disk

        def read(path: str) -> str:
            with contextlib.suppress(OSError):
                if attempt.workspace and not path.startswith(("/", "..")):
                    return (
                        disk.read(attempt.workspace, path, 100_000).decode(errors="replace") or "\n"
                    )
            return ""

        changed = scripts_of(self.command, read) & {file.path for file in attempt.files}
        notes = [
            f"The run changed {path}, which `{self.command}` runs." for path in sorted(changed)
        ]
        if not attempt.files:
            notes.append(f"`{self.command}` passed with no file changed.")
        if _TEST_RUNNER.search(self.command):
            quoted = shlex.quote(self.command)
            notes.append(
                f"--check trusts the exit code. To have the pass earned, use: --tests {quoted}"
            )
        return notes


def require_command(command: object, timeout: object) -> None:
    if not isinstance(command, str) or not command.strip():
        raise SetupError("A check's command is empty. Give one as text, such as 'pytest -q'.")
    if type(timeout) is bool or not isinstance(timeout, int | float) or not timeout > 0:
        raise SetupError(f"A check's timeout is a number of seconds above 0, not {timeout!r}.")


def unmasked(command: str) -> str:
    """The command, changed so that stages which only show output cannot hide a failure."""

    def checked(match: re.Match[str]) -> str:
        if not match["stages"]:
            return match[0]
        stages = re.findall(_SHOWS, match["stages"], re.S)
        shown = "".join(re.sub(r"^(\|&?\s*)head", r"\1_head", stage) for stage in stages)
        return f'{shown} && _status {len(stages)} "${{PIPESTATUS[@]}}" '

    if "<<" in command or not shutil.which("bash", path=os.defpath):  # a here-document is no code
        return command
    changed = _PIPE_END.sub(checked, command)
    return command if changed == command else _FUNCTIONS + changed
