"""How models write ReAct's keywords, think blocks and fences."""

import re

WORDS = ("thought", "action", "actioninput", "observation", "finalanswer")
_COLON = "[:\N{FULLWIDTH COLON}]"
_LEAD = r"[ \t]{0,12}(?:(?:#{1,6}|[-*>]|\d{1,2}[.)])[ \t]{1,3})?"
_KEYWORD = (
    r"(?P<mark>\*{1,3}|_{1,2}|`|)"
    r"(?P<word>thought|action[ _]?input|action|observation|final[ _]?answer)(?: ?\d{1,3})?"
    rf"(?:(?P=mark) ?{_COLON}| ?{_COLON}(?P=mark)|(?P<unclosed> ?{_COLON}))"
)
_FLAGS = re.IGNORECASE | re.MULTILINE | re.ASCII

AT_LINE_START = re.compile(f"^{_LEAD}{_KEYWORD}", _FLAGS)
ANYWHERE = re.compile(rf"(?<![\w*`]){_KEYWORD}", _FLAGS)
THINK = re.compile(r"[ \t]{0,12}<(think|thinking|reasoning)>", _FLAGS)
FENCE = re.compile(r"[ \t]{0,12}(?P<fence>`{3,}|~{3,})(?P<language>[\w+#.-]*)[ \t]*$", _FLAGS)
NO_TOOL = re.compile(r"[\W_]*+(?:(?:none|null|nothing|n/?a|no (?:action|tool)s?)\b|\Z)", re.I)
_DECORATION = re.compile(r"[\s\d#*_`>.)-]")


def word_of(match: re.Match[str]) -> str:
    """One of `WORDS`."""
    return re.sub("[ _]", "", match["word"].lower())


def may_become_keyword(head: str) -> bool:
    """Whether a line that starts so could yet turn out to open with a keyword or a think tag."""
    letters = _DECORATION.sub("", head.lower())
    return any(word.startswith(letters) for word in (*WORDS, "<thinking", "<reasoning"))


def line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def closing_fence(text: str, opening: re.Match[str]) -> re.Match[str] | None:
    """The line that closes a fence. Fences inside it that name a language are passed over."""
    fence, depth = opening["fence"], 1
    lines = re.compile(rf"\n[ \t]{{0,12}}{fence}{fence[0]}*([\w+#.-]*)[ \t]*$", re.MULTILINE)
    for line in lines.finditer(text, opening.end()):
        depth += 1 if line[1] else -1
        if depth == 0:
            return line
    return None
