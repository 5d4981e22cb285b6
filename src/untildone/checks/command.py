"""A shell command as a check."""

import os
import re
import shutil
from typing import Literal

from untildone.core.checks import Attempt, subclass_option
from untildone.core.errors import SetupError
from untildone.core.events import CheckResult, CheckSpec

_TAIL_CHARACTERS = 2_000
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
        feedback = "" if passed else f"{tail}\n({ending})".strip()
        return CheckResult(self.command, passed, feedback=feedback, evidence=(tail or ending,))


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
