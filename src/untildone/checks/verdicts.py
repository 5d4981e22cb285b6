"""Reading a judge's verdict out of its reply. Where its meaning is in doubt, there is none."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from untildone.core.syntax import parse_python

_LONGEST = 50_000
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_DOUBT = re.compile(
    r"\b(not|never|cannot|unsure|uncertain|unclear|unmet|fails?|failed|however|but|actually|wait"
    r"|example|if|maybe|false|wrong)\b|n't\b",
    re.I,
)
_BRACES = re.compile(r""""(?:\\.|[^"\\])*"|(?<!\w)'(?:\\.|[^'\\\n])*'|[{}]""", re.S)


class Verdict(NamedTuple):
    met: bool
    feedback: str
    evidence: list[str]
    needs_user: bool


def read_verdict(reply: str, shown: str = "") -> Verdict | None:
    """`shown` is what the judge read. A verdict that it only copied from there is not its own."""
    prose = reply = re.sub(r"\A\s*<think>.*?</think>", "", reply[:_LONGEST], flags=re.S)
    verdicts = []
    for text, fields in _objects(reply):
        prose = prose.replace(text, "")
        met = _truth(fields.get("success_criteria_met"))
        if met is None:
            return None
        quotes = fields.get("evidence") or []
        quotes = [str(each) for each in (quotes if isinstance(quotes, list) else [quotes])]
        needs_user = bool(_truth(fields.get("user_input_needed")))
        if not (met and text in shown):
            verdicts.append(Verdict(met, str(fields.get("feedback") or ""), quotes, needs_user))
    if len({verdict.met for verdict in verdicts}) != 1 or (
        verdicts[-1].met and _DOUBT.search(prose)
    ):
        return None
    return verdicts[-1]


def _truth(value: object) -> bool | None:
    return _TRUTHS.get(str(value).strip().lower())


def _objects(reply: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object that has a verdict in it, with its text."""
    for start in [match.start() for match in re.finditer(r"""\{\s*["']""", reply)][:20]:
        depth = 0
        for token in _BRACES.finditer(reply, start):
            depth += (token[0] == "{") - (token[0] == "}")
            if depth == 0:
                fields = _parsed(reply[start : token.end()])
                if "success_criteria_met" in fields:
                    yield reply[start : token.end()], fields
                break


def _parsed(text: str) -> dict[str, Any]:
    """JSON, or Python's spelling of it. A key that is given twice leaves its meaning open."""
    if len(re.findall(r"""(?<!\\)["']success_criteria_met["']\s*:""", text, re.I)) > 1:
        return {"success_criteria_met": None}
    value: Any = None
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        try:
            value = json.loads(re.sub(r",(\s*\]?\s*\})\Z", r"\1", text), strict=False)
        except ValueError:
            value = ast.literal_eval(parse_python(text, "eval"))
    return (
        {str(key).lower(): each for key, each in value.items()} if isinstance(value, dict) else {}
    )
