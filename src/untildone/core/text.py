"""Measuring, cutting and fingerprinting text."""

import hashlib
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import msgspec

from untildone.core.messages import AssistantMessage, Message, ToolMessage

BYTES_PER_TOKEN = 3.5
_TOKENS_PER_MESSAGE = 6
_TOKENS_PER_IMAGE = 1500
_FENCED = re.compile(r"\A\s*```\w*\s*(.*?)```\s*\Z", re.DOTALL)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def estimate_tokens(text: str) -> int:
    return int(len(text.encode(errors="replace")) / BYTES_PER_TOKEN)


def message_tokens(message: Message) -> int:
    if isinstance(message, AssistantMessage):
        calls = "".join(f"{c.name}{c.malformed or c.arguments}" for c in message.calls)
        tokens = estimate_tokens(message.thought + message.text + calls)
    else:
        parts = message.parts
        tokens = sum(estimate_tokens(p) if isinstance(p, str) else _TOKENS_PER_IMAGE for p in parts)
    return tokens + _TOKENS_PER_MESSAGE


def as_text(message: Message) -> str:
    """A message as a line of a transcript, for a judge or a summary."""
    if isinstance(message, ToolMessage):
        return f"{'Error from' if message.error else 'Result of'} {message.name}: {message.text}"
    if isinstance(message, AssistantMessage):
        lines = [f"Worker: {message.text}"] if message.text else []
        # Not JSON: a small judge that copies a double quote ends its verdict's string there.
        lines += [f"Worker called {c.name} with {c.arguments!r}" for c in message.calls]
        return "\n".join(lines)
    return f"{message.origin.capitalize()}: {message.text}"


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def as_data(value: object) -> Any:
    """The value as the journal would give it back: only dicts, lists and scalars."""
    return msgspec.json.decode(msgspec.json.encode(value))


def cut(text: str, limit: int) -> str:
    """About `limit` characters: the start and the end, where errors and totals tend to be."""
    if len(text) <= limit:
        return text
    head, tail = limit - limit // 3, limit // 3
    note = f"\n[... cut: {len(text) - limit:,} of {len(text):,} characters left out ...]\n"
    return min(text, text[:head] + note + text[len(text) - tail :], key=len)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to add to an error, or nothing when no known name is near."""
    return "".join(f" Did you mean {near}?" for near in get_close_matches(name, list(known), 1))


def unfenced(text: str) -> str:
    return match[1] if (match := _FENCED.match(text)) else text


def digest(*values: object) -> str:
    try:
        encoded = msgspec.json.encode(values, order="deterministic")
    except UnicodeEncodeError:  # a lone surrogate, as in a file name that is not UTF-8
        encoded = ascii(values).encode()
    return hashlib.blake2b(encoded, digest_size=8).hexdigest()
