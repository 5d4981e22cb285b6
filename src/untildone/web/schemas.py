"""What the API takes, and what it gives."""

import base64
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Struct
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from untildone.agents.attachments import MOST_BYTES, read_attachments
from untildone.checks.tests.evidence import Evidence, evidence_of
from untildone.core import events as ev
from untildone.core.budget import Budget, Usage
from untildone.core.errors import SetupError
from untildone.core.ledger import RunSummary
from untildone.core.media import as_part
from untildone.core.messages import File, Image
from untildone.core.state import RunState

LARGEST_BODY = 1024 * 1024
LARGEST_UPLOAD = LARGEST_BODY + MOST_BYTES * 4 // 3  # a body with attachments, in base64
MOST_ATTACHMENTS = 20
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


class Attachment(_Body):
    name: Annotated[str, Field(min_length=1, max_length=255)]
    data: str
    "A PNG, JPEG, GIF, WebP or PDF, in base64."

    def as_part(self) -> Image | File:
        try:
            part = as_part(base64.b64decode(self.data), self.name)
        except ValueError:
            raise SetupError(f"The data of {self.name} is not base64. Encode it so.") from None
        if part is None:
            raise SetupError(
                f"{self.name} is no PNG, JPEG, GIF, WebP or PDF. Put it in the workspace, "
                "and name it in the task."
            )
        return part


class WithAttachments(_Body):
    attachments: Annotated[list[Attachment], Field(max_length=MOST_ATTACHMENTS)] = []

    def parts(self) -> list[Image | File]:
        return read_attachments([each.as_part() for each in self.attachments])


class NewRun(WithAttachments):
    task: _Text
    until: _Criteria = None
    "What has to hold, in words for a judge. Never a command."
    budget: Limits = Limits()


class Message(WithAttachments):
    message: _Text | None = None
    "The reply to a question, a hint or a follow-up task. Without one, the run just goes on."
    until: _Criteria = None
    "In place of the run's criteria."
    budget: Limits = Limits()
    keep_calls: bool = False
    "A message drops the calls that wait for a decision. With this, it is refused instead."


class Note(_Body):
    message: _Text


class Decision(_Body):
    allow: bool
    call: _Text | None = None
    "An `id` from the run's `pending`. Only a run's first decision can do without."
    reason: Annotated[str, Field(max_length=10_000)] = ""
    "What the model is told of a denial."
    always: bool = False
    "Also allow this tool for the rest of the run."
    until: _Criteria = None
    "In place of the run's criteria."
    preview: str | None = None
    "The call's `preview` as you saw it. If it is another by now, allowing is refused."


class Seen(_Body):
    version: _Text | None = None
    "That of the list of files which you saw. If the run has changed more since, this is refused."


class Undo(Seen):
    paths: list[_Text] = []
    "Only these files."
    skip_conflicts: bool = False
    "Leave the files that you have changed since, and undo the rest."
    plan: _Text | None = None
    "The `token` of the plan that you saw. If undo would now do something else, it is refused."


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
    needs: str | None = None  # only in the list of what needs the user

    @classmethod
    def of(cls, it: RunSummary, needs: str | None = None) -> "ListedRun":
        times = it.started, it.updated
        return cls(it.run, it.kind, it.task, it.status, it.reason, it.usage, *times, needs)


class ChangedFile(Struct):
    path: str
    change: Literal["added", "changed", "deleted"]


class ChangedFiles(Struct):
    files: list[ChangedFile]
    version: str
    unapplied: bool  # its own copy has changes that the workspace lacks
    applied: list[str]  # the paths that came from that copy, and can be undone
    can_redo: bool


class UndoPlan(Struct):
    """`conflicts` are those that you may have changed since, and `lost` were never saved."""

    restored: tuple[str, ...]
    removed: tuple[str, ...]
    conflicts: tuple[str, ...]
    lost: tuple[str, ...]
    token: str


class Undone(Struct):
    restored: list[str]


class Written(Struct):
    written: list[str]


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
    evidence: Evidence | None = None  # what its tests showed
    candidates: dict[str, str] = {}  # of a best-of run: the id of each, by its name
    winner: str | None = None

    @classmethod
    def of(cls, state: RunState, summary: RunSummary) -> "Run":
        fields = {
            "run": state.run,
            "kind": state.started.kind,
            "task": state.started.task,
            "budget": state.budget,
            "usage": summary.usage,
            "seconds": round(state.seconds, 3),
            "candidates": candidates_of(state),
            "winner": winner_of(state),
        }
        if outcome := state.outcome:
            shared = set(cls.__struct_fields__) & set(outcome.__struct_fields__)
            fields |= {name: getattr(outcome, name) for name in shared}
            fields["evidence"] = evidence_of(outcome.checks)
        return cls(**fields)  # type: ignore[arg-type]


def candidates_of(state: RunState) -> dict[str, str]:
    children = state.children.items() if state.started.kind == "best_of" else ()
    return {key: run for key, run in children if key.startswith("candidate-")}


def winner_of(state: RunState) -> str | None:
    return state.children.get(state.notes.get("best_of", {}).get("winner", ""))
