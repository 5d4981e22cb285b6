"""The flags that several commands share. Importing this loads nothing heavy."""

import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

if TYPE_CHECKING:
    from untildone.blueprint import Blueprint
    from untildone.core.budget import Budget
    from untildone.core.messages import ModelSettings
    from untildone.core.protocols import Check


def _shown(word: str) -> Parameter:
    return Parameter(metavar=word)


def _no_flag(kind: object, words: str | None) -> None:
    if words and re.fullmatch(r"--?[A-Za-z][\w-]*(=.*)?", words):
        raise ValueError(f"There is no option {words}.")


Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Several = Annotated[list[str], Parameter(negative="", show_default=False)]
JsonFlag = Annotated[Flag, Parameter(help="Print one JSON event a line.")]
# A task may well start with a list's dash.
PROSE = Parameter(allow_leading_hyphen=True, validator=_no_flag)


@Parameter(name="*", group=Group("What done means", sort_key=0))
@dataclass(kw_only=True)
class Criteria:
    until: Annotated[Several, _shown("CRITERION")] = field(default_factory=list)
    "A criterion in plain words, for a judge. Repeat the flag for more."
    check: Annotated[Several, _shown("COMMAND")] = field(default_factory=list)
    "A command that must exit with 0. Repeat the flag for more."

    def checks(self) -> "tuple[Check, ...]":
        from untildone.checks import Command, Judge

        return (*map(Command, self.check), *map(Judge, self.until))


@Parameter(name="*", group=Group("Limits", sort_key=3))
@dataclass(kw_only=True)
class Limits:
    max_steps: int | None = None
    "Requests to the worker model (default: 100)."
    max_tokens: int | None = None
    "Input and output tokens, the judge's and children's included."
    max_cost: Annotated[float | None, _shown("USD")] = None
    "USD, the judge's and children's included."
    max_time: Annotated[float | None, _shown("SECONDS")] = None
    "Seconds of work."
    max_errors: int | None = None
    "Steps in a row that give only errors (default: 3)."
    max_attempts: int | None = None
    "Answers that may go to the checks (default: 5)."

    def budget(self) -> "Budget":
        from untildone.core.budget import Budget

        return Budget(
            self.max_steps,
            self.max_tokens,
            self.max_cost,
            self.max_time,
            self.max_errors,
            self.max_attempts,
        )


@Parameter(name="*", group=Group("Model", sort_key=2))
@dataclass(kw_only=True)
class ModelOptions:
    model: Annotated[str | None, _shown("SPEC")] = None
    "local (the default), compatible:NAME, openai:NAME, anthropic:NAME, ollama:NAME and others."
    base_url: Annotated[str | None, _shown("URL")] = None
    "The model server's address."
    protocol: Literal["auto", "native", "react"] | None = None
    "How the model calls tools (default: auto)."
    context: int | None = None
    "The model's context, in tokens."
    price: Annotated[str | None, _shown("IN,OUT")] = None
    "IN,OUT in USD per million tokens."
    temperature: float | None = None
    "The sampling temperature."
    max_output: int | None = None
    "Tokens in one reply."
    reasoning_effort: str | None = None
    "For models that reason: low, medium, high."

    def settings(self, stored: "ModelSettings | None" = None) -> "ModelSettings":
        """These flags over the settings of an agent file or a stored run."""
        from untildone.cli.assembly import model_settings

        return model_settings(self, stored)


@Parameter(name="*", group=Group("Agent", sort_key=1))
@dataclass(kw_only=True)
class AgentOptions:
    models: ModelOptions = field(default_factory=ModelOptions)
    agent: Annotated[str | None, _shown("FILE")] = None
    "An agent file (.toml), or an agent that a world created (.py). Flags override it."
    instructions: str | None = None
    "The worker's system message."
    judge_model: Annotated[str | None, _shown("SPEC")] = None
    "The model that judges --until criteria (default: the worker's)."
    judge_base_url: Annotated[str | None, _shown("URL")] = None
    "The judge's server."
    tools: Annotated[Several, _shown("SET|FILE")] = field(default_factory=list)
    "Replaces files, python and shell. Also: web, browser, notify, plan, none, FILE.py, MCP.json."
    workspace: Annotated[str | None, _shown("DIR")] = None
    "The folder to work in (default: the current one)."
    protect: Annotated[Several, _shown("GLOB")] = field(default_factory=list)
    "A glob of files that the worker must not change."
    ask: Annotated[Several, _shown("TOOL")] = field(default_factory=list)
    "A tool whose calls need approval."
    yes: Flag = False
    "Approve every call that asks. A call in doubt still waits."
    allow_network: Flag = False
    "Let commands use the network."
    allow_read: Annotated[Several, _shown("PATH")] = field(default_factory=list)
    "Another path that commands may read."
    allow_write: Annotated[Several, _shown("PATH")] = field(default_factory=list)
    "Another path that commands may write."
    allow_env: Annotated[Several, _shown("NAME")] = field(default_factory=list)
    "An environment variable that commands may see."
    allow_host: Annotated[Several, _shown("HOST")] = field(default_factory=list)
    "A non-public host that the web tools may reach."

    def blueprint(
        self, *, default_tools: tuple[str, ...] | None = None, ask_user: bool = True
    ) -> "Blueprint":
        from untildone.cli.assembly import assemble

        return assemble(self, default_tools, ask_user)

    @property
    def created_agent(self) -> str | None:
        """The path that --agent gives, if it is Python source and no agent file."""
        return self.agent if self.agent and os.path.splitext(self.agent)[1] == ".py" else None
