"""Streams a reply's thought and answer as they come, without its keywords or its action."""

from typing import Literal

from untildone.core.events import Delta, Live, Voided
from untildone.core.protocols import Emit
from untildone.models.react import keywords

Part = Literal["unmarked", "thought", "action", "answer"]
_LONGEST_HEAD = 48


class Narrator:
    """An `Emit` for the inner model. What it passes on does not depend on where chunks break."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._restart()

    def _restart(self) -> None:
        self.answered = False  # whether any of the answer has been passed on
        self._part: Part = "unmarked"
        self._head: str | None = ""  # the start of a line, held until it is known to be no keyword
        self._action = ""  # its start, which may say that there is none
        self._think_end: str | None = None
        self._tail = ""  # within a think block, what may be the start of its closing tag
        self._space: str | None = None  # held until more text follows; None at a part's start

    def __call__(self, event: Live) -> None:
        if isinstance(event, Delta) and not event.thought:
            self._feed(event.text)
            return
        if isinstance(event, Voided):
            self._restart()
        self._emit(event)

    def close(self) -> None:
        if self._head:
            self._settle(self._head)

    def _feed(self, text: str) -> None:
        position = 0
        while position < len(text):
            if self._think_end:
                position += self._think(text[position:], self._think_end)
            elif self._head is None:
                end = len(text) if self._part == "answer" else keywords.line_end(text, position)
                self._say(text[position : end + 1])
                self._head = "" if end < len(text) else None
                position = end + 1
            else:
                self._head += text[position]
                position += 1
                if self._head.endswith("\n") or not self._undecided(self._head):
                    self._settle(self._head)

    def _undecided(self, head: str) -> bool:
        if len(head) > _LONGEST_HEAD or keywords.THINK.match(head):
            return False
        if keyword := keywords.AT_LINE_START.match(head):
            return bool(keyword["unclosed"]) and keyword["mark"].startswith(head[keyword.end() :])
        return keywords.may_become_keyword(head) or keywords.FENCE.match(head) is not None

    def _settle(self, head: str) -> None:
        self._head = "" if head.endswith("\n") else None
        if think := keywords.THINK.match(head):
            self._think_end, self._space = f"</{think[1]}>", None
        elif keyword := keywords.AT_LINE_START.match(head):
            word = keywords.word_of(keyword)
            # After an action, the thoughts and answers are invented.
            if self._part == "action" and keywords.NO_TOOL.match(self._action):
                self._part = "unmarked"
            if self._part != "action" and (word, self._part) != ("thought", "thought"):
                parts: dict[str, Part] = {"thought": "thought", "finalanswer": "answer"}
                self._part, self._space, self._action = parts.get(word, "action"), None, ""
            self._say(head[keyword.end() :])
            if self._part == "answer":
                self._head = None
        elif self._space is not None or head.strip() != "```":  # else a fence around all of it
            self._say(head)

    def _think(self, text: str, closing: str) -> int:
        """Passes on thinking, and returns how much of `text` was that."""
        held = len(self._tail)
        before, found, _ = (self._tail + text).partition(closing)
        partial = (size for size in range(len(closing), 0, -1) if before.endswith(closing[:size]))
        keep = 0 if found else next(partial, 0)
        self._say(before[: len(before) - keep])
        self._tail = before[len(before) - keep :]
        if found:
            self._think_end, self._head, self._space = None, "", None
        return len(before) + len(found) - held

    def _say(self, text: str) -> None:
        if self._part == "action":
            self._action = (self._action + text)[:_LONGEST_HEAD]
            return
        text = text.replace("\r", "")
        text = text.lstrip() if self._space is None else self._space + text
        if shown := text.rstrip():
            thought = self._part == "thought" or self._think_end is not None
            self.answered = self.answered or not thought
            self._emit(Delta(shown, thought))
        if shown or self._space is not None:
            self._space = text[len(shown) :]
