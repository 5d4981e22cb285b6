"""What an `Agent` can do with the stored runs of its journal."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar, get_args

from untildone.core import threads
from untildone.core.checks import Check
from untildone.core.errors import RunConflict, SetupError
from untildone.core.events import Outcome, Output, Status
from untildone.core.history import write_history
from untildone.core.ledger import RunSummary
from untildone.core.run import as_metadata
from untildone.core.state import RunState
from untildone.runtime import Runtime

_T = TypeVar("_T")
Checks: TypeAlias = tuple[tuple[Check, ...], tuple[Check, ...]]  # a conversation's, and its turn's
_ENDED_RUNS_REMEMBERED = 100  # an older one needs `until=` again, if its checks are closures
_STATUSES = ("running", *get_args(Status))
MOST_LISTED = 10_000


class LiveChecks:
    """By run, since closures cannot be found again from the journal, or told apart by name."""

    def __init__(self) -> None:
        self._checks: dict[str, Checks] = {}
        self._ended: dict[str, None] = {}  # those runs that have ended, the oldest first

    def of(self, run: str, otherwise: Checks = ((), ())) -> Checks:
        return self._checks.get(run, otherwise)

    def remember(self, run: str, checks: tuple[Check, ...], turn: tuple[Check, ...]) -> None:
        self._ended.pop(run, None)
        self._checks.pop(run, None)
        if checks or turn:
            self._checks[run] = checks, turn

    def forget_old(self, outcome: Outcome) -> None:
        if outcome.run in self._checks and outcome.status != "waiting":
            self._ended[outcome.run] = None
        while len(self._ended) > _ENDED_RUNS_REMEMBERED:
            self.remember(next(iter(self._ended)), (), ())


class StoredRuns(ABC, Generic[Output]):
    """These take whole ids only, so that a prefix in a web request opens nobody's run."""

    _journal: str | os.PathLike[str] | None

    async def get(self, run: str) -> Outcome[Output] | None:
        """A run's latest outcome, or None while it works."""
        state = await self._state(run)
        if state.outcome is None and self._runtime.is_abandoned(state.root):
            # It may have ended between the two looks, and a detached child has its own lock.
            state = await self._state(run)
            if state.outcome is None and self._runtime.is_abandoned(run):
                detail = "Its process is gone."
                return Outcome("interrupted", detail=detail, usage=state.usage, run=run)
        return state.outcome and self._typed(state.outcome)

    async def runs(
        self,
        *,
        status: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[RunSummary]:
        """The journal's runs, newest first. One matches `metadata` if it has all those values."""
        if status not in (None, *_STATUSES):
            raise SetupError(f"There is no status {status!r}. There are: {', '.join(_STATUSES)}.")
        if not (0 < limit <= MOST_LISTED and 0 <= offset < 2**63):
            raise SetupError(f"limit is from 1 to {MOST_LISTED:,}, and offset from 0 up.")
        return await self._runtime.journal.runs(
            status=status, metadata=as_metadata(metadata) or None, limit=limit, offset=offset
        )

    async def summary(self, run: str) -> RunSummary:
        """A run's line in `runs`. Its `metadata` can say whose it is."""
        runtime = self._runtime.for_run(run)
        return await runtime.journal.summary(await runtime.require_whole_id(run))

    async def messages(self, run: str) -> list[dict[str, Any]]:
        """The whole conversation as JSON data, which `run(history=...)` takes."""
        return write_history((await self._state(run)).conversation.history)

    async def delete(self, run: str, *, force: bool = False) -> None:
        """Remove a run with its children and snapshots. Only `force` drops unapplied work."""
        from untildone import workspace

        run = await self._runtime.require_whole_id(run)
        if not force and await self._with_files(run, workspace.is_unapplied):
            raise RunConflict(
                f"Run {run} has work in its own copy that was never applied. "
                "Apply it first, or pass force=True to drop it."
            )
        await self._runtime.delete(run)
        await threads.finished(lambda: workspace.forget(run))

    async def tell(self, run: str, message: str) -> None:
        """Have a working run read a message at its next step, in whichever process it is."""
        await self._runtime.tell(await self._runtime.require_whole_id(run), message)

    async def diff(self, run: str) -> str:
        """What the run has changed, as a patch."""
        from untildone import workspace

        return await self._with_files(run, workspace.diff)

    async def report(self, run: str) -> str:
        """What the run has shown and what it has not, as Markdown."""
        from untildone.checks.report import report

        return await self._with_files(run, report)

    async def apply(self, run: str) -> list[str]:
        """Merge an isolated run's changes into the user's folder. A conflict changes nothing."""
        from untildone import workspace

        return await self._with_files(run, workspace.apply)

    async def undo(self, run: str) -> list[str]:
        """Put back what the run changed. A file that was edited since is a conflict."""
        from untildone import workspace

        return await self._with_files(run, workspace.undo)

    async def redo(self, run: str) -> list[str]:
        """Take an undo back."""
        from untildone import workspace

        return await self._with_files(run, workspace.redo)

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self._journal)

    @abstractmethod
    def _typed(self, outcome: Outcome) -> Outcome[Output]:
        """With its answer read as the output type."""

    async def _state(self, run: str) -> RunState:
        runtime = self._runtime.for_run(run)
        return await runtime.state(await runtime.require_whole_id(run))

    async def _with_files(self, run: str, work: Callable[[RunState], _T]) -> _T:
        with self._runtime.dispatcher.lock((await self._state(run)).root):
            state = await self._state(run)
            if state.outcome is None and not self._runtime.dispatcher.local:
                raise RunConflict(f"Run {run} is running. Wait for it, or cancel it first.")
            return await threads.finished(lambda: work(state))
