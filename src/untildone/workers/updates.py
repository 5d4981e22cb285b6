"""From the updates that an agent sends during one turn to our events."""

import re
import time
from typing import Any

import msgspec
from msgspec import Struct, structs

from untildone.core import events as ev
from untildone.core.budget import Limit, Usage
from untildone.core.messages import AssistantMessage, Json, ToolCall
from untildone.core.run import Run
from untildone.core.text import as_json, cut, digest
from untildone.workers.turns import LONGEST_ANSWER, LONGEST_TEXT
from untildone.workspace.diffs import text_diff

CUT_OFF = "This call was cut off. It may or may not have taken effect."
_PLAN_STATUS = {"in_progress": "doing", "completed": "done"}


# Only what we read, and loosely: agents differ in the version of the protocol that they keep.
class _Loose(Struct, rename="camel"):
    pass


class Content(_Loose):
    text: str | None = None
    content: "Content | str | None" = None
    status: str | None = None  # of a plan's entry
    path: str | None = None  # of an edit
    old_text: str | None = None
    new_text: str | None = None

    def shown(self) -> str:
        if self.path is not None and self.new_text is not None:
            old = None if self.old_text is None else self.old_text.encode()
            return text_diff(self.path.lstrip("/"), old, self.new_text.encode())
        inner = self.content
        return inner.shown() if isinstance(inner, Content) else inner or self.text or ""


class Tokens(_Loose):
    total_tokens: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_read_tokens: int | None = None


class Cost(_Loose):
    amount: float
    currency: str = "USD"


class Update(_Loose):
    session_update: str = ""
    content: Content | list[Content] | None = None
    tool_call_id: str = ""
    name: str | None = None
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    raw_input: Any = None
    raw_output: Any = None
    entries: list[Content] = []
    used: int = 0  # the tokens of the latest request
    cost: Cost | None = None  # of the whole conversation
    meta: Any = msgspec.field(default=None, name="_meta")


class Call:
    """A tool call, which an agent describes piece by piece."""

    def __init__(self) -> None:
        self.known = Update()
        self.began = time.monotonic()
        self.printed = ""
        self.refusal = ""

    def learn(self, update: Update) -> None:
        given = {name: value for name, value in structs.asdict(update).items() if value}
        self.known = structs.replace(self.known, **given)
        printed = _dig(update.meta, "terminal_output_delta", "data")  # as Codex sends it
        self.printed = cut(self.printed + str(printed or ""), LONGEST_TEXT)

    @property
    def name(self) -> str:
        return re.sub(r"[^\w-]", "_", self.known.name or self.known.kind or "tool")[:64]

    @property
    def arguments(self) -> Json:
        given = self.known.raw_input
        if given and isinstance(given, dict):
            return given
        return {"title": self.known.title or "", **({"input": given} if given else {})}

    @property
    def content(self) -> str:
        parts = self.known.content if isinstance(self.known.content, list) else []
        return cut("\n".join(filter(None, map(Content.shown, parts))), LONGEST_TEXT)

    @property
    def key(self) -> str:
        """Equal for a call that is made again, though a model words its description anew."""
        essence = {name: value for name, value in self.arguments.items() if name != "description"}
        edits = self.content if self.known.kind != "execute" and not self.known.raw_input else ""
        return digest(self.name, essence, edits)

    def result(self, call: str) -> ev.ToolFinished:
        raw, seconds = self.known.raw_output, round(time.monotonic() - self.began, 3)
        if self.refusal:
            return ev.ToolFinished(call, self.name, self.refusal, "denied")
        if self.known.status not in ("completed", "failed"):
            return ev.ToolFinished(call, self.name, CUT_OFF, "denied", seconds=seconds)
        text = raw if isinstance(raw, str) else self.printed or self.content
        text = cut(text or (as_json(raw) if raw else "Done."), LONGEST_TEXT)
        # As with our own shell, a command that exits with 1 is no step gone wrong.
        failed = self.known.status == "failed" and self.known.kind != "execute"
        return ev.ToolFinished(call, self.name, text, "error" if failed else "ok", seconds=seconds)


class Transcript:
    """A call is recorded once it has ended, since calls overlap and their arguments come late."""

    def __init__(self, run: Run) -> None:
        self.calls: dict[str, Call] = {}  # those under way
        self.reported: set[Limit] = set()
        self.broken = False
        self._run = run
        self._ended: set[str] = set()
        self._text = self._thought = ""
        self._since = time.monotonic()
        self._latest_request = self._charged = 0  # in tokens
        self._cost: float | None = None

    def call(self, update: Update) -> Call:
        call = self.calls.setdefault(update.tool_call_id, Call())
        call.learn(update)
        return call

    async def take(self, update: Update) -> bool:
        """Whether it may have brought the run to a limit."""
        match update.session_update:
            case "agent_message_chunk" if isinstance(update.content, Content):
                self._run.emit(ev.Delta(text := update.content.shown()))
                self._text += text if len(self._text) < LONGEST_ANSWER else ""
            case "agent_thought_chunk" if isinstance(update.content, Content):
                self._run.emit(ev.Delta(text := update.content.shown(), thought=True))
                self._thought += text if len(self._thought) < LONGEST_ANSWER else ""
            case "tool_call" | "tool_call_update":
                if update.session_update == "tool_call" or update.tool_call_id not in self._ended:
                    self.call(update)
                    if update.status in ("completed", "failed"):
                        await self._record(update.tool_call_id)
                        return True
            case "plan":
                items = [
                    {"text": each.shown(), "status": _PLAN_STATUS.get(each.status or "", "todo")}
                    for each in update.entries
                ]
                await self._run.record(ev.Noted("plan", "items", items))
            case "usage_update":
                self._latest_request = max(0, update.used)
                self.reported |= {"tokens"} if update.used > 0 else set()
                if update.cost and update.cost.currency == "USD" and update.cost.amount >= 0:
                    self._cost = update.cost.amount
                    self.reported.add("cost")
            case "session_info_update":
                # Codex gives a model's error as the text of an ordinary answer.
                status = _dig(update.meta, "codex", "threadStatus", "type")
                self.broken = self.broken or status == "systemError"
        return False

    async def close_calls(self) -> None:
        for each in list(self.calls):
            await self._record(each)

    def message(self, *calls: ToolCall) -> tuple[AssistantMessage, float]:
        """What it has said since its last call, and how many seconds that took."""
        message = AssistantMessage(self._text.strip(), calls, self._thought.strip())
        seconds, self._since = time.monotonic() - self._since, time.monotonic()
        self._text = self._thought = ""
        return message, round(seconds, 3)

    def charge(self, steps: int, turn: Tokens | None = None) -> tuple[Usage, list[ev.Event]]:
        """What is spent and not yet recorded, and the events to record with it.

        Agents total their tokens only when a turn ends, and some then count only its last
        request. So each step is charged the size of the latest request, and the end the rest.
        """
        turn = turn or Tokens()
        written = max(0, turn.output_tokens or 0)
        total = max(turn.total_tokens, (turn.input_tokens or 0) + written)
        self.reported |= {"tokens"} if total else set()
        tokens = max(total - self._charged, self._latest_request, written)
        self._charged, self._latest_request = self._charged + tokens, 0
        cached = min(max(0, turn.cached_read_tokens or 0), tokens - written)
        usage = Usage(steps, tokens - written, written, cached_tokens=cached)
        if self._cost is None:
            return usage, []
        cost, before = self._cost, self._run.state.notes.get("worker", {}).get("cost", 0)
        self._cost = None
        usd = cost - before if cost >= before else cost  # an agent that restarts may count anew
        return structs.replace(usage, usd=round(usd, 9)), [ev.Noted("worker", "cost", cost)]

    async def _record(self, their_id: str) -> None:
        call, own_id = self.calls.pop(their_id), f"call{self._run.state.seq}"
        self._ended.add(their_id)
        result, (usage, notes) = call.result(own_id), self.charge(1)
        message, seconds = self.message(ToolCall(own_id, call.name, call.arguments))
        await self._run.record(
            ev.Replied(message, usage, seconds=round(max(0, seconds - result.seconds), 3)),
            *([] if call.refusal else [ev.ToolStarted(own_id, call.name, call.arguments)]),
            result,
            *notes,
        )


def _dig(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data
