"""Printing text that a model, tool or user wrote, so that it stays text."""

import re
import sys
from functools import cache

from rich.console import Console

from untildone.core import secrets
from untildone.core.budget import Usage
from untildone.core.text import counted

# Control characters but tab and line feed, and those that reorder text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", secrets.redact(text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(plain(text[: width * 8]).split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


@cache
def console(*, errors: bool = True) -> Console:
    """Standard error by default, which is where progress goes. It reads no markup."""
    return Console(stderr=errors, markup=False, highlight=False, emoji=False)


def can_prompt() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def spent(usage: Usage) -> str:
    about = "~" if usage.estimated else ""
    parts = [counted(usage.steps, "step"), f"{about}{usage.tokens:,} tokens"]
    return ", ".join([*parts, f"{about}${usage.usd:.4f}"] if usage.usd else parts)
