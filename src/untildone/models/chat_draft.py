"""Reading a chat-completions stream, as it is meant to be and as faulty servers send it."""

import bisect
import math
import re
from typing import Any

from untildone.core.budget import Usage
from untildone.core.messages import Json, Request
from untildone.core.protocols import Emit
from untildone.models.draft import (
    CUT_SHORT,
    REFUSED,
    CallDraft,
    Draft,
    as_written,
    count,
    json_object,
    storable,
    whole,
)
from untildone.models.faults import Fault

MOST_CALLS = 1000
MALFORMED_CALL = (
    "Your tool call was malformed, so nothing ran. "
    "Call one of your tools, with arguments that are valid JSON."
)
# By the reason for a reply's end. Gemini's come as `function_call_filter: MALFORMED_FUNCTION_CALL`.
_PROBLEMS = {
    r"^(model_)?length$|max_tokens": CUT_SHORT,
    r"malformed|function_call_filter|unexpected_tool_call|too_many_tool_calls": MALFORMED_CALL,
    r"content_filter|safety|recitation|blocklist|prohibited|spii|sensitive|refusal": REFUSED,
}
_BROKEN = ("error", "abort", "insufficient_system_resource", "network_error")


class ChatDraft(Draft):
    def __init__(self, spec: str, request: Request, emit: Emit) -> None:
        super().__init__(spec, request, emit)
        self._by_index: dict[int | None, CallDraft] = {}
        self._ranks: list[int] = []
        self._thought_field = ""
        self._details: list[Json] = []

    def read(self, event: Json) -> None:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._read_usage(usage)
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("error"):
                raise Fault.of(choice)
            self._read_delta(choice.get("delta") or self._unstreamed(choice))
            if reason := choice.get("finish_reason"):
                self._finish(reason, choice.get("native_finish_reason") or "")

    def _finish(self, reason: str, native: str) -> None:
        """OpenRouter passes on the provider's `native` reason beside its own."""
        known = (
            problem
            for words, problem in _PROBLEMS.items()
            if re.search(words, reason.lower()) or re.search(words, native.lower())
        )
        self.problem = self.problem or next(known, None)
        if reason == "model_context_window_exceeded":
            raise Fault("The reply filled the model's context.", status=400, code=reason)
        if reason in _BROKEN and not self.problem:
            raise Fault(f"The reply ended with the reason {reason}.")
        self.finished = True

    def done(self) -> None:
        if not self.finished and any(call.call().malformed for call in self.calls):
            raise Fault("The stream ended in the middle of a call.")
        self.finished = self.ended = True

    def kept(self) -> Json:
        if not self.request.tools and not self.calls:
            return {}
        if self._details:
            return {"reasoning_details": self._details}
        return {"thought_in": self._thought_field} if self._thought_field else {}

    def _unstreamed(self, choice: Json) -> Json:
        """The whole message, from a server that ignores `stream`."""
        if "delta" in choice or not (message := choice.get("message")):
            return {}
        self.finished = True
        calls = message.get("tool_calls") or ()
        return {**message, "tool_calls": [{**c, "index": n} for n, c in enumerate(calls)]}

    def _read_delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if delta.get(name):
                self.say(delta[name], thought=True)
                self._thought_field = self._thought_field or name
                break  # some servers send the same text under both names
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        self._read_content(delta.get("content"))
        if delta.get("refusal"):
            self.say(delta["refusal"])
            self.problem = REFUSED
        for fragment in delta.get("tool_calls") or ():
            self._read_call(fragment)
        if delta.get("function_call"):
            self._read_call({"function": delta["function_call"]})

    def _read_content(self, content: Any, *, thought: bool = False) -> None:
        if not isinstance(content, list):
            self.say(content, thought=thought)
            return
        for part in content:
            if part.get("type") == "thinking":  # Mistral
                self._read_content(part.get("thinking"), thought=True)
                self._thought_field = "content"
            else:
                self.say(part.get("text"), thought=thought)

    def _read_detail(self, detail: Json) -> None:
        """OpenRouter streams a reasoning block in pieces, and wants it back in one."""
        last = self._details[-1] if self._details else {}
        body = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"])
        if not self._thought_field:  # else the same text has been counted as a thought
            self.written += len(detail.get(body or "") or "")
        if body and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            joined = (last.get(body) or "") + (detail.get(body) or "")
            last.update({name: value for name, value in detail.items() if value}, **{body: joined})
        else:
            self._details.append(detail)

    def _read_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        numbered, arguments = str(fragment.get("index")), function.get("arguments")
        index = int(numbered) if numbered.isdecimal() else None
        id, name = str(fragment.get("id") or "").strip(), whole(function.get("name") or "")
        written = "" if arguments is None else as_written(arguments)
        self.written += len(name) + len(written)
        call = self._continued(index, id, name, written)
        if call is None:
            if not (id or name or written):
                return
            call = self._open(index)
        self._by_index[index] = self._by_index[None] = call
        call.id = call.id or id
        # A name may come in pieces, or again with every fragment.
        call.name = name if name.startswith(call.name) else call.name + name
        _extend(call, written)
        if fragment.get("extra_content"):
            call.extra = {"model": self.spec, "extra_content": storable(fragment["extra_content"])}

    def _continued(self, index: int | None, id: str, name: str, written: str) -> CallDraft | None:
        """The call that a fragment belongs to, or None when it opens one."""
        call = self._by_index.get(index)
        if call is None:
            # Some servers count fragments, and not calls.
            latest = self._by_index.get(None)
            unfinished = latest and latest.name and not _is_complete(latest)
            return latest if latest and unfinished and not name and id in ("", latest.id) else None
        if id and call.id and id != call.id:
            # Ollama numbers every parallel call 0, and others give each fragment a fresh id.
            known = next((each for each in reversed(self.calls) if each.id == id), None)
            if known is None:
                return None if name or _is_complete(call) else call
            call = known
        if not name or not call.name or not _is_complete(call):
            renamed = name and call.name and name != call.name
            return None if renamed and (call.arguments or self._is_tool(call.name, name)) else call
        # A name after whole arguments: the next call, unless it only repeats this one.
        if name != call.name:
            return None
        if id and id == call.id:
            return call if not written.strip() or _is_superseded(call, written) else None
        return None if written.strip() else call

    def _open(self, index: int | None) -> CallDraft:
        """Calls run in the order of their indexes, and otherwise in that of their arrival."""
        if len(self.calls) >= MOST_CALLS:
            raise Fault(f"It has over {MOST_CALLS} tool calls.", code="tool_use_failed")
        rank = max(self._ranks, default=0) if index is None else index
        place = bisect.bisect(self._ranks, rank)
        self._ranks.insert(place, rank)
        self.calls.insert(place, CallDraft())
        return self.calls[place]

    def _is_tool(self, name: str, more: str) -> bool:
        """Whether `name` is a tool's whole name, and `more` no further piece of one."""
        names = {tool.name for tool in self.request.tools}
        return name in names and more in names and name + more not in names

    def _read_usage(self, usage: Json) -> None:
        read, written = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
        if not read and not written:
            return
        cached = count(usage, "prompt_tokens_details", "cached_tokens")
        cost = usage.get("cost")  # OpenRouter's bill; with the user's own key, only its fee
        billed = isinstance(cost, int | float) and 0 <= cost < math.inf and not usage.get("is_byok")
        self.usage = Usage(
            input_tokens=read,
            output_tokens=written,
            usd=cost if billed else None,
            cached_tokens=cached or count(usage, "prompt_cache_hit_tokens"),
            cache_write_tokens=count(usage, "prompt_tokens_details", "cache_write_tokens"),
            reasoning_tokens=count(usage, "completion_tokens_details", "reasoning_tokens"),
        )
        self.unlisted_tokens = max(count(usage, "total_tokens") - read - written, 0)
        if not self.unlisted_tokens and self.usage.reasoning_tokens > written:
            self.unlisted_tokens = self.usage.reasoning_tokens


def _extend(call: CallDraft, written: str) -> None:
    if written.strip() == "{}" and _is_complete(call):
        return
    if written.lstrip().startswith("{") and _is_superseded(call, written):
        call.arguments.clear()
    if written:
        call.arguments.append(written)


def _is_complete(call: CallDraft) -> bool:
    ends = call.arguments and call.arguments[-1].rstrip()[-1:] in ("}", "")
    return bool(ends) and json_object("".join(call.arguments)) is not None


def _is_superseded(call: CallDraft, written: str) -> bool:
    """Whether the arguments so far were a placeholder, or are now being sent once more."""
    if not _is_complete(call):
        return False
    so_far = json_object("".join(call.arguments))
    return not so_far or so_far == json_object(written)
