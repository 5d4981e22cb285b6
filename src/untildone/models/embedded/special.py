"""Keeps outside text from becoming control tokens, such as the one that ends a turn."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from untildone.core.errors import ModelError
from untildone.core.text import digest
from untildone.home import cache_folder

T = TypeVar("T")
_BREAK = "\N{ZERO WIDTH SPACE}"


class SpecialTokens:
    def __init__(self, tokens: Sequence[str]) -> None:
        self._broken = {token[0] + _BREAK + token[1:]: token for token in tokens}
        either = "|".join(map(re.escape, tokens)) or "(?!)"
        self._start = re.compile(f"(?={either}).")
        self._mendable = re.compile("|".join(map(re.escape, self._broken)) or "(?!)")

    def neutralised(self, value: T) -> T:
        """With an invisible break in each special token, in all the text that `value` holds."""
        changed: T = _each_text(value, lambda text: self._start.sub(rf"\g<0>{_BREAK}", text))
        return changed

    def restored(self, value: T) -> T:
        """Without those breaks, so that text which the model copies stays as it was."""

        def mend(text: str) -> str:
            return self._mendable.sub(lambda found: self._broken[found[0]], text)

        changed: T = _each_text(value, mend)
        return changed


def identity(model: Path) -> str:
    status = model.stat()
    return digest(str(model.resolve()), status.st_size, status.st_mtime_ns)


def special_tokens(model: Path) -> SpecialTokens:
    """Reading a vocabulary takes seconds, so the result is kept."""
    kept = cache_folder() / "tokens" / f"{identity(model)}.json"
    try:
        return SpecialTokens(msgspec.json.decode(kept.read_bytes(), type=list[str]))
    except (OSError, msgspec.MsgspecError):
        tokens = _read(model)
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(msgspec.json.encode(tokens))
        return SpecialTokens(tokens)


def _read(model: Path) -> list[str]:
    import gguf

    try:
        fields = gguf.GGUFReader(model).fields
        tokens = fields["tokenizer.ggml.tokens"]
        kinds = fields["tokenizer.ggml.token_type"].contents()
    except (ValueError, LookupError, OverflowError) as error:
        raise ModelError(
            f"{model} is no whole GGUF language model. Delete it and get it again."
        ) from error
    special = (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
    found: list[str] = [tokens.contents(n) for n, kind in enumerate(kinds) if kind in special]
    # Some vocabularies count runs of spaces among these.
    return [token for token in found if re.fullmatch(r"[<\[].+[>\]]", token)]


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case msgspec.Struct():
            return type(value)(**_each_text(structs.asdict(value), change))
        case dict():
            return {_each_text(k, change): _each_text(v, change) for k, v in value.items()}
        case list() | tuple():
            return type(value)(_each_text(item, change) for item in value)
    return value
