"""Running an agent's `handle` in Monty. While it waits for `ctx`, it is a few kilobytes here."""

import random
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import msgspec
import pydantic_monty as monty

from untildone.core.ending import together
from untildone.core.text import cut
from untildone.sandbox.monty import MOST_KILLED, in_session, may_be_killed

SECONDS = 2
MEMORY = 64 * 2**20
MEMORY_WHILE_WAITING = 2**20
LONGEST_TEXT = 50_000
MOST_AWAITED_CALLS = 30
MOST_CALLS = 200
_LIMITS: monty.ResourceLimits = {"max_feed_duration_secs": SECONDS, "max_memory": MEMORY}

# Follows the agent's source, so that the line numbers in its errors are right.
_CONTEXT = """

def _text(what, value):
    if not isinstance(value, str):
        hint = " Is an await missing?" if "coroutine" in repr(type(value)) else ""
        raise TypeError(f"{what} must be a str, not {type(value).__name__}.{hint}")
    return value


class _Context:
    def __init__(self, name, agent):
        self.name = name
        self._agent = agent

    async def ask(self, prompt):
        return await _call("ask", self._system_message(), _text("A prompt", prompt))

    async def send(self, name, text):
        return await _call("send", _text("A name", name), _text("A message", text))

    async def create(self, brief):
        return await _call("create", _text("A brief", brief))

    def peers(self):
        return _call("peers")

    def random(self):
        return _draw()

    def remember(self, key, value):
        _call("remember", _text("A key", key), value)

    def recall(self, key, default=None):
        value = _call("recall", _text("A key", key))
        return default if value is None else value

    def _system_message(self):
        return _text("system_message", self._agent.system_message)


_ctx = _Context(_name, Agent())
_reply = _text("What handle returns", await _ctx._agent.handle(_message, _ctx))
(_ctx._system_message(), _reply)
"""
_AWAITED = {"ask": (str, str), "send": (str, str), "create": (str,)}
_PARAMETERS = {**_AWAITED, "peers": (), "remember": (str, object), "recall": (str,)}


class Fault(Exception):
    """The agent's code raised, spun, flooded or ate memory."""


class Refusal(Exception):
    """A `ctx` call cannot be served. The agent gets a RuntimeError, which it may handle."""


class Call(NamedTuple):
    number: int  # the same in every replay
    kind: str
    arguments: list[Any]


class Handled(NamedTuple):
    system_message: str
    reply: str


Serve: TypeAlias = Callable[[Call], Awaitable[Any]]


class Handle:
    """One message to a fresh instance. Given the same results, it makes the same calls."""

    def __init__(
        self, source: str, name: str, *, seed: str, now: float, first_draw: float | None = None
    ) -> None:
        self._source = source
        self._name = name
        self._policy: monty.OSPolicy = {
            "random_start": {"seed": f"{seed}/module"},
            "datetime": datetime.fromtimestamp(now, UTC),
            "sleep": "zero",
        }
        self._seed = seed
        self._forced = () if first_draw is None else (first_draw,)
        self.calls: list[Call] = []
        self._open: dict[int, Call] = {}  # by Monty's id
        self._parked = b""

    async def run(self, message: str, serve: Serve) -> Handled:
        """`serve` may be asked for a call again, and must then give the same result."""
        killed = 0
        while True:
            try:
                return await self._replay(message, serve)
            except monty.MontyError as error:
                if not may_be_killed(error) or (killed := killed + 1) > MOST_KILLED:
                    raise Fault(self._explained(error)) from None

    async def _replay(self, message: str, serve: Serve) -> Handled:
        self.calls, self._open = [], {}
        self._draws = chain(self._forced, iter(random.Random(self._seed).random, None))
        step = await self._in_sandbox(partial(self._start, message))
        while not isinstance(step, Handled):
            # Calls that wait together are settled together, so their timing cannot show.
            results = await together(_result(serve, self._open.pop(each)) for each in step)
            settled = dict(zip(step, results, strict=True))
            step = await self._in_sandbox(partial(self._resume, settled))
        return step

    async def _in_sandbox(
        self, begin: Callable[[monty.MontySession], monty.SyncSnapshot]
    ) -> Handled | list[int]:
        return await in_session(
            lambda session: self._advance(begin(session)), limits=_LIMITS, os_policy=self._policy
        )

    def _start(self, message: str, session: monty.MontySession) -> monty.SyncSnapshot:
        inputs = {"_name": self._name, "_message": message}
        return session.feed_start(self._source + _CONTEXT, inputs=inputs, print_callback=_unheard)

    def _resume(
        self, results: dict[int, monty.ExternalSettledResult], session: monty.MontySession
    ) -> monty.SyncSnapshot:
        waiting = session.load_snapshot(self._parked, print_callback=_unheard)
        if isinstance(waiting, monty.FutureSnapshot):
            return waiting.resume(results)
        assert isinstance(waiting, monty.FunctionSnapshot)
        return waiting.resume(*results.values())

    def _advance(self, at: monty.SyncSnapshot) -> Handled | list[int]:
        """Go on until the code ends, or to the ids of the calls that it waits for."""
        while not isinstance(at, monty.MontyComplete):
            if isinstance(at, monty.FutureSnapshot):
                return self._park(at.dump(), sorted(at.pending_call_ids))
            if isinstance(at, monty.FunctionSnapshot) and at.function_name == "_draw":
                at = at.resume({"return_value": next(self._draws)})
            elif isinstance(at, monty.FunctionSnapshot) and at.function_name == "_call":
                self._open[at.call_id] = call = self._admitted(at.args)
                if call.kind not in _AWAITED:
                    return self._park(at.dump(), [at.call_id])
                at = at.resume({"future": ...})
            else:
                at = at.resume_auto()  # no name, module, file or variable of ours is there
        return _handled(at.output)

    def _park(self, snapshot: bytes, calls: list[int]) -> list[int]:
        if len(snapshot) > MEMORY_WHILE_WAITING:
            raise Fault(f"It held over {MEMORY_WHILE_WAITING >> 20} MB of memory in a ctx call.")
        self._parked = snapshot
        return calls

    def _admitted(self, given: tuple[Any, ...]) -> Call:
        kind, arguments = str(given[:1] and given[0]), list(given[1:])
        types = _PARAMETERS.get(kind)
        if (
            types is None
            or len(types) != len(arguments)
            or not all(map(isinstance, arguments, types))
        ):
            raise Fault("It made a call that ctx does not have.")
        try:
            encoded = msgspec.json.encode(arguments)
        except (TypeError, ValueError, RecursionError):
            raise Fault(f"ctx.{kind} takes only what JSON can hold.") from None
        if len(encoded.decode()) > 2 * LONGEST_TEXT:
            raise Fault(f"It gave ctx.{kind} over {2 * LONGEST_TEXT:,} characters.")
        self.calls.append(Call(len(self.calls) + 1, kind, msgspec.json.decode(encoded)))
        if sum(call.kind in _AWAITED for call in self.calls) > MOST_AWAITED_CALLS:
            raise Fault(f"It flooded: over {MOST_AWAITED_CALLS} ask, send and create calls.")
        if len(self.calls) > MOST_CALLS:
            raise Fault(f"It flooded: over {MOST_CALLS} ctx calls for one message.")
        return self.calls[-1]

    def _explained(self, error: monty.MontyError) -> str:
        text = str(error)
        if "time limit exceeded" in text or getattr(error, "timed_out", False):
            return f"It computed for over {SECONDS} s."
        if "memory limit exceeded" in text:
            return f"It took over {MEMORY >> 20} MB of memory."
        traced = isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError)
        frames = error.traceback() if traced else []  # type: ignore[attr-defined]
        last_line = self._source.count("\n") + 1
        lines = [f.line for f in frames if f.line <= last_line and f.filename != "<string>"]
        return cut(text, 1_000) + (f" (line {lines[-1]})" if lines else "")


async def _result(serve: Serve, call: Call) -> monty.ExternalSettledResult:
    try:
        return {"return_value": await serve(call)}
    except Refusal as refusal:
        return {"exception": RuntimeError(str(refusal))}


def _handled(output: Any) -> Handled:
    system_message, reply = map(str, output)
    if not system_message.strip():
        raise Fault("system_message is empty.")
    if max(len(reply), len(system_message)) > LONGEST_TEXT:
        raise Fault(f"Its reply or system_message has over {LONGEST_TEXT:,} characters.")
    return Handled(system_message, reply)


def _unheard(stream: str, text: str) -> None:
    """What an agent prints goes nowhere."""
