"""The flags that several commands share. Importing this loads nothing heavy."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

if TYPE_CHECKING:
    from untildone.blueprint import Blueprint
    from untildone.core.budget import Budget
    from untildone.core.messages import ModelSettings
    from untildone.core.protocols import Check

Flag = Annotated[bool, Parameter(negative="")]
Several = Annotated[list[str], Parameter(negative="", show_default=False)]
JsonFlag = Annotated[bool, Parameter(negative="", help="Print one JSON event a line.")]


@Parameter(name="*", group="What done means")
@dataclass(kw_only=True)
class Criteria:
    until: Several = field(default_factory=list)
    "A criterion in plain words, for a judge. Repeat the flag for more."
    check: Several = field(default_factory=list)
    "A command that must exit with 0. Repeat the flag for more."

    def checks(self) -> "tuple[Check, ...]":
        from untildone.checks import Command, Judge

        return (*map(Command, self.check), *map(Judge, self.until))


@Parameter(name="*", group="Limits")
@dataclass(kw_only=True)
class Limits:
    max_steps: int | None = None
    "Requests to the worker model (default: 100)."
    max_tokens: int | None = None
    "Input and output tokens, the judge's and children's included."
    max_cost: float | None = None
    "USD, the judge's and children's included."
    max_time: float | None = None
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


@Parameter(name="*", group="Model")
@dataclass(kw_only=True)
class ModelOptions:
    model: str | None = None
    "local (the default), compatible:NAME, openai:NAME, anthropic:NAME, ollama:NAME and others."
    base_url: str | None = None
    "The model server's address."
    protocol: Literal["auto", "native", "react"] | None = None
    "How the model calls tools (default: auto)."
    context: int | None = None
    "The model's context, in tokens."
    price: str | None = None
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


@Parameter(name="*", group="Agent")
@dataclass(kw_only=True)
class AgentOptions:
    models: ModelOptions = field(default_factory=ModelOptions)
    agent: str | None = None
    "An agent file (.toml), or an agent that a world created (.py). Flags override it."
    instructions: str | None = None
    "The worker's system message."
    judge_model: str | None = None
    "The model that judges --until criteria (default: the worker's)."
    judge_base_url: str | None = None
    "The judge's server."
    tools: Several = field(default_factory=list)
    "Replaces files, python and shell. Also: web, browser, notify, plan, none, FILE.py, MCP.json."
    workspace: str | None = None
    "The folder to work in (default: the current one)."
    protect: Several = field(default_factory=list)
    "A glob of files that the worker must not change."
    ask: Several = field(default_factory=list)
    "A tool whose calls need approval."
    yes: Flag = False
    "Approve every call that asks. A call in doubt still waits."
    allow_network: Flag = False
    "Let commands use the network."
    allow_read: Several = field(default_factory=list)
    "Another path that commands may read."
    allow_write: Several = field(default_factory=list)
    "Another path that commands may write."
    allow_env: Several = field(default_factory=list)
    "An environment variable that commands may see."
    allow_host: Several = field(default_factory=list)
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
