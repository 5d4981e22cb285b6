"""The flags that several commands share. Importing this loads nothing heavy."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, get_args, get_origin

from cyclopts import Group, Parameter
from msgspec import structs

from untildone.core.budget import Budget
from untildone.core.settings import ModelSettings, is_list, settings_of
from untildone.spec.settings import Access, AgentSettings, CheckSettings, Strategy, Table

if TYPE_CHECKING:
    from untildone.agents.live import LiveAgent
    from untildone.core.checks import Check

_T = TypeVar("_T", bound=Table)
_C = TypeVar("_C", bound=type)


# The sections of `--help` that take flags from several tables, or part of one.
_MAIN = Group("Main options", sort_key=-1)
_OTHER_CHECKS = Group("Other checks", sort_key=1)
_WORKSPACE = Group("Workspace and approvals", sort_key=2)
_ACCESS = Group("Access outside the workspace", sort_key=3)


def _shown(word: str, group: Group | None = None) -> Parameter:
    return Parameter(metavar=word, group=group) if group else Parameter(metavar=word)


def _no_flag(kind: object, words: str | None) -> None:
    if words and re.fullmatch(r"--?[A-Za-z][\w-]*(=.*)?", words):
        raise ValueError(f"There is no option {words}.")


Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Several = Annotated[list[str], Parameter(negative="", show_default=False)]
JsonFlag = Annotated[Flag, Parameter(help="Print one JSON event a line.")]
# A task may well start with a list's dash.
PROSE = Parameter(allow_leading_hyphen=True, validator=_no_flag)


def flags(
    group: str,
    place: int,
    table: type,
    only: Collection[str] = (),
    moved: Mapping[str, Group] | None = None,
) -> Callable[[_C], _C]:
    """Gives a class a flag for each setting of the table, after those that it declares.

    `--help` lists them under `group`, but for those that are `moved` to another.
    """
    section = Group(group, sort_key=place)

    def decorate(options: _C) -> _C:
        for name, (kind, setting) in settings_of(table).items():
            if not setting.flag or (only and name not in only):
                continue
            flag = Parameter(
                None if setting.flag is True else setting.flag,
                help=setting.help,
                metavar=setting.metavar,
                group=(moved or {}).get(name, section),
                negative="",
                show_default=False,
            )
            options.__annotations__[name] = Annotated[_as_typed(kind) | None, flag]
            setattr(options, name, None)
        Parameter(name="*", group=section)(dataclass(kw_only=True)(options))
        return options

    return decorate


def _as_typed(kind: Any) -> Any:
    """The type that the command line reads. The table checks the value."""
    if is_list(kind):
        return list[str]
    if get_origin(kind) is Literal or kind in (bool, int, float):
        return kind
    return _as_typed(get_args(kind)[0]) if get_args(kind) else str


class Flags:
    def __init__(self, **values: Any) -> None: ...

    def given(self, table: type) -> dict[str, Any]:
        values = ((name, getattr(self, name, None)) for name in settings_of(table))
        return {n: tuple(v) if isinstance(v, list) else v for n, v in values if v not in (None, [])}

    def table(self, kind: type[_T]) -> _T:
        return kind(**self.given(kind)).under(Path())


@flags(
    "Tests",
    0,
    CheckSettings,
    moved={"tests": _MAIN} | dict.fromkeys(("until", "check", "judge_tools"), _OTHER_CHECKS),
)
class Criteria(Flags):
    def checks(self) -> "tuple[Check, ...]":
        from untildone.checks import checks_from

        return checks_from(self.table(CheckSettings))


@Parameter(name="*", group=Group("Limits", sort_key=4))
@dataclass(kw_only=True)
class Limits:
    max_steps: int | None = None
    "Requests to the worker model (default: 100)."
    max_tokens: int | None = None
    "Input and output tokens, judges and sub-agents included."
    max_cost: Annotated[float | None, _shown("USD", _MAIN)] = None
    "Stop at this cost, judges and sub-agents included."
    max_time: Annotated[float | None, _shown("SECONDS")] = None
    "Working time. Waiting for you is not counted."
    max_errors: int | None = None
    "Steps in a row that give only errors (default: 3)."
    max_attempts: int | None = None
    "Tries at passing the checks (default: 5)."

    def budget(self) -> Budget:
        return Budget(
            self.max_steps,
            self.max_tokens,
            self.max_cost,
            self.max_time,
            self.max_errors,
            self.max_attempts,
        )


@flags("Model", 5, ModelSettings)
class ModelOptions(Flags):
    model: Annotated[str | None, _shown("SPEC", _MAIN)] = None
    "anthropic:NAME, openai:NAME, ollama:NAME and others. The default, local, needs no key."

    def settings(self, stored: ModelSettings | None = None) -> ModelSettings:
        """These flags over the settings of an agent file or a stored run."""
        from untildone import models

        return models.chosen(self.model, self.given(ModelSettings), stored)


@flags("Candidates and drafted tests", 7, Strategy, moved={"worker": _MAIN})
class StrategyOptions(Flags):
    pass


@flags(_ACCESS.name, 3, Access)
class AccessOptions(Flags):
    pass


@flags(
    "Agent",
    6,
    AgentSettings,
    moved={"branch": _MAIN}
    | dict.fromkeys(("judge_model", "judge_base_url"), _OTHER_CHECKS)
    | dict.fromkeys(("workspace", "protect", "ask", "isolate"), _WORKSPACE)
    | dict.fromkeys(settings_of(Access), _ACCESS),
)
class AgentOptions(Flags):
    models: ModelOptions = field(default_factory=ModelOptions)
    strategy: StrategyOptions = field(default_factory=StrategyOptions)
    agent: Annotated[str | None, _shown("FILE")] = None
    "An agent file (.toml), or an agent that a world created (.py). Flags override it."
    yes: Annotated[Flag, Parameter(group=_WORKSPACE)] = False
    "Approve every call that asks. A review, or a call that a crash cut off, still waits."
    no_project_instructions: Flag = False
    "Do not read the project's AGENTS.md or CLAUDE.md."

    def live(self, *, default_tools: bool = True) -> "LiveAgent":
        """`default_tools` stand in where none are named, and bring `ask_user` in any case."""
        from untildone import models, tools
        from untildone.agents.live import LiveAgent

        settings = self.table(AgentSettings)
        file = None
        if self.agent and not self.created_agent:
            from untildone.agents.files import read_agent_file

            file = read_agent_file(self.agent)
            if settings.tools:  # they also replace the file's MCP servers
                file = replace(file, own=structs.replace(file.own, mcp={}))
            settings = file.settings.updated(settings)
        if default_tools and settings.tools is None:
            settings = structs.replace(settings, tools=tools.DEFAULT_SETS)
        wanted = not self.no_project_instructions and settings.project_instructions is not False
        settings = structs.replace(settings, project_instructions=wanted)
        model = models.connect(self.models.settings(file.model if file else None))
        agent = file.agent(model, settings) if file else LiveAgent.of(model, settings)
        if default_tools and all(each.set != "ask_user" for each in agent.spec.tools):
            agent = replace(agent, tools=(*agent.tools, tools.load("ask_user")))
        return agent.permitting(approve_all=self.yes).using(self.strategy.table(Strategy))

    @property
    def created_agent(self) -> str | None:
        """The path that --agent gives, if it is Python source and no agent file."""
        return self.agent if self.agent and os.path.splitext(self.agent)[1] == ".py" else None
