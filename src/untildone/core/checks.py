"""What a check is, and what it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from untildone.core.context import Deps, Serving
from untildone.core.events import CheckResult, CheckSpec
from untildone.core.messages import Json, Message
from untildone.core.permissions import Permissions
from untildone.core.protocols import FileChange, Model, Workspace
from untildone.core.run import Run

SUBCLASS = "subclass"  # the option that names one, since only its own program can restore it


@dataclass(frozen=True, kw_only=True)
class Attempt(Serving[Deps]):
    """The worker's answer, with all that led to it."""

    task: str
    answer: str
    number: int = 1
    output: Any = None  # the answer as the agent's `output` type
    messages: Sequence[Message] = ()
    files: Sequence[FileChange] = ()  # what the run has changed
    workspace: Path | None = None
    earlier: Sequence[CheckResult] = ()  # from the attempts before this one
    results: Sequence[CheckResult] = ()  # of the checks that have run on this one so far
    prepared: Json | None = None  # what this check's `prepare` found
    # For the built-in checks: the run that pays, its default judge, and where commands run.
    _run: Run = field(repr=False)
    _judge: Model = field(repr=False)
    _permissions: Permissions = field(repr=False)
    _workspace: Workspace | None = field(repr=False)


@runtime_checkable
class Check(Protocol):
    @property
    def spec(self) -> CheckSpec: ...

    @property
    def by(self) -> Literal["program", "model"]: ...

    async def check(self, attempt: Attempt) -> CheckResult: ...


class PreparedCheck(Check, Protocol):
    """A check that looks at the starting state, once for each task."""

    async def prepare(self, run: Run, workspace: Workspace | None) -> tuple[Json, str]:
        """Its findings, which the journal keeps, and what the worker should be told."""


def hidden_by(checks: Sequence[Check]) -> Permissions:
    """What these checks keep from the worker, to tighten a run's permissions with."""
    return Permissions(private=tuple(path for check in checks for path in check.spec.private))


def subclass_option(check: object, built_in: type) -> Json:
    return {} if type(check) is built_in else {SUBCLASS: type(check).__qualname__}
