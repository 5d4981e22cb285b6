"""A shell command as a check."""

from typing import Literal

from untildone.core.attempt import Attempt
from untildone.core.errors import SetupError
from untildone.core.events import CheckResult, CheckSpec

_TAIL_CHARACTERS = 2_000


class Command:
    """Passes when the command exits with 0. It runs in the workspace, in the sandbox."""

    by: Literal["program"] = "program"

    def __init__(self, command: str, *, timeout: float = 600) -> None:
        if not isinstance(command, str) or not command.strip():
            raise SetupError("A check's command is empty. Give one as text, such as 'pytest -q'.")
        self.command = command
        self.timeout = timeout
        self.spec = CheckSpec(
            "command", command, f"the command `{command}` succeeds", {"timeout": timeout}
        )

    def __repr__(self) -> str:
        return f"Command({self.command!r})"

    @classmethod
    def revive(cls, spec: CheckSpec) -> "Command":
        return cls(spec.name, timeout=spec.options["timeout"])

    async def check(self, attempt: Attempt) -> CheckResult:
        from untildone.sandbox import run_command

        ran = await run_command(self.command, attempt._run.state.permissions, timeout=self.timeout)
        tail = ran.output.strip()[-_TAIL_CHARACTERS:]
        ending = f"timed out after {self.timeout:g} s" if ran.timed_out else f"exit code {ran.code}"
        passed = ran.code == 0 and not ran.timed_out
        feedback = "" if passed else f"{tail}\n({ending})".strip()
        return CheckResult(self.command, passed, feedback=feedback, evidence=(tail or ending,))
