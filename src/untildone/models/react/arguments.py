"""From the text after "Action Input:" to a tool's arguments."""

import contextlib
import re
import textwrap
from typing import Any

from untildone.core.messages import Json, ToolSpec
from untildone.core.text import as_json, cut
from untildone.models.react import keywords
from untildone.models.react.literals import (
    Argument,
    Cut,
    Unreadable,
    bracketed,
    call_arguments,
    literal,
    object_arguments,
)
from untildone.models.react.schemas import kind_of, kinds, resolved

_NOTHING = re.compile(
    r"[-\"'`(\[]*(?:none|null|nil|n/?a|no (?:input|arguments?)|)[\"'`)\].]*", re.I
)
_QUOTES = {'"': '"', "'": "'", "`": "`", "\u201c": "\u201d", "\u2018": "\u2019"}
_QUOTED_LINE = re.compile(r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')[ \t.]*(?:\n|\Z)""", re.S)
_STOP_REMNANT = re.compile(r"\n[*#\s]{0,6}Obs(?:e(?:r(?:v(?:a(?:t(?:i(?:on?)?)?)?)?)?)?)?\**\Z")
_BLOCK_MARK = re.compile(r"\"{3}|'{3}|^```", re.MULTILINE)
_NAMED_LINE = re.compile(r"[-* ]*(\w+) ?[:=] *(.*)")
_WRAPPERS = ("arguments", "args", "parameters", "action_input", "input")


class Signature:
    """Reads one tool's arguments. Its methods raise `Unreadable`, worded for the model."""

    def __init__(self, tool: ToolSpec) -> None:
        self._name, self._root = tool.name, tool.parameters
        self._schema = resolved(tool.parameters, tool.parameters)
        self.parameters: Json = self._schema.get("properties", {})
        self._required: list[str] = self._schema.get("required", [])
        candidates = self._required or list(self.parameters)
        self._sole = candidates[0] if len(candidates) == 1 else None

    def read_input(self, text: str) -> Json:
        """`text` runs to the end of the reply; where the input ends is found here."""
        start = text.lstrip()
        if opening := keywords.FENCE.match(start):
            closing = keywords.closing_fence(start, opening)
            inside = start[opening.end() + 1 : closing.start() if closing else None]
            return self._fenced(inside, opening["language"], closed=closing is not None)
        if structured := re.match(rf"`{{0,3}}(?:json)? ?(?=\{{|{re.escape(self._name)}\()", start):
            return self._structured(start[structured.end() :])
        if quoted := _QUOTED_LINE.match(start):
            return self._plain(quoted[1])
        return self._plain(_bare(text))

    def read_call(self, text: str) -> Json:
        """`text` starts at the bracket that follows the tool's name."""
        inside = bracketed(text)[1:-1].strip()
        if inside.startswith("{"):
            return self._structured(inside)
        try:
            return self._fitted(call_arguments(inside))
        except Unreadable:
            if re.match(r"\w+ ?=(?!=)", inside) or _QUOTED_LINE.match(inside.partition(",")[0]):
                raise
            return self._plain(inside)

    def _fenced(self, inside: str, language: str, *, closed: bool) -> Json:
        start = inside.lstrip()
        if start.startswith(("{", f"{self._name}(")):
            try:
                return self._structured(start)
            except Unreadable:
                if language.lower() in ("", "json") or not self._takes_text():
                    raise
        if not closed:
            raise Cut
        if self._takes_text() and language.lower() != "json":
            return self._fitted([Argument(self._sole, textwrap.dedent(inside))])
        return self._plain(inside.strip())

    def _structured(self, text: str) -> Json:
        if not text.startswith("{"):
            return self.read_call(text[len(self._name) :])
        written = bracketed(text)
        given = object_arguments(written)
        if self.parameters and not any(each.name in self.parameters for each in given):
            for each in given:
                if each.name in _WRAPPERS and isinstance(each.value, dict):
                    return self._structured(as_json(each.value))
        return self._fitted(given + self._fenced_after(given, text[len(written) :].lstrip()))

    def _fenced_after(self, given: list[Argument], rest: str) -> list[Argument]:
        """A fence after the object holds the one argument that it lacks, such as a file's text."""
        missing = set(self._required) - {each.name for each in given}
        if len(missing) != 1 or not (opening := keywords.FENCE.match(rest)):
            return []
        # An indented fence is part of the text, as in a docstring.
        marks = list(re.finditer(rf"^{opening['fence']}.*", rest, re.MULTILINE))
        if len(marks) < 2:
            raise Cut
        if len(marks) > 2:  # it is unclear which one ends the text, and a guess could cut a file
            return []
        return [Argument(missing.pop(), rest[opening.end() + 1 : marks[1].start()])]

    def _plain(self, text: str) -> Json:
        if not text or not self.parameters or (not self._required and _NOTHING.fullmatch(text)):
            return self._fitted([])
        unquoted = _unquoted(text)
        if re.match(r'\{\s*"', unquoted):  # an object that was encoded twice
            with contextlib.suppress(Unreadable):
                return self._structured(unquoted)
        if (first := _NAMED_LINE.match(text)) and first[1] in self.parameters:
            with contextlib.suppress(Unreadable):
                return self._fitted(self._named(text))
        if self._sole is None:
            return self._fitted(call_arguments(bracketed(text)[1:-1] if text[0] in "[(" else text))
        if not self._takes_text() and text[0] == "[":
            return self._fitted([Argument(self._sole, literal(bracketed(text)))])
        value = unquoted if self._takes_text() else unquoted.partition("\n")[0]
        return self._fitted([Argument(self._sole, value)])

    def _named(self, text: str) -> list[Argument]:
        """Arguments as `a=1, b=2`, or on a line each."""
        try:
            return call_arguments(text)
        except Unreadable:
            lines = [_NAMED_LINE.fullmatch(line.rstrip(",")) for line in text.splitlines()]
            if len(lines) < 2 or not all(line and line[1] in self.parameters for line in lines):
                raise
            return [Argument(line[1], _unquoted(line[2])) for line in lines if line]

    def _takes_text(self) -> bool:
        allowed = kinds(self.parameters.get(self._sole or ""), self._root)
        return self._sole is not None and (not allowed or "string" in allowed)

    def _fitted(self, given: list[Argument]) -> Json:
        unnamed = iter(self.parameters)
        arguments: Json = {}
        for each in given:
            name = next(unnamed, None) if each.name is None else each.name
            if name is None or name in arguments:
                raise Unreadable("there are too many arguments")
            if name not in self.parameters and self._schema.get("additionalProperties") is False:
                raise Unreadable(f"there is no parameter {cut(name, 60)!r}")
            arguments[name] = self._converted(name, each)
        if missing := [name for name in self._required if name not in arguments]:
            raise Unreadable(f"it lacks {', '.join(missing)}")
        return arguments

    def _converted(self, name: str, given: Argument) -> Any:
        """The value in a type that the parameter takes. The tool checks the rest."""
        allowed, value = kinds(self.parameters.get(name), self._root), given.value
        if isinstance(value, str) and allowed and "string" not in allowed:
            with contextlib.suppress(Unreadable):
                value = literal(value.strip())
        kind = kind_of(value)
        if not allowed or kind in allowed or (kind == "integer" and "number" in allowed):
            return value
        if kind == "number" and "integer" in allowed and value.is_integer():
            return int(value)
        if kind in ("integer", "number") and "string" in allowed:
            return given.written or str(value)
        expected = " or ".join(sorted(allowed))
        raise Unreadable(f"{name} must be of type {expected}, not {cut(repr(given.value), 80)}")


def _bare(text: str) -> str:
    """Input with nothing around it ends at a keyword, unless that is in a string or a fence."""
    end, position = len(text), 0
    while True:
        keyword = keywords.AT_LINE_START.search(text, max(position, 1))
        while keyword and keyword[0][0] in " \t":  # indented, so part of some code
            keyword = keywords.AT_LINE_START.search(text, keyword.end())
        end = keyword.start() if keyword else len(text)
        while position <= end and (mark := _BLOCK_MARK.search(text, position, end)):
            if (closing := text.find(mark[0], mark.end())) < 0:
                raise Cut
            position = closing + len(mark[0])
        if position <= end:
            break
    value = _STOP_REMNANT.sub("", text[:end].rstrip())
    first, _, others = value.partition("\n")
    return value.strip() if first.strip() else textwrap.dedent(others).strip()


def _unquoted(text: str) -> str:
    """Without one pair of quotes that encloses all of it."""
    if _QUOTED_LINE.fullmatch(text) or (len(text) > 5 and text[:3] == text[-3:] in ('"""', "'''")):
        with contextlib.suppress(Unreadable):
            if isinstance(value := literal(text), str):
                return value
    if text.startswith('"') and text.count('"') - text.count('\\"') == 1:
        raise Cut
    closer = _QUOTES.get(text[:1])
    if closer is None or len(text) < 2 or not text.endswith(closer):
        return text
    if len(text) > 5 and text[:3] == text[-3:] == "```":
        return text[3:-3].strip()
    # In "a" or "b" the first quote is closed early; in "say "hi"" and 'it's' it is not.
    inside = text[1:-1]
    before, found, after = inside.partition(closer)
    closed_early = found and before[-1:] not in " (=" and not after[:1].isalnum()
    return text if closed_early and text[0] not in inside.replace(closer, "") else inside
