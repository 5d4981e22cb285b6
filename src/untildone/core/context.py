"""What a user's function is told about the run that it serves."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, cast

from typing_extensions import TypeVar

from untildone.core import threads
from untildone.core.ending import Halt
from untildone.core.errors import log_exception
from untildone.core.messages import Json
from untildone.core.run import Run
from untildone.core.text import as_data

Deps = TypeVar("Deps", default=Any)


class Serving(Generic[Deps]):
    """What every kind of context has."""

    _run: Run

    @property
    def deps(self) -> Deps:
        """The live objects that the run was given, or None."""
        return cast(Deps, self._run.deps)

    @property
    def metadata(self) -> Json:
        """A copy of what is stored with the run."""
        return cast(Json, as_data(self._run.state.started.metadata))


@dataclass(frozen=True)
class RunContext(Serving[Deps]):
    """What an `instructions` function is given."""

    run: str
    _run: Run = field(repr=False)


@dataclass
class Caller:
    """A user's tool, node or check while it runs. An agent that it runs is a child of `run`."""

    run: Run
    key: str  # the same when the function is called again for the same work
    repeatable: bool
    loop: asyncio.AbstractEventLoop | None  # the run's; None while the function blocks it
    started: dict[str, int] = field(default_factory=dict)  # how often it has asked for each job
    drives: list[asyncio.Task[Any]] = field(default_factory=list)
    state: Literal["running", "returned", "cut off"] = "running"


_caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


def current_caller() -> Caller | None:
    caller = _caller.get()
    # What a task that it left behind starts is a run of its own.
    return None if caller is None or caller.state == "returned" else caller


@contextlib.contextmanager
def calling(run: Run, key: str, *, repeatable: bool) -> Iterator[None]:
    caller = Caller(run, key, repeatable, asyncio.get_running_loop())
    before = _caller.set(caller)
    try:
        yield
    except BaseExceptionGroup as group:  # from a task group of the user's
        caller.state = "cut off"
        halt: BaseException | None = group.subgroup(Halt)
        while isinstance(halt, BaseExceptionGroup):
            halt = halt.exceptions[0]
        raise halt or group from None
    except BaseException:
        caller.state = "cut off"
        # A thread cannot be cancelled, so its children are. None may spend unseen.
        for drive in caller.drives:
            with contextlib.suppress(RuntimeError):  # its loop is closed
                drive.get_loop().call_soon_threadsafe(drive.cancel)
        raise
    else:
        caller.state = "returned"
    finally:
        _caller.reset(before)


async def call_for_run(run: Run, key: str, function: Callable[[Any], Any], argument: object) -> Any:
    """Call a user's function, sync or async, whose exception ends the run as failed."""
    try:
        with calling(run, key, repeatable=True):
            return await threads.call(function, argument)
    except Exception:
        log_exception(f"{getattr(function, '__name__', function)} raised, in run {run.id}.")
        raise


@contextlib.contextmanager
def blocking(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """While an async function waits for a sync call, nothing can be handed to its loop."""
    caller = current_caller()
    before = _caller.set(replace(caller, loop=None) if caller and caller.loop is loop else caller)
    try:
        yield
    finally:
        _caller.reset(before)
