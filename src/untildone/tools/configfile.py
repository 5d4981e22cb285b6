"""Reading TOML, or JSON with comments and trailing commas, as editors and chats leave them."""

import hashlib
import json
import os
import re
import tomllib
import unicodedata
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.core.messages import Json

_MOST_BYTES = 5_000_000
# What a page or a word processor puts in the place of a space.
ODD_SPACE = "[\u00a0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000]"
FENCE = r"(?:`{3,}|~{3,})[ \w+-]*"
_OUTER_FENCES = re.compile(rf"\A(\s*+){FENCE}$|^{FENCE}(?=\s*+\Z)", re.MULTILINE)
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


def read_config(name: str | os.PathLike[str]) -> tuple[Path, str, Json]:
    """The file's full path, the hash of what it says, and that as data."""
    path = Path(name).expanduser().resolve()
    kind = "JSON" if path.suffix.lower() == ".json" else "TOML"
    try:
        with path.open("rb") as file:
            source = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise SetupError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
    if len(source) > _MOST_BYTES:
        raise SetupError(f"{name} is over {_MOST_BYTES / 1e6:g} MB, too large for a config.")
    try:
        text = as_typed(source.decode("utf-8-sig"))
        config = json.loads(_strict_json(text)) if kind == "JSON" else tomllib.loads(text)
    except UnicodeDecodeError:
        raise SetupError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise SetupError(f"{name} is nested too deeply.") from None
    except ValueError as error:
        line = re.search(r"line (\d+)", str(error))
        cause = likely_cause(text, int(line[1])) if line else ""
        raise SetupError(f"{name} is not valid {kind}: {error}.{cause}") from None
    if not isinstance(config, dict):
        raise SetupError(f"{name} must hold one JSON object.")
    return path, config_hash(config), config


def as_typed(text: str) -> str:
    """With plain line ends, and without a Markdown fence round it. Lines keep their numbers."""
    return _OUTER_FENCES.sub(r"\1", text.replace("\r\n", "\n").replace("\r", "\n"))


def likely_cause(text: str, line: int = 1) -> str:
    """A sentence to add to a parser's error, about what is hard to see on that line."""
    shown = "".join(text.split("\n")[line - 1 : line])
    if not text.strip():
        return " It is empty."
    if odd := re.search(ODD_SPACE, shown):
        name = unicodedata.name(odd[0]).lower()
        return f" It has a {name} (U+{ord(odd[0]):04X}) there. Type an ordinary space instead."
    if re.search(f"^{FENCE}$", text, re.MULTILINE):
        return " It has a Markdown fence. Keep only what is inside."
    if re.search("[\u2018\u2019\u201c\u201d]", shown):
        return " It has curly quotes there. Type straight ones."
    return ""


def require_plain_spaces(key: str, value: object) -> None:
    """For commands, globs and names, where an odd space would silently match nothing."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            require_plain_spaces(key, each)
    elif isinstance(value, str) and re.search(ODD_SPACE, value):
        raise SetupError(f"{key} is {value!r:.80}.{likely_cause(' '.join(value.splitlines()))}")


def config_hash(config: Json) -> str:
    """Of what it says, so white space, comments and the order of keys do not count."""
    return hashlib.sha256(json.dumps(config, sort_keys=True, default=str).encode()).hexdigest()


def _strict_json(text: str) -> str:
    def blank(match: re.Match[str]) -> str:  # errors keep their line and column
        return match[1] or re.sub(r"[^\n]", " ", match[0])

    return _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))
