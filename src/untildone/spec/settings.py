"""The tables of an agent's settings. Each line is a flag and a key of agent files."""

import os
from pathlib import Path
from typing import Annotated, Self, TypeAlias

from msgspec import Meta, Struct, structs

from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.core.settings import Amount, Positive, Setting, settings_of

Texts: TypeAlias = tuple[str, ...]
_TOOLS = (
    "Tools in place of files, python and shell: any of those, web, browser, notify, plan, none, "
    "FILE.py or MCP.json."
)


class Table(Struct, frozen=True):
    def under(self, folder: Path) -> Self:
        """With each path made absolute, starting from this folder."""

        def resolved(path: str) -> str:
            return os.path.realpath(folder / os.path.expanduser(path))

        paths = {n: getattr(self, n) for n, (_, s) in settings_of(type(self)).items() if s.path}
        return structs.replace(
            self,
            **{
                n: resolved(p) if isinstance(p, str) else tuple(map(resolved, p))
                for n, p in paths.items()
                if p
            },
        )

    def updated(self, other: Self) -> Self:
        """A list grows by what `other` gives, and anything else is replaced."""
        given = {name: value for name, value in structs.asdict(other).items() if value}
        for name, value in given.items():
            if isinstance(value, tuple) and name not in ("tools", "worker"):
                given[name] = getattr(self, name) + value
        return structs.replace(self, **given)


class Access(Table, frozen=True):
    """What commands and tools may reach beyond the workspace."""

    allow_network: Annotated[bool, Setting("Let commands use the network.")] = False
    allow_read: Annotated[
        Texts, Setting("Another path that commands may read.", "PATH", path=True)
    ] = ()
    allow_write: Annotated[
        Texts, Setting("Another path that commands may write.", "PATH", path=True)
    ] = ()
    allow_env: Annotated[
        Texts, Setting("An environment variable that commands may see.", "NAME")
    ] = ()
    allow_hosts: Annotated[
        Texts, Setting("A non-public host that the web tools may reach.", "HOST", "--allow-host")
    ] = ()
    allow_domains: Annotated[
        Texts,
        Setting(
            "A host that commands may reach, without the whole network.", "HOST", "--allow-domain"
        ),
    ] = ()

    def permissions(self) -> Permissions:
        return Permissions(
            network=self.allow_network,
            readable=self.allow_read,
            writable=self.allow_write,
            environment=self.allow_env,
            hosts=self.allow_hosts,
            domains=self.allow_domains,
        )


class AgentSettings(Access, frozen=True):
    instructions: Annotated[str | None, Setting("The system prompt.")] = None
    judge_model: Annotated[
        str | None,
        Setting("The model that judges --until criteria (default: the worker's).", "SPEC"),
    ] = None
    judge_base_url: Annotated[str | None, Setting("The judge's server.", "URL")] = None
    tools: Annotated[Texts | None, Setting(_TOOLS, "SET|FILE")] = None
    workspace: Annotated[
        str | None, Setting("The folder to work in (default: the current one).", "DIR", path=True)
    ] = None
    protect: Annotated[
        Texts, Setting("A glob of files that the worker must not change.", "GLOB")
    ] = ()
    ask: Annotated[Texts, Setting("A tool whose calls need approval.", "TOOL")] = ()
    isolate: Annotated[
        bool, Setting("Work in a copy of the workspace. `apply` brings the changes over.")
    ] = False
    branch: Annotated[
        str | None, Setting("Work in a copy, and on a pass commit to this new branch.", "NAME")
    ] = None
    project_instructions: Annotated[
        bool | None, Setting("Read AGENTS.md or CLAUDE.md.", flag=False)
    ] = None

    def under(self, folder: Path) -> Self:
        """Tool sets may also be given with commas between them."""
        names: list[str] = []
        for each in self.tools or ():
            is_file = "." in each
            names += (
                [str(folder / os.path.expanduser(each))]
                if is_file
                else map(str.strip, each.split(","))
            )
        tools = None if self.tools is None else tuple(dict.fromkeys(names))
        return structs.replace(super().under(folder), tools=tools)

    def permissions(self) -> Permissions:
        workspace = None if self.workspace is None else workspace_path(self.workspace)
        return structs.replace(
            super().permissions(),
            workspace=workspace,
            ask=self.ask,
            protect=self.protect,
            isolate=self.isolate or bool(self.branch),
            branch=self.branch,
        )


class Strategy(Table, frozen=True):
    """Who does the work, and how often."""

    worker: Annotated[
        Texts,
        Setting(
            "Your coding agent: claude, codex, gemini, opencode, acp:COMMAND or cmd:COMMAND.",
            "NAME",
        ),
    ] = ()
    best_of: Annotated[
        Positive | None,
        Setting("Candidates that work in their own copies. The first to pass wins.", "N"),
    ] = None
    at_once: Annotated[Positive | None, Setting("Candidates that work at the same time.", "N")] = (
        None
    )
    finish_all: Annotated[
        bool, Setting("Let all candidates finish, and take the one with the strongest evidence.")
    ] = False
    draft_tests: Annotated[
        bool, Setting("First have acceptance tests written for the task, for you to approve.")
    ] = False


class TimedCommand(Struct, frozen=True):
    command: str
    timeout: Annotated[float, Meta(gt=0, le=1e9)] = 600


class TestsSettings(Table, frozen=True):
    tests: Annotated[
        str | None,
        Setting(
            "The command that runs your tests. Done means that they pass without cheating.",
            "COMMAND",
        ),
    ] = None
    fix: Annotated[
        Texts, Setting("Only the failing tests whose id has this text must pass.", "TEST")
    ] = ()
    refactor: Annotated[bool, Setting("No test has to turn green, but the code must change.")] = (
        False
    )
    hidden: Annotated[
        str | None, Setting("A folder of tests that the worker cannot read.", "DIR", path=True)
    ] = None
    may_change: Annotated[
        Texts, Setting("Tests whose expectations may change without a review.", "GLOB")
    ] = ()
    tests_report: Annotated[
        str | None, Setting("The JUnit XML files of a test runner that is not built in.", "GLOB")
    ] = None
    tests_timeout: Annotated[
        Amount | None, Setting("Seconds for one run of the tests (default: 600).", "SECONDS")
    ] = None


class CheckSettings(TestsSettings, frozen=True):
    until: Annotated[
        Texts, Setting("A criterion in plain words, for a model to judge. Repeatable.", "CRITERION")
    ] = ()
    check: Annotated[
        tuple[str | TimedCommand, ...],
        Setting("A command that must exit with 0. Repeatable.", "COMMAND"),
    ] = ()
    judge_tools: Annotated[bool, Setting("Let the judge read and search the workspace.")] = False


def workspace_path(folder: str | os.PathLike[str]) -> str:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise SetupError(f"The workspace {path} is no folder. Create it, or name another.")
    return str(path)
