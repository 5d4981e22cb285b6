"""Everything that can happen in a run. These records are the journal's format."""

from typing import Any, Generic, Literal, TypeAlias

from msgspec import Struct, json
from typing_extensions import TypeVar

from untildone.core.budget import Budget, Usage
from untildone.core.messages import AssistantMessage, File, Image, Json, Reply, ToolSpec, Value
from untildone.core.permissions import Permissions
from untildone.core.settings import ModelSettings

Status: TypeAlias = Literal[
    "passed", "answered", "failed", "waiting", "unmet", "stopped", "interrupted"
]
SUCCEEDED = ("passed", "answered")
Reason: TypeAlias = Literal[
    "question",
    "stuck",
    "approval",
    "in_doubt",
    "review",
    "blocked",
    "steps",
    "tokens",
    "cost",
    "time",
    "errors",
    "rule",
]
Output = TypeVar("Output", default=Any)


class CheckSpec(Value, frozen=True):
    """A check as the journal knows it: enough to show it and to find it again."""

    kind: str
    name: str
    criterion: str | None = None  # what the worker is told, if anything
    options: Json = {}
    private: tuple[str, ...] = ()  # paths that the worker must not read

    @property
    def runs_commands(self) -> bool:
        return self.kind in ("command", "tests")

    @property
    def proves_work(self) -> bool:
        """Whether its pass shows that the task was done, whatever the worker says."""
        return self.kind == "tests"


class CheckResult(Struct, frozen=True):
    name: str
    passed: bool
    by: Literal["program", "model"] = "program"
    feedback: str = ""
    evidence: tuple[str, ...] = ()
    needs_user: bool = False
    skipped: bool = False  # a judge is not asked while a program's check fails
    review: str = ""  # what a person must accept before it passes; the worker is not told
    details: Json | None = None  # what it found, as data

    @property
    def failed(self) -> bool:
        return not (self.passed or self.skipped or self.review)


class Pending(Struct, frozen=True):
    """Something that only a person can settle. Each `id` is good for one decision or reply."""

    id: str
    reason: Literal["approval", "in_doubt", "question", "review"]
    tool: str = ""
    arguments: Json = {}
    question: str = ""
    preview: str = ""  # such as the diff of an edit


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    """`seq` counts a run's stored events from 1. A live event carries that of the latest one."""

    run: str = ""
    seq: int = 0
    at: float = 0.0

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    def to_json(self) -> str:
        return json.encode(self, enc_hook=_as_plain).decode()


def _as_plain(output: object) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(output)


class RunStarted(Event, frozen=True, tag="run_started"):
    kind: str  # "agent", or the package that can advance it, as in "world" or "world.message"
    task: str
    recipe: Json = {}  # that package's spec as data; read it with `RunState.spec`
    checks: tuple[CheckSpec, ...] = ()
    budget: Budget = Budget()
    permissions: Permissions = Permissions()
    lineage: tuple[str, ...] = ()  # ancestors, the root first
    deadline: float | None = None  # when an ancestor's time runs out
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()
    metadata: Json = {}  # the application's own
    needs_deps: bool = False  # it was given live objects, and cannot continue without them
    history: tuple[Json, ...] = ()  # what was said before the task, as `write_history` gives it
    lasting: Budget | None = None  # the limits of the whole conversation, if `budget` is a turn's
    turn_checks: int = 0  # how many of the last checks end with this turn
    detached: bool = False  # a child that the user's code holds, and may continue by its own id


class Resumed(Event, frozen=True, tag="resumed"):
    """The run goes on, with whatever is given here in place of what it had."""

    budget: Budget | None = None
    checks: tuple[CheckSpec, ...] | None = None
    recipe: Json | None = None
    permissions: Permissions | None = None
    deadline: float | None = None
    needs_deps: bool = False
    lasting: Budget | None = None
    turn_checks: int = 0  # of `checks`, where those are given
    request: str = ""  # the caller's token, by which it knows a request that it has sent before


class Configured(Event, frozen=True, tag="configured"):
    """What the requests from here on are made of, besides the conversation."""

    model: ModelSettings
    system: str
    tools: tuple[ToolSpec, ...] = ()
    schema: Json | None = None


class UserSaid(Event, frozen=True, tag="user_said"):
    text: str
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()


class Told(Event, frozen=True, tag="told"):
    """Something for the worker to read at its next step."""

    text: str
    number: int = 0  # its place among the user's messages to a working run; 0 for our own notice


class Isolated(Event, frozen=True, tag="isolated"):
    """The run has its own copy of the workspace, and works there from now on."""

    workspace: str
    origin: str
    shared: tuple[str, ...] = ()


class Prepared(Event, frozen=True, tag="prepared"):
    """What a check found before the work began."""

    check: str  # the digest of its spec
    findings: Json
    briefing: str = ""  # for the worker


class Replied(Event, frozen=True, tag="replied"):
    """One step: the worker model's reply."""

    message: AssistantMessage
    usage: Usage
    problem: str | None = None
    protocol: Literal["native", "react"] = "native"
    seconds: float = 0.0


class Consulted(Event, frozen=True, tag="consulted"):
    """A request that is no step, such as a judge's. `key` lets a resume find the reply."""

    key: str
    purpose: str
    model: str
    reply: Reply
    usage: Usage
    seconds: float = 0.0


class Abandoned(Event, frozen=True, tag="abandoned"):
    """A request was cut off in mid-stream. Providers charge for it all the same."""

    usage: Usage
    text: str = ""  # as much as had come


class ToolStarted(Event, frozen=True, tag="tool_started"):
    call: str
    name: str
    arguments: Json
    safe_to_repeat: bool = False


class ToolFinished(Event, frozen=True, tag="tool_finished"):
    call: str
    name: str
    result: str
    status: Literal["ok", "error", "denied", "fatal"] = "ok"
    images: tuple[Image, ...] = ()
    seconds: float = 0.0
    files: tuple[File, ...] = ()
    not_found: bool = False  # an error that only says that something does not exist


class Decided(Event, frozen=True, tag="decided"):
    pending: str
    allow: bool
    tool: str = ""
    reason: str = ""
    always: bool = False  # also allow this tool for the rest of the run
    arguments: Json | None = None  # in place of the model's


class Answered(Event, frozen=True, tag="answered"):
    pending: str
    text: str


class Checked(Event, frozen=True, tag="checked"):
    attempt: int
    result: CheckResult


class AttemptEnded(Event, frozen=True, tag="attempt_ended"):
    attempt: int
    checks: tuple[CheckResult, ...]
    feedback: str = ""
    fingerprint: str = ""  # equal when the same answer and files failed the same way
    notes: tuple[str, ...] = ()
    files: str = ""  # the digest of the changes that were checked
    early: bool = False  # the worker had not answered, so a failure uses up no attempt

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


class Trimmed(Event, frozen=True, tag="trimmed"):
    """The model's view is cut down to fit its context. Earlier events keep the whole."""

    before: int  # how many messages of that view are affected
    keep: int = 0  # characters left of each of their tool results
    summary: str | None = None  # when given, it stands in for them
    context: int | None = None  # the size that an overflow has taught us
    kept: tuple[int, ...] | None = None  # the places of those that stay beside the summary


class ChildStarted(Event, frozen=True, tag="child_started"):
    """The run now waits for this child. It is recorded again after a resume."""

    child: str
    key: str


class Noted(Event, frozen=True, tag="noted"):
    """A fact that a workflow, world, eval or tool set keeps. The latest for a key holds."""

    topic: str
    key: str
    value: Any = None


class Outcome(Event, Generic[Output], frozen=True, omit_defaults=False, tag="outcome"):
    """How a run ended or what it waits for, and why."""

    status: Status
    reason: Reason | None = None
    answer: str | None = None
    checks: tuple[CheckResult, ...] = ()
    usage: Usage = Usage()
    detail: str = ""  # the reason in a sentence; for a question, the question
    pending: tuple[Pending, ...] = ()
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    output: Output | None = None
    advice: str = ""  # the end of `detail`, which says how to continue from a terminal

    @property
    def cause(self) -> str:
        return self.detail.removesuffix(self.advice).strip()


class Delta(Event, frozen=True, tag="delta"):
    """A piece of the reply that is being written. Live only."""

    text: str
    thought: bool = False


class Partial(Event, frozen=True, tag="partial"):
    """A typed answer as far as it is written: plain data that is not validated yet. Live only."""

    value: Any


class Voided(Event, frozen=True, tag="voided"):
    """The deltas since the last stored event are void, and the model is asked again. Live only."""

    reason: str


class Progress(Event, frozen=True, tag="progress"):
    """Slow preparation, such as a model's download; a plain notice has no total. Live only."""

    label: str
    done: int = 0
    total: int | None = None


Live: TypeAlias = Delta | Voided | Progress
Stored: TypeAlias = (
    RunStarted
    | Resumed
    | Configured
    | UserSaid
    | Told
    | Isolated
    | Prepared
    | Replied
    | Consulted
    | Abandoned
    | ToolStarted
    | ToolFinished
    | Decided
    | Answered
    | Checked
    | AttemptEnded
    | Trimmed
    | ChildStarted
    | Noted
    | Outcome
)
CHARGED = (Replied, Consulted, Abandoned)
