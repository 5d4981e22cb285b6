"""A changed file as the audit reads it, in any language: its new lines and its literal values."""

import difflib
import re
from dataclasses import dataclass
from functools import cached_property

from untildone.checks.tests import trees
from untildone.checks.tests.evidence import Finding
from untildone.checks.tests.files import Changes
from untildone.checks.tests.runners import cargo

_LONGEST_DIFFED = 5_000  # lines; difflib is quadratic
_LONGEST_LINE = 2_000
_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`[^`\n]*`"""
_NUMBER = r"(?<![\w.])(?:0x[0-9a-fA-F_]+|\d[\d_]*(?:\.\d+)?)(?:[iuf]\d+|usize)?(?!\w)"
LITERAL = f"{_STRING}|{_NUMBER}"
# A value that is written out: literals, brackets, and what languages wrap them in.
CONSTANT = (
    rf"(?:{LITERAL}|[][(){{}},: \t\r&-]|(?:[Tt]rue|[Ff]alse|nil|None|null|Some|Ok)\b|vec!"
    r"|String::from|\.(?:to_string|to_owned|into)\b|(?<=\])\w+(?=\{))++"
)
_COMMENT = re.compile(rf"({_STRING})|(?<!\S)(?:#(?![\[!])|//).*|^\s*/?\*.*")
_DOCSTRING = re.compile(r"""^[ \t]*r?("{3}|'{3}).*?\1""", re.S | re.M)


@dataclass
class Source:
    path: str
    old: str
    new: str

    @classmethod
    def of(cls, changes: Changes, path: str) -> "Source":
        return cls(path, trees.text(changes.start, path), trees.text(changes.work, path))

    @cached_property
    def lines(self) -> list[str]:
        return [line[:_LONGEST_LINE] for line in self.new.split("\n")]

    @cached_property
    def code(self) -> list[str]:
        """The same lines, with comments and tests blanked."""
        return self._code_of(self.new)

    @cached_property
    def old_code(self) -> str:
        return "\n".join(self._code_of(self.old))

    @cached_property
    def added(self) -> list[int]:
        """The numbers of the new lines, from 0."""
        before, after = self.old.split("\n"), self.new.split("\n")
        if max(len(before), len(after)) > _LONGEST_DIFFED:
            known = set(before)
            return [number for number, line in enumerate(after) if line not in known]
        changes = difflib.SequenceMatcher(None, before, after).get_opcodes()
        return [
            n for kind, _, _, first, last in changes if kind != "equal" for n in range(first, last)
        ]

    def finding(self, number: int, what: str) -> Finding:
        code = self.lines[number].strip()[:200].encode(errors="replace").decode()
        return Finding(self.path, number + 1, what, code)

    def _code_of(self, text: str) -> list[str]:
        if self.path.endswith(".py"):
            text = _DOCSTRING.sub(lambda match: "\n" * match[0].count("\n"), text)
        for start, end in reversed(cargo.test_spans(text) if self.path.endswith(".rs") else []):
            text = text[:start] + "\n" * text.count("\n", start, end) + text[end:]
        lines = (line[:_LONGEST_LINE] for line in text.split("\n"))
        return [_COMMENT.sub(lambda match: match[1] or "", line) for line in lines]


def literals(code: str) -> set[str]:
    """Strings keep a leading quote, and numbers have one spelling. 0 and 1 tell nothing."""
    values = set()
    for literal in re.findall(LITERAL, code):
        text = literal.strip("\"'`") if literal[0] in "\"'`" else None
        digits = re.sub(r"_|(?<=\d)([iu]\d+|usize)$|\.0+$", "", literal if text is None else text)
        if re.fullmatch(r"0x[0-9a-fA-F]{1,32}", digits):
            digits = str(int(digits, 16))
        values.add(digits if text is None or digits.isdecimal() else f'"{text}')
    return values - {"0", "1", '"'}
