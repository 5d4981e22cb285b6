"""Reading a TOML file, or JSON with the comments and trailing commas that editors allow."""

import hashlib
import json
import os
import re
import tomllib
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.core.messages import Json

_MOST_BYTES = 5_000_000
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
        text = source.decode("utf-8-sig")
        config = json.loads(_strict_json(text)) if kind == "JSON" else tomllib.loads(text)
    except UnicodeDecodeError:
        raise SetupError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise SetupError(f"{name} is nested too deeply.") from None
    except ValueError as error:
        raise SetupError(f"{name} is not valid {kind}: {error}.") from None
    if not isinstance(config, dict):
        raise SetupError(f"{name} must hold one JSON object.")
    return path, config_hash(config), config


def config_hash(config: Json) -> str:
    """Of what it says, so white space, comments and the order of keys do not count."""
    return hashlib.sha256(json.dumps(config, sort_keys=True, default=str).encode()).hexdigest()


def _strict_json(text: str) -> str:
    def blank(match: re.Match[str]) -> str:  # errors keep their line and column
        return match[1] or re.sub(r"[^\n]", " ", match[0])

    return _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))
