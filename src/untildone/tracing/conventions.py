"""Our records as the attributes of OpenTelemetry's GenAI conventions."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from untildone.core.budget import Usage
from untildone.core.messages import AssistantMessage, Json, Message, ToolMessage
from untildone.core.settings import ModelSettings
from untildone.core.text import as_json

_PROVIDERS = {"gemini": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}


def of_model(settings: ModelSettings) -> Json:
    provider, _, name = settings.spec.partition(":")
    server = urlsplit(settings.base_url or "")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": name or provider,
        "gen_ai.request.temperature": settings.temperature,
        "gen_ai.request.max_tokens": settings.max_output,
        "server.address": server.hostname,
        "server.port": server.port or {"http": 80, "https": 443}.get(server.scheme),
    }


def of_usage(usage: Usage) -> Json:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "untildone.usage.usd": usage.usd,
        "untildone.usage.estimated": usage.estimated or None,
    }


def input_messages(messages: Iterable[Message]) -> str:
    return as_json(list(map(_message, messages)))


def output_messages(message: AssistantMessage) -> str:
    reason = "tool_call" if message.calls else "stop"
    return as_json([{**_message(message), "finish_reason": reason}])


def instructions(text: str) -> str:
    return as_json([{"type": "text", "content": text}])


def _message(message: Message) -> Json:
    if isinstance(message, ToolMessage):
        result = {"type": "tool_call_response", "id": message.call, "response": message.text}
        return {"role": "tool", "parts": [result]}
    if isinstance(message, AssistantMessage):
        said = (("reasoning", message.thought), ("text", message.text))
        parts: list[Json] = [{"type": kind, "content": text} for kind, text in said if text]
        parts += [
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.calls
        ]
        return {"role": "assistant", "parts": parts}
    return {"role": "user", "parts": [{"type": "text", "content": message.content}]}
