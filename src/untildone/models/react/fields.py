"""Finds the keywords of a reply, passing over those in think blocks and in code."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from untildone.models.react import keywords
from untildone.models.react.keywords import line_end, word_of

MOST_KEYWORDS = 100  # a model that has decided nothing by then is only rambling
_PROSE_FENCES = ("", "text", "txt", "plain", "plaintext", "markdown", "md", "react")
_FENCE_LINE = re.compile(r"\n[ \t]{0,12}(?:`{3,}|~{3,})(\w*)[ \t]*$", re.MULTILINE)


class Field(NamedTuple):
    word: str  # one of `keywords.WORDS`, or "thinking" for a think block that never ends
    thought: str  # the prose before it
    rest: str  # all that follows its keyword


def fields_of(text: str) -> Iterator[Field]:
    """The keywords in order. Text without any is given as one final answer."""
    thinking, text = _after_thinking(text)
    prose, wrapped = [thinking], False
    position = seen = inlined = 0
    run_on: Field | None = None  # a keyword in the middle of a thought counts as a last resort
    while position < len(text) and seen < MOST_KEYWORDS:
        end = line_end(text, position)
        if think := keywords.THINK.match(text, position):
            if not (closing := _think_end(text, think)):
                yield Field("thinking", "", "")
                return
            prose.append(text[think.end() : closing.start()].strip())
            text, position = text[: think.start()] + text[closing.end() :], think.start()
            continue
        if fence := keywords.FENCE.match(text, position):
            if wrapped or _wraps_keywords(text, fence):
                wrapped = not wrapped
            else:
                closing = keywords.closing_fence(text, fence)
                end = closing.end() if closing else len(text)
            position = end + 1
            continue
        if keyword := keywords.AT_LINE_START.match(text, position):
            seen, position = seen + 1, keyword.end()
            yield _field(keyword, prose, wrapped)
        if keyword is None or word_of(keyword) == "thought":
            if inlined < MOST_KEYWORDS and (inline := _inline_keyword(text, position, end)):
                inlined += 1
                field = _field(inline, [*prose, text[position : inline.start()]], wrapped)
                if field.word == "action" and input_of(field.rest) is not None:
                    yield field
                run_on = run_on or field
            prose.append(text[position:end].strip())
        position = end + 1
    if seen and run_on:
        yield run_on
    elif not seen and text.strip():
        yield Field("finalanswer", thinking, text)


def input_of(rest: str) -> str | None:
    """Given what follows "Action:", what follows its "Action Input:", if it has one."""
    first_line = rest[: line_end(rest, 0)]
    inline = keywords.ANYWHERE.search(first_line)
    if (
        inline
        and word_of(inline) == "actioninput"
        and not re.search("[{(]", first_line[: inline.start()])
    ):
        return _rest(inline, rest)
    later = keywords.AT_LINE_START.finditer(rest, len(first_line))
    following = next((each for each in later if word_of(each) != "thought"), None)
    return _rest(following, rest) if following and word_of(following) == "actioninput" else None


def _after_thinking(text: str) -> tuple[str, str]:
    """Some chat templates open the think block themselves, so only its end is in the reply."""
    if think := keywords.THINK.match(text := text.lstrip("\n")):
        start, end = think.end(), _think_end(text, think)
    else:
        start, end = 0, _lone_think_end(text)
    return (text[start : end.start()].strip(), text[end.end() :]) if end else ("", text)


def _lone_think_end(text: str) -> re.Match[str] | None:
    end = re.search("</think>", text)
    if end is None or re.search('<think>|```|"""', before := text[: end.start()]):
        return None
    after = text[end.end() :]
    if keywords.AT_LINE_START.match(after.lstrip()):
        return end
    return end if after.startswith("\n") and not keywords.AT_LINE_START.search(before) else None


def _think_end(text: str, think: re.Match[str]) -> re.Match[str] | None:
    return re.compile(f"</{think[1]}>", re.IGNORECASE).search(text, think.end())


def _wraps_keywords(text: str, fence: re.Match[str]) -> bool:
    first = keywords.AT_LINE_START.match(text[fence.end() : fence.end() + 80].lstrip())
    return first is not None and fence["language"].lower() in _PROSE_FENCES


def _inline_keyword(text: str, start: int, end: int) -> re.Match[str] | None:
    for keyword in keywords.ANYWHERE.finditer(text, start, end):
        before = text[max(start, keyword.start() - 8) : keyword.start()].rstrip()
        if word_of(keyword) in ("action", "finalanswer") and before[-1:] in ".!?":
            return keyword
    return None


def _field(keyword: re.Match[str], prose: list[str], wrapped: bool) -> Field:
    word, rest = word_of(keyword), _rest(keyword, keyword.string)
    if wrapped:
        rest = rest[: _wrapper_end(word, rest)]
    return Field(word, "\n".join(prose).strip(), rest)


def _rest(keyword: re.Match[str], text: str) -> str:
    rest = text[keyword.end() :]
    if keyword["unclosed"]:  # as in **Final Answer: 13**
        line, newline, others = rest.partition("\n")
        return line.rstrip().removesuffix(keyword["mark"]) + newline + others
    return rest


def _wrapper_end(word: str, rest: str) -> int:
    """Where the fence around the whole reply closes."""
    fences, inside = list(_FENCE_LINE.finditer(rest)), False
    if word == "finalanswer":
        return fences[-1].start() if len(fences) % 2 else len(rest)
    for fence in fences:
        introduced = rest[max(0, fence.start() - 8) : fence.start()].rstrip("* \n").endswith(":")
        if not (inside or fence[1] or introduced):
            return fence.start()
        inside = not inside
    return len(rest)
