"""Models, workspaces, journals and dispatchers, as the loop knows them."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

from untildone.core.budget import Usage
from untildone.core.events import Event, Live, Outcome, RunStarted
from untildone.core.feed import Feed
from untildone.core.ledger import Admission, RunSummary
from untildone.core.messages import Json, Reply, Request, Value
from untildone.core.permissions import Permissions
from untildone.core.settings import ModelSettings

Emit: TypeAlias = Callable[[Live], None]


class Model(Protocol):
    @property
    def settings(self) -> ModelSettings: ...

    @property
    def context(self) -> int | None:
        """How many tokens a request and its reply may take together, where that is known."""

    async def reply(self, request: Request, emit: Emit) -> Reply:
        """Stream one reply through `emit`. Raises `ContextOverflow` or another `ModelError`."""

    def cost(self, usage: Usage) -> float | None:
        """The price of one request in USD, or None when it is not known."""


class FileChange(Value, frozen=True):
    path: str  # relative to the workspace
    change: Literal["added", "changed", "deleted"]
    digest: str = ""  # of its present content
    text: str | None = None  # its present content, perhaps cut; None when binary or deleted


class Workspace(Protocol):
    """The folder that one tree of runs works in, with its snapshots and protected files."""

    @property
    def root(self) -> Path: ...

    async def changes(self) -> Sequence[FileChange]:
        """What the run has changed so far, by any tool."""

    def recording(self, *, required: bool = True) -> AbstractAsyncContextManager[object]:
        """Count what changes meanwhile as the run's doing.

        A workspace that is too large raises if this is `required`, and otherwise gets a caution.
        """

    async def diff(self) -> str:
        """Those changes as a unified diff."""

    def scratch_copy(self) -> AbstractAsyncContextManager[Permissions]:
        """A copy that is thrown away afterwards, as the permissions for commands in it."""

    async def restore_protected(self) -> Sequence[str]:
        """Put protected files back as they were, and name those that had been changed."""

    async def cautions(self) -> Sequence[str]:
        """What the outcome should mention, such as a new file that steers a test runner."""


class Journal(Protocol):
    """Append-only storage for events. A run that is not there raises `RunNotFound`."""

    @property
    def feed(self) -> Feed: ...

    async def create(self, started: RunStarted) -> bool:
        """Store a run's first event, at epoch 0. False when the id is taken."""

    async def claim(self, run: str) -> int:
        """Become the run's owner: returns the new epoch, and drops the last owner's holds."""

    async def append(
        self, events: Sequence[Event], *, epoch: int | None, durable: bool = False
    ) -> None:
        """Store events of one run, update its summary and charge its ancestors, all or nothing.

        Raises `StaleOwner` unless they follow the last stored `seq` and `epoch` is current. With
        no epoch, the writer is a person's command, which also withdraws a request to cancel.
        `durable` events are on disk when this returns.
        """

    async def read(self, run: str, after: int = 0) -> list[Event]: ...

    async def summary(self, run: str) -> RunSummary: ...

    async def find(self, prefix: str) -> str:
        """The one run id that starts so."""

    async def runs(
        self,
        *,
        parent: str | None = None,
        status: str | None = None,
        kind: str | None = None,
        search: str | None = None,
        metadata: Json | None = None,
        isolated: bool = False,
        before: float | None = None,
        limit: int = 20,
        offset: int = 0,
    ) -> list[RunSummary]:
        """The children of `parent`, or else root runs, newest first. `before` bounds the start.

        Each word of `search` must start a word of the run's id, task, follow-ups or answers, in
        any case. Each key of `metadata` must be equal. `isolated` keeps those with a copy.
        """

    async def reserve(self, hold: str, runs: Sequence[str], need: Usage) -> Admission:
        """Apply `ledger.admit` to a lineage, the asking run last; on "go", hold against each."""

    async def release(self, hold: str) -> None: ...

    async def post(self, run: str, text: str, request: str = "") -> None:
        """Leave a message for a run, whose owner alone can append to it.

        A second message with the same `request`, which is the sender's name for it, is ignored.
        """

    async def posted(self, run: str) -> list[str]:
        """The `request` of each message that was posted to a run."""

    async def inbox(self, run: str, after: int) -> list[str]:
        """The messages that were posted to a run, less the first `after`."""

    async def request_cancel(self, run: str) -> None: ...

    async def cancelled(self, runs: Collection[str]) -> set[str]:
        """Those of these runs that someone has asked to cancel."""

    async def delete(self, run: str) -> None:
        """Remove a root run and all its descendants."""


class Dispatcher(Protocol):
    """Decides where a run advances."""

    @property
    def local(self) -> bool:
        """Whether runs advance in this process."""

    def lock(self, run: str) -> AbstractContextManager[None]:
        """Keep other processes from driving a root run. Raises `RunConflict` if one does."""

    def prepare(self, started: RunStarted) -> RunStarted:
        """A new run's first event, with whatever another machine needs in order to take it."""

    async def dispatch(
        self, started: RunStarted, advance: Callable[[], Awaitable[Outcome | None]]
    ) -> Outcome | None:
        """Call `advance` here, or wake the run elsewhere and return None at once."""
