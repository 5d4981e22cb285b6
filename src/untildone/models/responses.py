"""OpenAI's Responses API, with nothing stored on the server."""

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
from untildone.models.draft import CUT_SHORT, REFUSED, CallDraft, Draft, as_written, count, whole
from untildone.models.encoding import (
    Messages,
    arguments_of,
    array,
    call_id,
    data_url,
    tool_list,
    tool_name,
    transcript,
)
from untildone.models.faults import Fault
from untildone.models.schemas import SCHEMA_REFUSAL, openai_format, with_schema_note
from untildone.models.wire import WireModel

_SHORTEST_OUTPUT = 16  # the API refuses a lower limit


class ResponsesDraft(Draft):
    def __init__(self, spec: str, request: Request, emit: Emit) -> None:
        super().__init__(spec, request, emit)
        self._items: list[Json] = []
        self._streamed = False  # whether the text of the message at hand came in pieces
        self._gap = ""

    def read(self, event: Json) -> None:
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._write(event["delta"])
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.say(event["delta"], thought=True)
            case "reasoning_summary_part.added" if event.get("summary_index"):
                self.say("\n\n", thought=True)
            case "function_call_arguments.delta":
                self.written += len(event["delta"])
            case "output_item.done":
                self._read_item(event["item"])
            case "completed" | "incomplete" | "failed" as status:
                self._read_end(event["response"], status)

    def kept(self) -> Json:
        if any(item["type"] == "reasoning" and not _can_return(item) for item in self._items):
            return {}
        needed = any(item["type"] == "reasoning" or "phase" in item for item in self._items)
        return {"items": self._items} if needed else {}

    def _write(self, text: str) -> None:
        self.say(self._gap + text)
        self._streamed, self._gap = True, ""

    def _read_item(self, item: Json) -> None:
        item = {name: value for name, value in item.items() if value is not None}
        if item["type"] == "function_call":
            written = as_written(item.get("arguments", ""))
            self.written = max(self.written, len(written))
            self.calls.append(
                CallDraft(whole(item.get("call_id", "")), whole(item["name"]), [written])
            )
            self._items.append({name: item[name] for name in ("type", "id") if name in item})
        elif item["type"] == "message":
            parts = item.get("content", ())
            if not self._streamed:
                self._write("".join(part.get("text") or part.get("refusal", "") for part in parts))
            if any(part["type"] == "refusal" for part in parts):
                self.problem = REFUSED
            self._streamed, self._gap = False, "\n\n"
            if item.get("phase") == "final_answer" and self.request.schema:
                # Commentary before it would spoil the JSON.
                self._text[:] = [whole(part.get("text", "")) for part in parts]
            self._items.append(item)
        else:
            self._items.append(item)

    def _read_end(self, response: Json, status: str) -> None:
        usage = response.get("usage")
        if count(usage, "input_tokens") or count(usage, "output_tokens"):
            self.usage = Usage(
                input_tokens=count(usage, "input_tokens"),
                output_tokens=count(usage, "output_tokens"),
                cached_tokens=count(usage, "input_tokens_details", "cached_tokens"),
                cache_write_tokens=count(usage, "input_tokens_details", "cache_write_tokens"),
                reasoning_tokens=count(usage, "output_tokens_details", "reasoning_tokens"),
            )
        if status == "failed":
            raise Fault.of(response.get("error") or "The response failed.")
        for item in (response.get("output") or ())[len(self._items) :]:
            self._read_item(item)
        if "incomplete" in (status, response.get("status")):
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.problem = REFUSED if reason == "content_filter" else CUT_SHORT
        self.finished = self.ended = True


def _can_return(reasoning: Json) -> bool:
    """An id alone points at a stored item, and we have none stored."""
    return bool(reasoning.get("encrypted_content") or reasoning.get("content"))


class ResponsesModel(WireModel):
    path = "/responses"
    draft = ResponsesDraft
    dispensable = {
        "temperature": "temperature",
        "structured output": SCHEMA_REFUSAL,
        "prompt caching": "prompt_cache_key",
        "reasoning summaries": r"reasoning\.summary|reasoning summaries",
        "encrypted reasoning": r"encrypted content is not supported",
        "earlier reasoning": r"type 'reasoning'|'reasoning' item",
    }

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def fields(self, request: Request, stop: list[str] | None) -> Json:
        system, schema, limit = request.system, request.schema, self.max_output(request)
        form = None
        if schema and schema.get("type") == "object" and self.has("structured output"):
            form = {"type": "json_schema", **openai_format(schema)}
        elif schema:
            system = with_schema_note(system, schema)
        effort = self.settings.reasoning_effort
        summary = {"summary": "auto"} if self.has("reasoning summaries") else {}
        return {
            "model": self.name,
            "instructions": system or None,
            "input": array(transcript(request.messages, self.dialect, self._input)),
            "tools": tool_list(request.tools, "responses", _tool) if request.tools else None,
            "text": form and {"format": form},
            "temperature": self.temperature(request),
            "max_output_tokens": limit and max(limit, _SHORTEST_OUTPUT),
            "reasoning": {"effort": effort, **summary} if effort else None,
            "include": ["reasoning.encrypted_content"] if self.has("encrypted reasoning") else None,
            "prompt_cache_key": self.cache_key(request),
            "store": False,
            "stream": True,
        }

    def _input(self, messages: Messages) -> list[Json]:
        return [item for message in messages for item in self._items(message)]

    def _items(self, message: Message) -> list[Json]:
        if isinstance(message, UserMessage):
            return [{"role": "user", "content": _content(*self.parts(message))}]
        if isinstance(message, ToolMessage):
            return [self._result(message)]
        return self._assistant(message)

    def _assistant(self, message: AssistantMessage) -> list[Json]:
        calls = [self._call(call) for call in message.calls]
        said = [{"role": "assistant", "content": message.text}] if message.text else []
        return self.as_received(message, "items", "function_call", calls) or [*said, *calls]

    def _call(self, call: ToolCall) -> Json:
        return {
            "type": "function_call",
            "call_id": call_id(call.id, self.provider.call_ids),
            "name": tool_name(call.name),
            "arguments": arguments_of(call),
        }

    def _result(self, result: ToolMessage) -> Json:
        output = _content(*self.parts(result))
        id = call_id(result.call, self.provider.call_ids)
        return {"type": "function_call_output", "call_id": id, "output": output}


def _content(text: str, attached: list[Part]) -> str | list[Json]:
    return list(map(_part, (text, *attached))) if attached else text


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_file", "filename": part.name, "file_data": data_url(part)}


def _tool(tool: ToolSpec) -> Json:
    # Strict, which is the default here, would make every optional argument required.
    about = {
        "name": tool_name(tool.name),
        "description": tool.description,
        "parameters": tool.parameters,
    }
    return {"type": "function", **about, "strict": False}
