"""Records from JSON Lines, JSON and YAML, each with the line on which it starts."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeAlias

import yaml

from untildone.core.errors import SetupError
from untildone.tools.configfile import ODD_SPACE, likely_cause

Records: TypeAlias = Iterator[tuple[int, Any]]

DEEPEST = 50
MOST_VALUES = 100_000  # in one case; YAML's aliases can multiply a few lines into billions
_TOO_LARGE = f"A case may nest {DEEPEST} deep and hold {MOST_VALUES:,} values. Make this simpler."
_GAP = re.compile(r"(?:[\s,\ufeff\x1a]+|(?:#|//).*)*+")
_YAML_LAYOUT = re.compile(
    rf"^(?:[ -]|{ODD_SPACE})*+(?:[\w./-]++:(?: |{ODD_SPACE})*+)?", re.MULTILINE
)
_LIST_OPENING = re.compile(r'(?P<wrapped>\{\s*"cases"\s*:\s*)?\[')


class BadLine(SetupError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def json_records(text: str) -> Records:
    """One object after another, however they are spread over lines, or a list of them."""
    decoder = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_without_repeats)
    place, line, counted = _past_gap(text, 0), 1, 0
    if opening := _LIST_OPENING.match(text, place):
        place = opening.end()
        text = re.sub(r"\]\s*\}\Z" if opening["wrapped"] else r"\]\Z", "", text.rstrip())
    while (place := _past_gap(text, place)) < len(text):
        line, counted = line + text.count("\n", counted, place), place
        try:
            record, place = decoder.raw_decode(text, place)
        except json.JSONDecodeError as error:
            at = f"line {error.lineno}, column {error.colno}"
            cause = likely_cause(text, error.lineno)
            raise BadLine(line, f"This is not valid JSON: {error.msg} ({at}).{cause}") from None
        except RecursionError:
            raise BadLine(line, _TOO_LARGE) from None
        except (ValueError, ArithmeticError) as error:
            raise BadLine(line, str(error)) from None
        yield line, _within_limits(line, record)


def yaml_records(text: str) -> Records:
    """A list of cases, alone or under `cases`, or one case a document."""
    line = 1
    if re.search(ODD_SPACE, text):  # where YAML wants a space, it would silently read one as text
        text = _YAML_LAYOUT.sub(lambda layout: re.sub(ODD_SPACE, " ", layout[0]), text)
    try:
        loader = _LiteralLoader(text)
        while loader.check_node():
            for node in _case_nodes(loader.get_node()):
                line = node.start_mark.line + 1
                if (record := loader.construct_document(node)) is not None:
                    yield line, _within_limits(line, record)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        usual = " Indent with spaces, and put text with a colon or a # in quotes."
        hint = likely_cause(text, line) or usual
        raise BadLine(line, f"This is not valid YAML: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadLine(line, "YAML allows no control character. Remove it.") from None
    except RecursionError:
        raise BadLine(line, _TOO_LARGE) from None
    except (ValueError, ArithmeticError, LookupError) as error:
        raise BadLine(line, str(error)) from None


class _LiteralLoader(yaml.SafeLoader):
    """Only what JSON would take for a number or a truth value is one: `no` and 007 stay text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _kind, _pattern in {
    "null": r"null|~|",
    "bool": r"true|false|True|False",
    "int": r"0|-?[1-9][0-9]*",
    "float": r"-?(?:0|[1-9][0-9]*)\.[0-9]+",
    "merge": r"<<",
}.items():
    _LiteralLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_kind}", re.compile(rf"(?:{_pattern})\Z"), None
    )
# A decimal remembers that it was written 1.50.
_LiteralLoader.add_constructor("tag:yaml.org,2002:float", lambda _, node: Decimal(node.value))


def _case_nodes(root: yaml.Node | None) -> Iterator[yaml.Node]:
    if isinstance(root, yaml.MappingNode):
        listed = (value for key, value in root.value if str(key.value).lower() == "cases")
        root = next(listed, root)
    for node in root.value if isinstance(root, yaml.SequenceNode) else filter(None, [root]):
        keys = [key for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        seen = set()
        for key in keys:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                problem = f"{key.value} is given twice. Does a new case lack its dash?"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        yield node


def _past_gap(text: str, place: int) -> int:
    gap = _GAP.match(text, place)
    return gap.end() if gap else place


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f"{key} is given twice. Keep one, with a list if need be.")
        record[key] = value
    return record


def _within_limits(line: int, record: Any) -> Any:
    level, count = [record], 0
    for _ in range(DEEPEST):
        nested = [each for each in level if isinstance(each, dict | list)]
        if (count := count + sum(map(len, nested))) > MOST_VALUES:
            break
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return record
    raise BadLine(line, _TOO_LARGE)
