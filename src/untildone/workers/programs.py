"""The outside agents that we know by name, and what a `--worker` value means."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass

from untildone.core.budget import Budget, Limit
from untildone.core.errors import SetupError
from untildone.core.text import cut, did_you_mean


@dataclass(frozen=True)
class Program:
    name: str
    command: str
    package: str = ""  # on npm
    login: str = "Log in to it in a terminal"
    reports: tuple[Limit, ...] = ("tokens", "cost")
    speaks_acp: bool = True

    def require_installed(self) -> None:
        if self.package and not shutil.which(program := self.command.split()[0]):
            raise SetupError(
                f"The worker {self.name} needs {program}, which is not on the PATH. "
                f"Install it with: npm install -g {self.package}"
            )

    def require_reports(self, budget: Budget, reported: Collection[Limit]) -> None:
        for limit, most in (("tokens", budget.tokens), ("cost", budget.usd)):
            if most is not None and limit not in reported:
                raise SetupError(
                    f"{self.name} does not report its {limit}, so --max-{limit} cannot hold. "
                    "Use --max-time or --max-attempts instead."
                )


_KNOWN = {
    program.name: program
    for program in (
        Program(
            "claude",
            "claude-agent-acp",
            "@agentclientprotocol/claude-agent-acp",
            "Run `claude auth login` or set ANTHROPIC_API_KEY",
        ),
        Program(
            "codex", "codex-acp", "@agentclientprotocol/codex-acp", "Run `codex login`", ("tokens",)
        ),
        Program(
            "gemini",
            "gemini --acp",
            "@google/gemini-cli",
            "Run `gemini` once to log in, or set GEMINI_API_KEY",
            ("tokens",),
        ),
        Program("opencode", "opencode acp", "opencode-ai", "Run `opencode auth login`"),
    )
}


def is_outside(worker: str) -> bool:
    """False for a model's spec, which means the built-in worker on that model."""
    kind, colon, _ = worker.partition(":")
    return kind in ("acp", "cmd") or not (colon or kind == "local")


def program_of(worker: str) -> Program:
    if worker in _KNOWN:
        return _KNOWN[worker]
    kind, _, command = worker.partition(":")
    if not command.strip() or "\0" in command:
        raise SetupError(
            f"There is no worker {cut(worker, 80)!r}.{did_you_mean(worker, _KNOWN)} "
            f"Give {', '.join(_KNOWN)}, acp:COMMAND, cmd:COMMAND or a model's spec."
        )
    name = f"`{worker}`" if len(worker) <= 80 else f"`{worker[:77]}...`"
    if kind == "cmd":
        return Program(name, command, reports=(), speaks_acp=False)
    return Program(name, command)  # its first turn shows what it reports
