"""What the API takes, and what it gives."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Struct
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from untildone.core import events as ev
from untildone.core.budget import Budget, Usage
from untildone.core.ledger import RunSummary
from untildone.core.state import RunState

LARGEST_BODY = 1024 * 1024
LARGEST_NUMBER = 10**12
MOST_CRITERIA = 50

RunStatus: TypeAlias = Literal[ev.Status, "running"]
_Whole: TypeAlias = Annotated[int, Field(gt=0, le=LARGEST_NUMBER)]
_Amount: TypeAlias = Annotated[float, Field(gt=0, le=LARGEST_NUMBER)]
_Text: TypeAlias = Annotated[str, Field(min_length=1)]
_Criteria: TypeAlias = Annotated[
    Annotated[list[_Text], Field(max_length=MOST_CRITERIA)] | None,
    BeforeValidator(
        lambda until: [until] if isinstance(until, str) else until,
        json_schema_input_type=_Text
        | Annotated[list[_Text], Field(max_length=MOST_CRITERIA)]
        | None,
    ),
]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Limits(_Body):
    """Each may be lower than the server's, and never higher."""

    steps: _Whole | None = None
    tokens: _Whole | None = None
    usd: _Amount | None = None
    seconds: _Amount | None = None
    errors: _Whole | None = None
    attempts: _Whole | None = None

    def as_budget(self) -> Budget:
        return Budget(**self.model_dump())


class NewRun(_Body):
    task: _Text
    until: _Criteria = None
    "What has to hold, in words for a judge. Never a command."
    budget: Limits = Limits()


class Message(_Body):
    message: _Text | None = None
    "The reply to a question, a hint or a follow-up task. Without one, the run just goes on."
    until: _Criteria = None
    "In place of the run's criteria."
    budget: Limits = Limits()


class Decision(_Body):
    allow: bool
    call: _Text | None = None
    "An `id` from the run's `pending`. Only a run's first decision can do without."
    reason: Annotated[str, Field(max_length=10_000)] = ""
    "What the model is told of a denial."
    always: bool = False
    "Also allow this tool for the rest of the run."


class Refusal(Struct):
    detail: str


class ListedRun(Struct):
    """`task` is the start of the task. Times are in seconds since 1970."""

    run: str
    kind: str
    task: str
    status: RunStatus
    reason: ev.Reason | None
    usage: Usage
    started: float
    updated: float

    @classmethod
    def of(cls, it: RunSummary) -> "ListedRun":
        return cls(it.run, it.kind, it.task, it.status, it.reason, it.usage, it.started, it.updated)


class ChangedFile(Struct):
    path: str
    change: Literal["added", "changed", "deleted"]


class ChangedFiles(Struct):
    files: list[ChangedFile]


class Undone(Struct):
    restored: list[str]


class RunList(Struct):
    runs: list[ListedRun]
    next_offset: int | None


class Run(Struct, kw_only=True):
    """The fields of the run's outcome, with the status `running` until there is one."""

    run: str
    kind: str
    task: str
    budget: Budget
    usage: Usage
    seconds: float
    status: RunStatus = "running"
    reason: ev.Reason | None = None
    answer: str | None = None
    checks: tuple[ev.CheckResult, ...] = ()
    detail: str = ""
    pending: tuple[ev.Pending, ...] = ()
    notes: tuple[str, ...] = ()
    output: Any = None

    @classmethod
    def of(cls, state: RunState, summary: RunSummary) -> "Run":
        fields = {
            "run": state.run,
            "kind": state.started.kind,
            "task": state.started.task,
            "budget": state.budget,
            "usage": summary.usage,
            "seconds": round(state.seconds, 3),
        }
        if outcome := state.outcome:
            shared = set(cls.__struct_fields__) & set(outcome.__struct_fields__)
            fields |= {name: getattr(outcome, name) for name in shared}
        return cls(**fields)  # type: ignore[arg-type]
