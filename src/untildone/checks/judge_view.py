"""What a judge is shown, and the test of its quotes against that."""

import re
from collections.abc import Iterable, Sequence

from untildone.core.checks import Attempt
from untildone.core.messages import AssistantMessage, Message, ToolMessage, UserMessage
from untildone.core.text import as_text, cut

_OUR_TAGS = re.compile(
    r"<(?=/?\s*(?:conversation|files|file|diff|checks|answer|earlier_feedback)\b)", re.I
)
_SHORTEST_PIECE = 200
_SHORT_QUOTE = 3
_FILLERS = re.compile(r"[a-z]|an|the|is|are|was|be|it|of|to|in|on|at|and|or|that|this", re.I)


class JudgeView:
    """About `room` characters. Long pieces are cut before any is left out."""

    def __init__(self, attempt: Attempt, criterion: str, diff: str, room: int) -> None:
        answer = _inert(cut(attempt.answer, room // 3))
        self._quotable = [answer]
        self.room, self.read = room, 0
        diff, checks = self._diff(diff, room // 4), self._checks(attempt, room // 10)
        files = self._files(attempt, room // 3 - len(diff) // 2)
        conversation = self._conversation(
            attempt, room - sum(map(len, (answer, diff, checks, files)))
        )
        earlier = [r.feedback for r in attempt.earlier if r.name == criterion and r.feedback]
        # The answer comes first, since a small model takes what it read last for the facts.
        sections = {
            "answer": answer,
            "conversation": conversation,
            "files": files,
            "diff": diff,
            "checks": checks,
            "earlier_feedback": _inert(cut("\n".join(earlier), room // 10)),
        }
        shown = [f"<{tag}>\n{text}\n</{tag}>" for tag, text in sections.items() if text]
        self.text = "\n\n".join([*shown, f"Success criterion: {criterion}\nGive your verdict."])

    def add_read(self, text: str) -> str:
        """What one of the judge's own tools gave, cut to size. It may quote that too."""
        text = cut(text, max(self.room // 4 - self.read // 4, _SHORTEST_PIECE))
        self.read += len(text)
        self._quotable += [_inert(text), _inert(re.sub(r"(?m)^ *\d+[\t:|]", "", text))]
        return text

    def verified(self, quotes: Iterable[str]) -> tuple[str, ...]:
        """The quotes that are really in the answer, a tool result or a file, white space aside."""
        sources = [_squeezed(source) for source in self._quotable]

        def is_there(quote: str) -> bool:
            squeezed = _squeezed(_inert(quote))
            if squeezed == sources[0]:  # the whole answer, however short
                return True
            if len(squeezed) > _SHORT_QUOTE:
                return _has_meaning(quote) and any(squeezed in source for source in sources)
            # A few letters or digits occur inside some word or number of any text.
            whole = re.compile(rf"(?<![A-Za-z0-9]){re.escape(quote.strip())}(?![A-Za-z0-9])")
            return _has_meaning(quote) and any(map(whole.search, self._quotable))

        return tuple(quote for quote in dict.fromkeys(quotes) if quote.strip() and is_there(quote))

    def _diff(self, diff: str, room: int) -> str:
        """A new file is shown whole among the files."""
        pieces = [
            each
            for each in re.split(r"(?m)^(?=diff --git )", diff)
            if "\n@@ " in each and "\n--- /dev/null" not in each
        ]
        pieces = [
            each[each.index("\n--- ") + 1 :] for each in pieces[: max(1, room // _SHORTEST_PIECE)]
        ]
        share = _fair_share([len(each) for each in pieces], room)
        shown = _inert("".join(cut(each, share) for each in pieces)).strip()
        self._quotable += [shown, re.sub(r"(?m)^-.*|^[+ ]", "", shown)]
        return shown

    def _checks(self, attempt: Attempt, room: int) -> str:
        programs = [result for result in attempt.results if result.by == "program"]
        found = [" ".join(result.evidence)[-(room // len(programs)) :] for result in programs]
        self._quotable += map(_inert, found)
        return _inert(
            "\n".join(
                f"Passed: {r.name}\n{text}".strip()
                for r, text in zip(programs, found, strict=True)
                if r.evidence
            )
        )

    def _files(self, attempt: Attempt, room: int) -> str:
        if not attempt.files:
            return "No file was changed." if attempt.workspace else ""
        files = attempt.files[: max(1, room // _SHORTEST_PIECE)]
        share = _fair_share([len(file.text or "") for file in files], room)
        shown = []
        for file in files:
            text = _inert(cut(file.text or "", share))
            self._quotable.append(text)
            shown.append(f"<file> {_inert(file.path)} ({file.change})\n{text}\n</file>")
        if left_out := len(attempt.files) - len(files):
            shown.append(f"[{left_out} more changed files are not shown]")
        return "\n".join(shown)

    def _conversation(self, attempt: Attempt, room: int) -> str:
        messages: list[Message] = [m for m in attempt.messages if _is_evidence(m)]
        if messages and isinstance(messages[-1], AssistantMessage):
            messages.pop()  # the answer has a section of its own
        most = max(4, room // _SHORTEST_PIECE)
        if (left_out := len(messages) - most) > 0:
            gap = UserMessage(
                f"[{left_out} messages are not shown. Task: {attempt.task}]", "summary"
            )
            messages = [messages[0], gap, *messages[left_out + 1 :]]
        share = _fair_share([len(as_text(message)) for message in messages], room)
        lines = [_inert(cut(as_text(message), share)) for message in messages]
        for message, line in zip(messages, lines, strict=True):
            if isinstance(message, ToolMessage):
                self._quotable.append(line.partition(": ")[2])
        if not any(isinstance(message, ToolMessage) for message in attempt.messages):
            lines.append("(The worker called no tool.)")
        return "\n".join(lines)


def _has_meaning(quote: str) -> bool:
    words = re.findall(r"[^\W_]+", quote)
    return any(not _FILLERS.fullmatch(word) or word.isupper() for word in words)


def _is_evidence(message: Message) -> bool:
    return not (isinstance(message, UserMessage) and message.origin == "correction")


def _fair_share(lengths: Sequence[int], room: int) -> int:
    """The length to cut at so that all fit: what short pieces leave goes to the long ones."""
    for place, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - place)
        if length > share:
            return max(share, _SHORTEST_PIECE)
        room -= length
    return max(lengths, default=0)


def _inert(text: str) -> str:
    """Text that cannot close our sections and pose as another."""
    return _OUR_TAGS.sub("&lt;", text)


def _squeezed(text: str) -> str:
    return "".join(text.split())
