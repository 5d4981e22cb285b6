"""Finding text in an answer as whole words and numbers: 3 is not in 13, 3.5, -3 or 3,000."""

import re
import unicodedata
from decimal import Decimal

# Scripts that put no space between words, so that each character has to count as one.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W_{_UNSPACED}]"
_MORE_OF_A_WORD = rf"(?:_*{_LETTER}|(?<=\d)\.\d|'t\b)"  # a_b, v1.2, can't
_TOKEN = re.compile(
    rf"""
      (?<![\d/]) \d++/\d++ (?!/)                      # a fraction, but no date
    | (?P<number>
        (?>
          (?: (?<!{_LETTER}) (?<![-)\]]) - )?         # a sign, but no range or subtraction
          (?: (?: [1-9]\d{{0,2}} (?:,\d{{3}})+ (?!\d) | 0 | (?!0)\d+ ) (?:\.\d+)?
            | (?<![\w.]) \.\d+ )
          (?: e[-+]?\d{{1,3}} )?
        ) (?!{_MORE_OF_A_WORD})
      )
    | {_LETTER}{_MORE_OF_A_WORD}*+
    | \S
    """,
    re.VERBOSE,
)
_PLAINER = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2212", "''\"\"----", "\u00ad\u200b\ufeff"
) | {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # full-width letters and digits
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d\d?|\d{4,}))")


def contains(answer: str, expected: str) -> bool:
    """Letter case and white space aside, and with numbers compared by their value."""
    found = _tokens(answer)
    for wanted in (_tokens(expected), _tokens(_with_decimal_point(expected))):
        places = (place for place, token in enumerate(found) if [token] == wanted[:1])
        if any(found[place : place + len(wanted)] == wanted for place in places):
            return True
    return False


def numbers(text: str) -> list[Decimal]:
    return [token for token in _tokens(text) if isinstance(token, Decimal)]


def as_number(text: str) -> Decimal | None:
    """The value of a text that is one number and nothing else."""
    match _tokens(_with_decimal_point(text)):
        case [Decimal() as number]:
            return number
    return None


def _with_decimal_point(text: str) -> str:
    """Many spreadsheets save 3.5 as 3,5. Three digits after a comma are taken for thousands."""
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def _tokens(text: str) -> list[str | Decimal]:
    plain = unicodedata.normalize("NFC", text.casefold()).translate(_PLAINER)
    return [
        Decimal(token[0].replace(",", "")) if token["number"] else token[0]
        for token in _TOKEN.finditer(plain)
    ]
