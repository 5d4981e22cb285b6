"""One case of an eval: a task, what it starts with, and what grades it."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import msgspec

from untildone.checks import Command, Until, as_checks, restore_checks
from untildone.checks.tests import Tests
from untildone.core.checks import Check
from untildone.core.errors import SetupError
from untildone.core.events import CheckSpec
from untildone.core.messages import Value
from untildone.core.text import as_data
from untildone.evals import words
from untildone.evals.calls import Call, Mock, read_calls
from untildone.runtime.runtime import require_text

Match: TypeAlias = Literal["words", "exact", "numeric", "regex"]
Texts: TypeAlias = str | float | Iterable[str | float]
Calls: TypeAlias = str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]]
_T = TypeVar("_T")


class CaseSpec(Value, frozen=True):
    """A case as the journal keeps it."""

    task: str
    name: str = ""
    place: str = ""
    expect: tuple[str, ...] = ()
    match: Match = "words"
    tolerance: float = 0
    calls: tuple[Call, ...] = ()
    ordered: bool = False
    forbidden: tuple[Call, ...] = ()
    until: tuple[CheckSpec, ...] = ()
    files: dict[str, str] = {}
    protect: tuple[str, ...] = ()
    mocks: tuple[Mock, ...] = ()
    single_turn: bool = False


class Case:
    """A task, and what has to hold once the agent is done. The agent sees only the task.

    Args:
        expect: Text that the answer must contain as whole words or numbers, letter case aside.
            Of a list, it must contain each.
        match: How `expect` is compared: "words", "exact", "numeric" (the answer's last number,
            within `tolerance`) or "regex".
        calls: Tool calls that must be made, each like "add", "add(a=1)" or {"add": {"a": 1}}.
        ordered: Whether they must come in that order.
        forbidden: Tool calls that must not be made.
        until: Ordinary checks: criteria for a judge, `Command`s and functions.
        check: Shell commands that must succeed in the workspace.
        tests: A command that runs the workspace's tests, which grade the work as `Tests` does.
        files: What the workspace starts with, as text by path.
        protect: Globs of files that the agent must not change.
        mocks: Results by tool name, given in place of running those tools.
        single_turn: Grade the model's first reply, and run no tool.
    """

    def __init__(
        self,
        task: str,
        expect: Texts = (),
        *,
        match: Match = "words",
        tolerance: float = 0,
        calls: Calls = (),
        ordered: bool = False,
        forbidden: Calls = (),
        until: Until = (),
        check: Texts = (),
        tests: Texts = (),
        files: Mapping[str, str] | None = None,
        protect: Texts = (),
        mocks: Mapping[str, Any] | Iterable[Mapping[str, Any]] = (),
        single_turn: bool = False,
        name: str = "",
    ) -> None:
        require_text(task, "task")
        self.task = task
        self.name = name
        self.place = ""  # the file and line that it was read from
        self.expect = _texts(expect, "expect")
        self.match = match
        self.tolerance = tolerance
        self.calls = _calls(calls, "calls")
        self.ordered = ordered
        self.forbidden = _calls(forbidden, "forbidden")
        self.until: tuple[Check, ...] = (
            *map(Tests, _texts(tests, "tests")),
            *map(Command, _texts(check, "check")),
            *as_checks(until),
        )
        self.files = _files(files or {})
        self.protect = _texts(protect, "protect")
        self.mocks = _mocks(mocks)
        self.single_turn = single_turn
        self._require_comparable()

    def __repr__(self) -> str:
        return f"Case({self.name or self.task!r})"

    @property
    def is_graded(self) -> bool:
        return bool(self.expect or self.calls or self.forbidden or self.until)

    @property
    def spec(self) -> CaseSpec:
        fields = {**vars(self), "until": [check.spec for check in self.until]}
        return msgspec.convert(as_data(fields), CaseSpec, strict=False)

    @classmethod
    def restore(cls, spec: CaseSpec, known: Sequence[Check] = ()) -> "Case":
        """Checks that are Python code are looked for among the `known` ones."""
        case = cls(spec.task)
        vars(case).update(msgspec.structs.asdict(spec), until=restore_checks(spec.until, known))
        return case

    def _require_comparable(self) -> None:
        if self.match not in get_args(Match):
            known = ", ".join(get_args(Match))
            raise SetupError(f"match is {self.match!r}. Make it one of: {known}.")
        if not 0 <= self.tolerance < math.inf or (self.tolerance and self.match != "numeric"):
            raise SetupError("tolerance is a number from 0 up, and needs match to be numeric.")
        if self.match in ("exact", "numeric") and len(self.expect) > 1:
            raise SetupError(f"With match {self.match}, expect is one value and not a list.")
        for expected in self.expect:
            if self.match == "numeric" and words.as_number(expected) is None:
                raise SetupError(f"With match numeric, expect is a number and not {expected!r}.")
            if self.match == "regex":
                try:
                    re.compile(expected)
                except (re.error, OverflowError, RecursionError) as error:
                    raise SetupError(f"expect is no regular expression: {error}.") from None


def as_text(value: object, field: str) -> str:
    if value is None or (isinstance(value, Iterable) and not isinstance(value, str)):
        raise SetupError(f"{field} has to be text, not {value!r:.60}. Put it in quotes.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _several(given: Any) -> list[Any]:
    alone = isinstance(given, str | Mapping) or not isinstance(given, Iterable)
    return [given] if alone else list(given)


def _texts(given: Texts, field: str) -> tuple[str, ...]:
    texts = tuple(as_text(each, field).strip() for each in _several(given))
    if not all(texts):
        raise SetupError(f"{field} has an empty text. Fill it in, or leave it out.")
    return texts


def _calls(given: Calls, field: str) -> tuple[Call, ...]:
    def spelled_out(call: Any) -> Any:
        if isinstance(call, Mapping) and len(call) == 1 and "name" not in call:
            [(name, arguments)] = call.items()
            call = {"name": name, "arguments": arguments or {}}
        named = isinstance(call, Mapping) and isinstance(call.get("name"), str)
        return {**call, "name": _composed(call["name"])} if named else call

    example = 'search, add(a=1, unit="cm")'
    calls: list[Any] = []
    try:
        for each in _several(given):
            calls += read_calls(_composed(each)) if isinstance(each, str) else [spelled_out(each)]
    except ValueError as error:
        cause = str(error) or "a bracket or a quote is not closed"
        raise SetupError(f"{field} cannot be read: {cause}. Write it like {example}.") from None
    return _converted(calls, Call, field, example)


def _composed(text: str) -> str:
    """macOS can save an accent as a character of its own."""
    return unicodedata.normalize("NFC", text)


def _mocks(given: Any) -> tuple[Mock, ...]:
    if isinstance(given, Mapping):
        given = [{"name": name, "result": result} for name, result in given.items()]
    return _converted(_several(given), Mock, "mocks", '{"weather": "Sunny"}')


def _converted(items: list[Any], kind: type[_T], field: str, example: str) -> tuple[_T, ...]:
    try:
        encoded = (msgspec.json.Encoder(decimal_format="number").encode(each) for each in items)
        return tuple(msgspec.json.decode(each, type=kind) for each in encoded)
    except (msgspec.MsgspecError, TypeError, ValueError) as error:
        raise SetupError(f"{field} cannot be read: {error}. Write it like {example}.") from None


def _files(given: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise SetupError('files gives text by path. Write it like {"notes.txt": "Hello"}.')
    files = {}
    for name, text in given.items():
        path = PurePosixPath(as_text(name, "A file's name").replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in str(path):
            raise SetupError(f"The file {name!r} is not inside the workspace. Use a relative path.")
        files[str(path)] = as_text("" if text is None else text, f"The file {path}")
    for name in files:
        if folder := next((p for p in PurePosixPath(name).parents if str(p) in files), None):
            raise SetupError(f"{folder} is both a file and the folder of {name}. Rename one.")
    return files
