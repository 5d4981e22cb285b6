"""The keys that this process knows, so that no text it stores or shows can carry one."""

import os
import re

MARK = "[key removed]"
_SHORTEST_KEY = 8
# Local servers take stand-ins such as "placeholder" or "not-needed", which turn up in any code.
# Three words or more may be a passphrase, unless one of them is "key".
_ORDINARY = re.compile(
    r"(?!sk-)(?=.{,17}$)(?:[A-Z]?[a-z]+|[A-Z]+)(?:[-_ ][A-Za-z]+)?"
    r"|(?=.{,17}$)(?=.*(?i:key))[A-Za-z]+(?:[-_ ][A-Za-z]+){2,}|123456789?0?"
)
_keys: tuple[str, ...] = ()


def remember(key: str) -> None:
    global _keys
    if len(key) >= _SHORTEST_KEY and key not in _keys and not _ORDINARY.fullmatch(key):
        _keys = (*_keys, key)


def remember_environment() -> None:
    """For a command that shows a run's files, and connects to no model."""
    for name, value in os.environ.items():
        if name.endswith("_API_KEY"):
            remember(value.strip())


def any_known() -> bool:
    return bool(_keys)


def found_in(text: str) -> bool:
    return any(key in text for key in _keys)


def marks_in(content: bytes) -> int:
    return content.replace(b"\0", b"").count(MARK.encode())  # UTF-16 has a NUL beside each letter


def redact(text: str) -> str:
    for key in _keys:
        text = text.replace(key, MARK)
    return text


class Redactor:
    """Redacts a text that comes in pieces, by holding back what may be the start of a key."""

    def __init__(self) -> None:
        self.held = ""

    def feed(self, piece: str) -> str:
        text = redact(self.held + piece)
        cut = len(text)
        for key in _keys:
            start = text.find(key[0], max(0, len(text) - len(key) + 1))
            while start >= 0 and not key.startswith(text[start:]):
                start = text.find(key[0], start + 1)
            cut = cut if start < 0 else min(cut, start)
        self.held = text[cut:]
        return text[:cut]
