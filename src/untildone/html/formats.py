"""Numbers, times and data as a reader wants to see them."""

import itertools
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from markupsafe import Markup

from untildone.core.budget import Usage
from untildone.core.messages import Json

# Control characters but tab and line ends, and those that hide or reorder text.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069]")
# A terminal's codes for colours, the cursor and links.
_CODES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|[()][0-B])")
_HUNK = re.compile(r"@@ -[\d,]+ \+(\d{1,9})")
_LONGEST_GIST = 160


def count(number: float) -> str:
    return f"{number:,.0f}"


def usd(amount: float | None) -> str:
    if amount is None:
        return "\N{EN DASH}"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def cost(usage: Usage) -> str:
    return ("~" if usage.estimated and usage.usd else "") + usd(usage.usd)


def tokens(usage: Usage) -> str:
    return ("~" if usage.estimated else "") + count(usage.tokens)


def percent(share: float) -> str:
    return f"{share:.0%}"


def duration(seconds: float) -> str:
    if round(seconds, 1) < 10:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "min"), (0 if hours else seconds, "s")]
    return " ".join(f"{amount} {unit}" for amount, unit in parts if amount)


def moment(timestamp: float) -> Markup:
    at = datetime.fromtimestamp(timestamp, UTC)
    element = Markup('<time datetime="{}">{}</time>')
    return element.format(at.isoformat(timespec="seconds"), f"{at:%Y-%m-%d %H:%M} UTC")


def indented_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def gist(arguments: Json) -> str:
    """A call's arguments in one short line."""
    values = itertools.islice(_leaves(arguments), _LONGEST_GIST)
    line = " ".join(", ".join(value[: _LONGEST_GIST * 4] for value in values).split())
    return line if len(line) <= _LONGEST_GIST else f"{line[:_LONGEST_GIST]}…"


def _leaves(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case dict(inner):
                waiting += reversed(inner.values())
            case list(inner):
                waiting += reversed(inner)
            case leaf:
                yield leaf if isinstance(leaf, str) else indented_json(leaf)


def visible(text: str) -> str:
    """The text with unseen characters spelt out, so that what is approved is what was read."""
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def output(text: str) -> str:
    """What a program printed, without the codes that were meant for a terminal."""
    return visible(_CODES.sub("", text))


class DiffLine(NamedTuple):
    kind: str  # "head", "plus", "minus" or nothing
    number: int | None  # in the new file
    text: str


def diff_lines(diff: str) -> list[DiffLine]:
    lines, number = [], None
    for line in diff.rstrip("\n").split("\n"):
        if line.startswith(("@@", "diff ")):
            number = int(hunk[1]) if (hunk := _HUNK.match(line)) else None
            lines.append(DiffLine("head", None, line))
        elif number is None and line.startswith(("+++ ", "--- ")):
            lines.append(DiffLine("head", None, line))
        else:
            counted = number is not None and line.startswith(("+", " "))
            kind = {"+": "plus", "-": "minus"}.get(line[:1], "")
            lines.append(DiffLine(kind, number if counted else None, line))
            number = number and number + counted
    return lines
