"""Typed answers: the schema that a model is given, and the reading of what it wrote."""

import contextlib
import json
import re
from collections.abc import AsyncGenerator
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json

from untildone.core.errors import SetupError
from untildone.core.events import Delta, Event, Partial, Replied, Voided
from untildone.core.signature import UntitledSchema, faults_of
from untildone.core.text import unfenced

_BRACKET = re.compile(r"[{\[]")
_OPENING = re.compile(r'(?:\[\s*)*\{\s*"|\[\s*"')  # what prose does not look like
_MOST_BRACKETS = 100


class OutputType:
    def __init__(self, kind: Any) -> None:
        self.name: str = getattr(kind, "__name__", repr(kind))
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema = self._adapter.json_schema(schema_generator=UntitledSchema)
        except PydanticUserError as error:
            raise SetupError(f"{self.name} cannot be an output. Use a pydantic model.") from error
        named = self.schema.get("$defs", {})
        kinds = [
            named.get(member.get("$ref", "").rpartition("/")[2], member).get("type")
            for member in self.schema.get("anyOf", [self.schema])
        ]
        self._takes_text = "string" in kinds
        self._has_fields = any(kind in ("object", "array", None) for kind in kinds)

    def read(self, answer: str) -> Any:
        text = unfenced(answer).strip()
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            if error.errors()[0]["type"] == "json_invalid":
                return self._read_prose(answer, error)
            if self._takes_text and not (self._has_fields and text.startswith(("{", "["))):
                return self._adapter.validate_python(answer.strip())  # such as a number
            raise

    def _read_prose(self, answer: str, error: ValidationError) -> Any:
        """The one value in it that fits. Of two that differ, none is taken on a guess."""
        fitting = []
        for piece in _json_in(answer) if self._has_fields else ():
            try:
                fitting.append(self._adapter.validate_json(piece))
            except ValidationError as fault:
                error = fault
        if fitting and all(value == fitting[0] for value in fitting):
            return fitting[0]
        if self._takes_text and not (self._has_fields and _OPENING.match(unfenced(answer).strip())):
            return self._adapter.validate_python(answer.strip())  # text without its quotes
        raise error

    def problem(self, answer: str) -> str | None:
        try:
            self.read(answer)
        except ValidationError as error:
            faults = "; ".join(faults_of(error)[:10])
            return f"Your answer does not fit the schema. {faults}. Answer with only the JSON."
        except Exception as error:  # from a validator of the user's own
            return f"Your answer could not be read: {type(error).__name__}: {error}. Answer again."
        return None


def _json_in(text: str) -> list[str]:
    """The objects and lists in a text. A broken one gives none, lest a part pass for the whole."""
    found: list[str] = []
    place = 0
    for _ in range(_MOST_BRACKETS):
        if not (bracket := _BRACKET.search(text, place)):
            return found
        try:
            _, place = json.JSONDecoder().raw_decode(text, bracket.start())
            found.append(text[bracket.start() : place])
        except (ValueError, RecursionError):
            if _OPENING.match(text, bracket.start()):
                break
            place = bracket.end()
    return []


async def with_partials(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    """After each piece of the run's own answer that adds to it, the value so far."""
    run, text, parsed, shown = "", "", 0, None
    async with contextlib.aclosing(events):
        async for event in events:
            yield event
            run = run or event.run
            if event.run != run:
                continue
            if isinstance(event, Replied | Voided):
                text, parsed, shown = "", 0, None
            elif isinstance(event, Delta) and not event.thought:
                text += event.text
                # A long answer is parsed less often, which keeps the work linear.
                if len(text) > parsed * 1.005 and (
                    start := _OPENING.search(text) or _BRACKET.match(text)
                ):
                    with contextlib.suppress(ValueError):
                        parsed = len(text)
                        value = from_json(text[start.start() :], allow_partial="trailing-strings")
                        if value != shown:
                            shown = value
                            yield Partial(value, run=run, seq=event.seq, at=event.at)
