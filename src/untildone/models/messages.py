"""Anthropic's Messages API."""

import re
from collections import defaultdict
from itertools import groupby

from untildone.core.budget import Usage
from untildone.core.messages import (
    AssistantMessage,
    Image,
    Json,
    Message,
    Part,
    Request,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from untildone.core.protocols import Emit
from untildone.core.text import cut
from untildone.models.draft import CUT_SHORT, REFUSED, CallDraft, Draft, as_written, count, whole
from untildone.models.encoding import (
    Messages,
    array,
    base64_of,
    call_id,
    tool_list,
    tool_name,
    transcript,
)
from untildone.models.faults import Fault
from untildone.models.schemas import SCHEMA_REFUSAL, strict, with_schema_note
from untildone.models.wire import WireModel

# The API demands a limit, and thinking counts towards it.
DEFAULT_OUTPUT, THINKING_OUTPUT = 16_384, 64_000
_PROBLEMS = {
    "max_tokens": CUT_SHORT,
    "refusal": REFUSED,
    "pause_turn": "Your reply was paused before its end, so none of it was used. Try again.",
    "schema_enforcement_failed": "Your reply did not fit the schema. Try again.",
}
# Up to Claude 4.5, thinking takes a number of tokens and no effort.
_THINKS_BY_BUDGET = re.compile(r"claude-(3|[a-z]+-4(-[015])?($|[-@]\d{8}|-v\d))")
_ALWAYS_THINKS = re.compile(r"claude-(fable|mythos|opus-5-\d\b)")
_THINKS_BETWEEN_TOOLS = re.compile(r"claude-sonnet-5-\d\b")  # its way to turn thinking off
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 6144}
_CACHED = {"type": "ephemeral"}


class MessagesDraft(Draft):
    def __init__(self, spec: str, request: Request, emit: Emit) -> None:
        super().__init__(spec, request, emit)
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, defaultdict[str, list[str]]] = {}
        self._tokens: Json = {}

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._read_usage(event["message"].get("usage"))
            case "content_block_start":
                self._open(event["index"], event["content_block"])
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "message_delta":
                self._read_usage(event.get("usage"))
                if reason := event["delta"].get("stop_reason"):
                    self._finish(reason, event["delta"].get("stop_details") or {})
            case "message_stop":
                self.ended = True

    def kept(self) -> Json:
        blocks = list(self._blocks.values())
        if not any("thinking" in block["type"] for block in blocks):
            return {}
        # A signature holds only while the blocks keep their order.
        spoken = (block for block in blocks if block["type"] != "text" or block["text"].strip())
        return {"blocks": [{"type": "tool_use"} if b["type"] == "tool_use" else b for b in spoken]}

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index] = {**block, "type": whole(block["type"])}
        self._pieces[index] = defaultdict(list)
        self._extend(index, block)

    def _extend(self, index: int, delta: Json) -> None:
        self.say(delta.get("text"))
        self.say(delta.get("thinking"), thought=True)
        self.written += len(delta.get("partial_json") or "")
        for name in ("text", "thinking", "signature", "partial_json"):
            if delta.get(name):
                self._pieces[index][name].append(delta[name])

    def _finish(self, reason: str, details: Json) -> None:
        if reason == "model_context_window_exceeded":
            raise Fault("The reply filled the model's context.", status=400, code=reason)
        self.calls.clear()
        for index, block in self._blocks.items():
            block.update({name: whole("".join(each)) for name, each in self._pieces[index].items()})
            if block["type"] == "tool_use":
                written = block.get("partial_json") or as_written(block.get("input", {}))
                self.calls.append(CallDraft(whole(block["id"]), whole(block["name"]), [written]))
            elif block["type"] == "text":
                block["text"] = whole(block.get("text", ""))
        self.problem, self.finished = _PROBLEMS.get(reason), True
        why = ": ".join(filter(None, map(details.get, ("category", "explanation"))))
        if self.problem and why:
            self.problem += f" The provider's reason: {cut(whole(why), 400)}"

    def _read_usage(self, usage: Json | None) -> None:
        # Each report has the totals so far, of some of the fields.
        tokens = self._tokens = self._tokens | {k: v for k, v in (usage or {}).items() if v}
        cached = count(tokens, "cache_read_input_tokens")
        written = count(tokens, "cache_creation_input_tokens")
        if read := count(tokens, "input_tokens") + cached + written:
            self.usage = Usage(
                input_tokens=read,
                output_tokens=count(tokens, "output_tokens"),
                cached_tokens=cached,
                cache_write_tokens=written,
                reasoning_tokens=count(tokens, "output_tokens_details", "thinking_tokens"),
            )


class MessagesModel(WireModel):
    path = "/messages"
    draft = MessagesDraft
    dispensable = {
        "temperature": "temperature",
        "structured output": SCHEMA_REFUSAL,
        "prompt caching": "cache_control",
        "turning thinking off": r"thinking.*(disabled|between_tools)",
        "a high output limit": "max_tokens",
    }

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}

    def fields(self, request: Request, stop: list[str] | None) -> Json:
        system, limit = request.system, self.max_output(request) or self._usual_output(request)
        thinking = self._thinking(limit)
        output: Json = {}
        if thinking == {"type": "adaptive"}:
            effort = self.settings.reasoning_effort
            output["effort"] = "low" if effort in ("none", "minimal") else effort
        if request.schema:
            if (schema := strict(request.schema)) and self.has("structured output"):
                output["format"] = {"type": "json_schema", "schema": schema}
            else:
                system = with_schema_note(system, request.schema)
        # Writing the cache costs extra, which only a later step repays.
        caching = request.purpose == "work" and self.has("prompt caching")
        cache = {"cache_control": _CACHED} if caching else {}
        return {
            "model": self.name,
            "max_tokens": limit,
            # The mark here serves other runs too; the one on the request follows the last message.
            "system": [{"type": "text", "text": system, **cache}] if system.strip() else None,
            "messages": array(transcript(request.messages, self.dialect, self._turns)),
            "tools": tool_list(request.tools, "messages", _tool) if request.tools else None,
            "thinking": thinking,
            "output_config": output or None,
            "temperature": None
            if thinking and thinking["type"] != "disabled"
            else self.temperature(request),
            "stop_sequences": stop,
            "stream": True,
            **cache,
        }

    def _usual_output(self, request: Request) -> int:
        recent = "claude-" in self.name and not _THINKS_BY_BUDGET.search(self.name)
        if not recent or not self.has("a high output limit"):
            return DEFAULT_OUTPUT
        # Hidden thinking does not stream, so only this limit keeps it near the budget.
        return min(THINKING_OUTPUT, max(request.cut_off or THINKING_OUTPUT, DEFAULT_OUTPUT))

    def _thinking(self, limit: int) -> Json | None:
        effort, by_budget = self.settings.reasoning_effort, _THINKS_BY_BUDGET.search(self.name)
        if effort is None or (effort == "none" and by_budget):
            return None
        may_stop = self.has("turning thinking off") and not _ALWAYS_THINKS.search(self.name)
        if effort == "none" and may_stop:
            between = _THINKS_BETWEEN_TOOLS.search(self.name)
            return {"type": "between_tools" if between else "disabled"}
        if not by_budget:
            return {"type": "adaptive"}
        budget = min(_BUDGETS.get(effort, limit), limit * 3 // 4)
        return {"type": "enabled", "budget_tokens": budget} if budget >= 1024 else None

    def _turns(self, messages: Messages) -> list[Json]:
        """A step's results, and whatever else follows from the user's side, make one turn."""
        return [
            {"role": role, "content": [block for each in turn for block in self._blocks(each)]}
            for role, turn in groupby(messages, _role)
        ]

    def _blocks(self, message: Message) -> list[Json]:
        if isinstance(message, UserMessage):
            text, attached = self.parts(message)
            return list(map(_part, (text, *attached)))
        if isinstance(message, ToolMessage):
            return [self._result(message)]
        calls = [self._call(call) for call in message.calls]
        said = [_text(message.text)] if message.text.strip() or not calls else []
        return self.as_received(message, "blocks", "tool_use", calls) or [*said, *calls]

    def _call(self, call: ToolCall) -> Json:
        id = call_id(call.id, self.provider.call_ids)
        return {"type": "tool_use", "id": id, "name": tool_name(call.name), "input": call.arguments}

    def _result(self, result: ToolMessage) -> Json:
        text, attached = self.parts(result)
        return {
            "type": "tool_result",
            "tool_use_id": call_id(result.call, self.provider.call_ids),
            "content": list(map(_part, (text, *attached))) if attached else _text(text)["text"],
            **({"is_error": True} if result.error else {}),
        }


def _role(message: Message) -> str:
    return "assistant" if isinstance(message, AssistantMessage) else "user"


def _text(text: str) -> Json:
    return {"type": "text", "text": text if text.strip() else "(empty)"}  # a blank one is refused


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return _text(part)
    source = {"type": "base64", "media_type": part.media_type, "data": base64_of(part)}
    if isinstance(part, Image):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": part.name or None}


def _tool(tool: ToolSpec) -> Json:
    schema = {"type": "object", **tool.parameters}
    return {"name": tool_name(tool.name), "description": tool.description, "input_schema": schema}
