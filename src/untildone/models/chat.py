"""Chat completions: `compatible:`, the presets and the embedded model."""

from collections.abc import Iterator
from itertools import groupby

from untildone.core.messages import (
    AssistantMessage,
    Json,
    Message,
    Request,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from untildone.models.chat_draft import ChatDraft
from untildone.models.encoding import (
    Messages,
    arguments_of,
    array,
    call_id,
    data_url,
    encode,
    own,
    tool_list,
    tool_name,
    transcript,
)
from untildone.models.providers import kind_of
from untildone.models.schemas import openai_format, with_schema_note
from untildone.models.wire import WireModel

_BRIDGE = {"role": "assistant", "content": "I see."}
_NO_IMAGES = "\n[The result has an image, which this model cannot be shown.]"
# Gemini 3 refuses a past turn without a signature, and documents this one for others' calls.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatModel(WireModel):
    path = "/chat/completions"
    draft = ChatDraft
    dispensable = {
        "usage reports": "stream_options|include_usage",
        "structured output": "response_format|json_schema",
        "max_tokens": "max_completion_tokens",
        "temperature": "temperature",
        "stop sequences": r"\bstop\b",
        "images": r"\bimage(s|_url)?\b|multimodal|\bvision\b",
        "earlier reasoning": r"reasoning(_content|_details)?\b.*(unsupported|not permitted)",
        "two turns in a row": "roles must alternate|unexpected role 'user' after",
    }

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def fields(self, request: Request, stop: list[str] | None) -> Json:
        system, schema = request.system, request.schema
        # On most servers a response format binds every reply, so no tool could be called.
        enforced = not request.tools and self.has("structured output")
        if schema and (not enforced or request.purpose == "work"):
            system = with_schema_note(system, schema)
        caching = request.purpose == "work" and self.settings.spec.startswith(
            "openrouter:anthropic/"
        )
        opening = encode({"role": "system", "content": system}) if system else b""
        limit = "max_tokens" if self.has("max_tokens") else "max_completion_tokens"
        return {
            "model": self.name,
            "messages": array(opening, transcript(request.messages, self.dialect, self._items)),
            "tools": tool_list(request.tools, self.dialect, self._tool) if request.tools else None,
            "response_format": _format(schema) if schema and enforced else None,
            "temperature": self.temperature(request),
            limit: self.max_output(request),
            "reasoning_effort": self.settings.reasoning_effort,
            "stop": stop if self.has("stop sequences") else None,
            "stream": True,
            "stream_options": {"include_usage": True} if self.has("usage reports") else None,
            "cache_control": {"type": "ephemeral"} if caching else None,
        }

    def temperature(self, request: Request) -> float | None:
        if request.variation and self.settings.temperature is None and self.has("temperature"):
            return 1.0  # the server's own may be as low as 0
        return super().temperature(request)

    def _items(self, messages: Messages) -> list[Json]:
        items: list[Json] = []
        for _, group in groupby(messages, type):
            alike = list(group)
            items += map(self._item, alike)
            # Only a user's message can hold an image, and none may stand between a step's results.
            if self.has("images"):
                items += (_images(m) for m in alike if isinstance(m, ToolMessage) and m.images)
        if kind_of(self.settings.spec) == "mistral" or not self.has("two turns in a row"):
            return list(_alternating(items))
        return items

    def _item(self, message: Message) -> Json:
        if isinstance(message, UserMessage):
            return {"role": "user", "content": message.content}
        if isinstance(message, AssistantMessage):
            return self._assistant(message)
        text = message.text + (_NO_IMAGES if message.images and not self.has("images") else "")
        id = call_id(message.call, self.provider.call_ids)
        return {"role": "tool", "tool_call_id": id, "content": text}

    def _assistant(self, message: AssistantMessage) -> Json:
        item: Json = {"role": "assistant", "content": message.text}
        if message.calls:
            item["tool_calls"] = [
                self._call(call, call is message.calls[0]) for call in message.calls
            ]
        kept = own(message.extra, self.settings.spec) if self.has("earlier reasoning") else {}
        if "reasoning_details" in kept:
            item["reasoning_details"] = kept["reasoning_details"]
        elif kept.get("thought_in") == "content":
            thinking = {"type": "thinking", "thinking": [_text(message.thought)]}
            item["content"] = [thinking, *([_text(message.text)] if message.text else [])]
        elif kept:
            item[kept["thought_in"]] = message.thought
        elif kind_of(self.settings.spec) == "deepseek":
            item["reasoning_content"] = ""  # when it thinks, it refuses a past turn without this
        return item

    def _tool(self, tool: ToolSpec) -> Json:
        about = {"description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": {"name": self._named(tool.name), **about}}

    def _named(self, name: str) -> str:
        return tool_name(name, dots=not self.provider.hosted)

    def _call(self, call: ToolCall, first: bool) -> Json:
        item = {
            "id": call_id(call.id, self.provider.call_ids),
            "type": "function",
            "function": {"name": self._named(call.name), "arguments": arguments_of(call)},
        }
        if kept := own(call.extra, self.settings.spec):
            item["extra_content"] = kept["extra_content"]
        elif first and kind_of(self.settings.spec) == "gemini":
            return {**item, "extra_content": _UNSIGNED}
        return item


def _alternating(items: list[Json]) -> Iterator[Json]:
    for number, item in enumerate(items):
        if number and item["role"] == "user" and items[number - 1]["role"] != "assistant":
            yield _BRIDGE
        yield item


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _images(result: ToolMessage) -> Json:
    parts = [{"type": "image_url", "image_url": {"url": data_url(each)}} for each in result.images]
    return {"role": "user", "content": [_text(f"From the result of {result.name}:"), *parts]}


def _format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": openai_format(schema)}
