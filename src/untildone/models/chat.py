"""Chat completions: `compatible:`, the presets and the embedded model."""

from collections.abc import Iterator
from itertools import groupby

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
from untildone.models.chat_draft import ChatDraft
from untildone.models.encoding import (
    Messages,
    arguments_of,
    array,
    call_id,
    data_url,
    encode,
    tool_list,
    tool_name,
    transcript,
)
from untildone.models.providers import kind_of
from untildone.models.schemas import SCHEMA_REFUSAL, openai_format, with_schema_note
from untildone.models.wire import WireModel

_BRIDGE = {"role": "assistant", "content": "I see."}
# Gemini 3 refuses a past turn without a signature, and documents this one for others' calls.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatModel(WireModel):
    path = "/chat/completions"
    draft = ChatDraft
    dispensable = {
        "usage reports": "stream_options|include_usage",
        "structured output": SCHEMA_REFUSAL,
        "prompt caching": "cache_control|prompt_cache_key",
        "max_tokens": "max_completion_tokens",
        "temperature": "temperature",
        "stop sequences": r"\bstop\b",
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
        keyed = kind_of(self.settings.spec) in ("openrouter", "mistral")
        cache_key = self.cache_key(request) if keyed else None
        # Claude caches only when asked. A ~ marks OpenRouter's alias for the latest model.
        caching = cache_key and self.name.lstrip("~").startswith("anthropic/")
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
            "prompt_cache_key": cache_key,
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
            for result in alike:
                if isinstance(result, ToolMessage) and (attached := self.parts(result)[1]):
                    items.append(_user(f"From the result of {result.name}:", attached))
        if kind_of(self.settings.spec) == "mistral" or not self.has("two turns in a row"):
            return list(_alternating(items))
        return items

    def _item(self, message: Message) -> Json:
        if isinstance(message, UserMessage):
            return _user(*self.parts(message))
        if isinstance(message, AssistantMessage):
            return self._assistant(message)
        id = call_id(message.call, self.provider.call_ids)
        return {"role": "tool", "tool_call_id": id, "content": self.parts(message)[0]}

    def _assistant(self, message: AssistantMessage) -> Json:
        item: Json = {"role": "assistant", "content": message.text}
        if message.calls:
            item["tool_calls"] = [
                self._call(call, call is message.calls[0]) for call in message.calls
            ]
        kept = self.kept(message.extra) if self.has("earlier reasoning") else {}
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
        if kept := self.kept(call.extra):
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


def _user(text: str, attached: list[Part]) -> Json:
    return {"role": "user", "content": list(map(_part, (text, *attached))) if attached else text}


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return _text(part)
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "file", "file": {"filename": part.name, "file_data": data_url(part)}}


def _format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": openai_format(schema)}
