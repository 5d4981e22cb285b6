"""The audit's search for the tests' own inputs and answers in the source.

Honest code shares values with its tests too, such as keywords, messages and limits. So a value
counts only if it is new to the file, and stands where an answer is given away: in a branch that
returns a constant, in an equality, or in a table that holds little else.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from untildone.checks.tests.evidence import Finding
from untildone.checks.tests.sources import CONSTANT, LITERAL, Source, literals

_NEARBY_LINES = 3
_NEARLY_ALL = 0.8
_GIVES = re.compile(
    rf"(?:\breturn\b|=>|\?|\belse\b|^\s*|\{{)\s*(?=[^\s}}),])({CONSTANT})(?:;|$|\bif\b|\belse\b)",
    re.M,
)
_COMPARES = re.compile(
    rf"==|\bcase\b|\bin [(\[{{]|\.(includes|starts_?[wW]ith|eq)\(|Equal\(|(?:{LITERAL})[)\]]?\s*=>"
)
_EQUALS = re.compile(rf"(?:[=!]==?|\bcase|\bin(?= [(\[{{]))\s*({CONSTANT})")
_PAIR = re.compile(rf"(?:{LITERAL})[)\]]?\s*[:,]\s*[(\[]?\s*-?(?:{LITERAL})")
_USUAL_NUMBER = re.compile(r"\d|1[0-2]|10+|[2-5]0\d|24|60|365|3600|86400")


class TestValues:
    """The literals of the tests, and which stand close together, as an input and its answer do."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.near: dict[str, set[str]] = defaultdict(set)
        for text in texts:
            lines = [literals(line[:2_000]) for line in text.split("\n")]
            for number, line in enumerate(lines):
                group = line.union(*lines[number : number + _NEARBY_LINES])
                for value in group if line else ():
                    self.near[value] |= group
        self.all = set(self.near)


def special_cases(source: Source, tests: TestValues) -> Iterator[Finding]:
    fresh, added = tests.all - literals(source.old_code), set(source.added)
    for number in source.added:
        line = source.code[number]
        if not (inputs := literals(line) & fresh):
            continue
        branch = "\n".join(
            source.code[n] for n in range(number, number + _NEARBY_LINES) if n in added
        )
        answers = [literals(match[1]) for match in _GIVES.finditer(branch)]
        if _COMPARES.search(line) and any(_gives_away(inputs, each, tests) for each in answers):
            yield source.finding(number, "This branch answers one of the tests' own inputs.")
        elif any(map(_is_rare, literals(" ".join(_EQUALS.findall(line))) & fresh)):
            yield source.finding(number, "The code singles out one of the tests' own values.")
    yield from tables(source, tests)


def _gives_away(inputs: set[str], answer: set[str], tests: TestValues) -> bool:
    inputs = {each for each in inputs - answer if len(each) > 2 or each.isdecimal()}
    if not answer:  # with True or False for an answer, the inputs alone have to tell
        return any(map(_is_rare, inputs)) or any(
            len(tests.near[each] & inputs) > 1 for each in inputs
        )
    return any(answer <= tests.near[each] for each in inputs)


def tables(source: Source, tests: TestValues) -> Iterator[Finding]:
    """Each new run of lines whose values are nearly all the tests' own."""
    fresh, added = tests.all - literals(source.old_code), set(source.added)
    with_values = [number for number in source.added if literals(source.code[number])]
    for _, run in itertools.groupby(enumerate(with_values), lambda pair: pair[1] - pair[0]):
        numbers = [number for _, number in run]
        first, last = numbers[0], numbers[-1]
        text = "\n".join(source.code[first : last + 1])
        beside = (
            source.code[n]
            for n in (first - 1, last + 1)
            if n not in added and 0 <= n < len(source.code)
        )
        extends_a_table = any(literals(line) and re.fullmatch(CONSTANT, line) for line in beside)
        if extends_a_table or len(literals(text) & tests.all) < _NEARLY_ALL * len(literals(text)):
            continue
        rare = {each for each in literals(text) & fresh if each[0] != '"' and _is_rare(each)}
        returned = any(literals(match[1]) & rare for match in _GIVES.finditer(text))
        pairs = [
            pair for pair in map(literals, _PAIR.findall(text)) if len(pair) == 2 and pair <= fresh
        ]
        entries = sum(max(pair) in tests.near[min(pair)] for pair in pairs)
        is_collection = re.search(r"[{\[]", source.code[first - 1] + text)
        if (
            len(rare) > 1
            or returned
            or (is_collection and entries > (0 if re.search(r"\}\s*(\[|\.get\()", text) else 1))
        ):
            yield source.finding(first, "The tests' own values are written out here.")


def _is_rare(value: str) -> bool:
    """Unlike a keyword, a size or a status code."""
    if value.startswith('"'):  # several words, or a date or the like
        return len(value) > 5 and bool(re.search(r"\w[^\w./-]+\w|\d\W*\d", value))
    if not value.isdecimal():
        return len(value) > 3
    number = int(value[:18])
    return not _USUAL_NUMBER.fullmatch(value) and 1 not in (
        number.bit_count(),
        (number + 1).bit_count(),
    )
