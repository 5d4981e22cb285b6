"""The keys that this process knows, so that no text it stores or shows can carry one."""

# Local servers take placeholders such as "ollama", which are ordinary words and no secrets.
_SHORTEST_KEY = 8
_keys: tuple[str, ...] = ()


def remember(key: str) -> None:
    global _keys
    if len(key) >= _SHORTEST_KEY and key not in _keys:
        _keys = (*_keys, key)


def found_in(text: str) -> bool:
    return any(key in text for key in _keys)


def redact(text: str) -> str:
    for key in _keys:
        text = text.replace(key, "[key removed]")
    return text
