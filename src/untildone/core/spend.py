"""Every request to a model goes through here, so that none escapes the budget."""

import asyncio
import contextlib
import random
import time
import uuid
from collections.abc import AsyncIterator, Callable

from msgspec import structs

from untildone.core import events as ev
from untildone.core import secrets
from untildone.core.budget import Limit, Usage
from untildone.core.ending import Ending, Halt
from untildone.core.errors import CutOff, SetupError
from untildone.core.messages import Reply, Request
from untildone.core.protocols import Model
from untildone.core.run import Run
from untildone.core.text import BYTES_PER_TOKEN, as_json, digest, estimate_tokens, message_tokens

# What a reply is taken to need at most, when no output limit is set.
_ASSUMED_OUTPUT = 16_384
_LONGEST_PAUSE = 1.0
_SHORTEST_CUT_OFF = 1_000  # a reply that is nearly over is worth more than its last few tokens
_CHARACTERS_A_TOKEN = 5  # generous, since the server has not counted them yet


def require_price(model: Model) -> None:
    if model.cost(Usage(input_tokens=1, output_tokens=1)) is None:
        raise SetupError(
            f"No price is known for {model.settings.spec}, so --max-cost cannot hold. "
            "Pass --price IN,OUT (in Python, price=(IN, OUT)), in USD per million tokens."
        )


class _Relay:
    """Passes a reply's pieces on to the listeners, without a key that is split between them."""

    def __init__(self, run: Run) -> None:
        self.said: list[str] = []
        self._run = run
        self._redactor = secrets.Redactor()
        self._thought = False

    def emit(self, event: ev.Live) -> None:
        if isinstance(event, ev.Delta):
            if event.thought != self._thought:
                self.flush()
                self._thought = event.thought
            self._show(self._redactor.feed(event.text))
            return
        if isinstance(event, ev.Voided):
            self.said, self._redactor.held = [], ""
        self._run.emit(event)

    def flush(self) -> None:
        held, self._redactor.held = self._redactor.held, ""
        self._show(held)

    def _show(self, text: str) -> None:
        if text:
            self.said += [] if self._thought else [text]
            self._run.emit(ev.Delta(text, self._thought))


async def spend(
    run: Run,
    model: Model,
    request: Request,
    tokens: int,
    as_event: Callable[[Reply, Usage, float], ev.Event],
) -> None:
    """Make a request of about `tokens` if the budget allows it, and record its reply."""
    steps = int(request.purpose == "work")
    streamed = 0  # characters
    if cut_off := await _cut_off(run, model):
        request = structs.replace(request, cut_off=cut_off[0])

    relay = _Relay(run)

    def emit(event: ev.Live) -> None:
        nonlocal streamed
        if isinstance(event, ev.Delta):
            streamed += len(event.text)
            if request.cut_off and streamed > request.cut_off * _CHARACTERS_A_TOKEN:
                raise CutOff
        if steps or isinstance(event, ev.Progress):
            relay.emit(event)

    async with _allowance(run, model, request, Usage(steps, tokens)):
        began = time.monotonic()
        try:
            reply = await model.reply(request, emit)
        except BaseException as error:
            # A call's arguments do not stream, so a request may be cut before any text shows.
            output = request.cut_off if isinstance(error, CutOff) else streamed / BYTES_PER_TOKEN
            if output or isinstance(error, asyncio.CancelledError):
                lost = Usage(0, tokens, int(output or 0), estimated=True)
                await run.record(ev.Abandoned(_priced(model, lost), "".join(relay.said)))
            if cut_off and isinstance(error, CutOff):
                raise Halt(Ending.at_limit(cut_off[1])) from None
            raise
        relay.flush()
        usage = reply.usage or Usage(0, tokens, message_tokens(reply.message), estimated=True)
        usage = _priced(model, structs.replace(usage, steps=steps))
        await run.record(as_event(reply, usage, round(time.monotonic() - began, 3)))


async def consult(run: Run, model: Model, request: Request, occasion: object = None) -> Reply:
    """Ask for a verdict or a summary. On the same occasion, the same request is paid for once."""
    key = digest(occasion, model.settings.spec, request)
    if key not in run.state.consulted:

        def as_event(reply: Reply, usage: Usage, seconds: float) -> ev.Event:
            bare = structs.replace(reply, usage=None)
            return ev.Consulted(key, request.purpose, model.settings.spec, bare, usage, seconds)

        tokens = estimate_tokens(request.system + as_json(request.schema))
        tokens += sum(map(message_tokens, request.messages))
        await spend(run, model, request, tokens, as_event)
    return run.state.consulted[key]


async def _cut_off(run: Run, model: Model) -> tuple[int, Limit] | None:
    """How many tokens of output would alone use up a limit of this run or an ancestor."""
    accounts = [(run.state.budget, run.state.usage)]
    for ancestor in run.state.started.lineage:
        summary = await run.journal.summary(ancestor)
        accounts.append((summary.budget, summary.usage))
    rooms: list[tuple[int, Limit]] = []
    for budget, spent in accounts:
        if budget.tokens:
            rooms.append((budget.tokens - spent.tokens, "tokens"))
        if budget.usd and (price := model.cost(Usage(output_tokens=1_000))):
            rooms.append((int((budget.usd - (spent.usd or 0)) / price * 1_000), "cost"))
    return min(((max(room, _SHORTEST_CUT_OFF), limit) for room, limit in rooms), default=None)


def _priced(model: Model, usage: Usage) -> Usage:
    return usage if usage.usd is not None else structs.replace(usage, usd=model.cost(usage))


@contextlib.asynccontextmanager
async def _allowance(run: Run, model: Model, request: Request, need: Usage) -> AsyncIterator[None]:
    state = run.state
    if not state.started.lineage and not state.children:
        # A lone run shares its budget with nobody, and knows what it has spent.
        if state.budget.usd is not None:
            require_price(model)
        if limit := state.budget.reached(state.usage, step=need.steps > 0):
            raise Halt(Ending.at_limit(limit))
        yield
        return

    runs = (*state.started.lineage, run.id)
    output = request.max_output or model.settings.max_output or _ASSUMED_OUTPUT
    most = _priced(model, Usage(need.steps, need.input_tokens * 2, output))
    if most.usd is None:
        for each in runs:
            if (await run.journal.summary(each)).budget.usd is not None:
                require_price(model)
    hold, pause = uuid.uuid4().hex, 0.01
    try:
        while (admission := await run.journal.reserve(hold, runs, most)) == "wait":
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        if admission != "go":
            raise Halt(Ending.at_limit(admission))
        yield
    finally:
        await run.journal.release(hold)
