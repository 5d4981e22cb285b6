"""The worker's side of a run, as a fold over its events."""

import re
from collections import deque
from collections.abc import Iterable, Mapping

from msgspec import structs

from untildone.core import events as ev
from untildone.core.history import read_history
from untildone.core.messages import (
    AssistantMessage,
    File,
    Image,
    Json,
    Message,
    Request,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from untildone.core.text import as_json, cut, digest, estimate_tokens, message_tokens

NOT_RUN = "This call was not run: the user sent a new message first."
OUTCOME_UNKNOWN = (
    "This call was cut off, and its outcome is unknown: it may or may not have taken effect. "
    "Find out before you rely on it or repeat it."
)
USER_SAYS = "The user says:"
SENT_BACK = "I have looked at your work, and do not accept it."
_STEPS_REMEMBERED = 8
_BLOCKED = re.compile(
    r"(?:^[ #*_`]*BLOCKED\b|\A[\s#*_`]*Blocked[*_]*:)(?![\W_]*(?i:no(ne|thing)?|n/a)[\W_]*$)", re.M
)
_UNDER_WAY = re.compile(r"running|pending|queued|in.progress|waiting|building|not ready", re.I)
_SLOW_SECONDS = 0.5
_LONGEST_REPLY_KEPT = 4_000


class Conversation:
    def __init__(self) -> None:
        self.setup: ev.Configured | None = None
        self.checks: tuple[ev.CheckSpec, ...] = ()
        self.history: list[Message] = []  # all that was said
        self.messages: list[Message] = []  # what the model sees of it
        self.task = UserMessage("")  # the message that opened this turn
        self.open_calls: dict[str, ToolCall] = {}
        self.call_ids: set[str] = set()
        self.answer: str | None = None  # the latest in this turn
        self.unchecked = False
        self.attempts: list[ev.AttemptEnded] = []  # since the user last spoke
        self.verdict: ev.AttemptEnded | None = None  # the latest, until someone reacts to it
        self.prepared: dict[str, Json] = {}  # by check, until a task succeeds
        self.succeeded = 0  # how many tasks have
        self.has_worked = False  # since the last one that did
        self.accepted: set[tuple[str, str]] = (
            set()
        )  # checks, with the review that a person accepted
        self.fatal: str | None = None
        self.errors = 0  # steps in a row that gave only errors
        self.last_error = ""
        self.repeats = 0  # steps in a row that repeated a recent one, results included
        self.polls = 0  # the same, for steps that spent time waiting
        self.checked_files = ""  # the digest of the changes that the checks last saw
        self.learned_context: int | None = None
        self._said = self.task  # the user's latest message, which states the criteria
        self._rejection: ev.AttemptEnded | None = None  # a failed `verdict`; new checks leave it
        self._cut_short = False  # so the user's next message is a hint, and no new task
        self._step: dict[str, ev.ToolFinished | None] = {}
        self._step_calls: tuple[ToolCall, ...] = ()
        self._recent: deque[str] = deque(maxlen=_STEPS_REMEMBERED)
        self._is_done = False
        self._notices: list[str] = []  # held until the worker can read them
        self._step_ended = 0.0
        self._setup_tokens = 0
        self._message_tokens = 0
        self._scale = 1.0

    @property
    def tokens(self) -> int:
        """The likely size of the next request."""
        return int((self._setup_tokens + self._message_tokens) * self._scale)

    @property
    def same_failures(self) -> int:
        """How many attempts have failed just as the latest did."""
        return sum(a.fingerprint == self.attempts[-1].fingerprint for a in self.attempts)

    @property
    def question(self) -> ev.Pending | None:
        """What a judge wants to know from the user."""
        if self.verdict is None:
            return None
        asked = [check.feedback for check in self.verdict.checks if check.needs_user]
        if not asked:
            return None
        return ev.Pending(_question_id(self.verdict), "question", question="\n".join(asked))

    @property
    def review(self) -> ev.Pending | None:
        """What a person must look at, once no check fails."""
        checks = self.verdict.checks if self.verdict else ()
        asked = [check.review for check in checks if not check.passed]
        if self.verdict is None or not asked or not all(asked):
            return None
        return ev.Pending(f"review-{self.verdict.seq}", "review", question="\n".join(asked))

    @property
    def has_way_out(self) -> bool:
        """Whether the worker was told that it may give up."""
        return any(check.proves_work for check in self.checks)

    def gives_up(self, answer: str) -> bool:
        return self.has_way_out and bool(
            _BLOCKED.search(re.sub(r"(?s)(?<=.)```.*?```", "", answer))
        )

    def request(self) -> Request:
        assert self.setup is not None
        return Request(
            self.setup.system,
            tuple(self.messages),
            self.setup.tools,
            self.setup.schema,
            variation=max(self.same_failures, self.repeats),
        )

    def apply(self, event: ev.Event, in_flight: Mapping[str, object]) -> None:
        match event:
            case ev.Replied():
                self._replied(event)
            case ev.ToolFinished() if event.call in self.open_calls:
                self._tool_finished(event)
            case ev.RunStarted():
                self.checks = event.checks
                for message in read_history(event.history):
                    self._add(message)
                self._user_said(event.task, event.images, event.files, new_task=True)
            case ev.Configured():
                self.setup = event
                self._setup_tokens = estimate_tokens(as_json((event.system, event.tools)))
            case ev.Told(number=0):
                self._notices.append(event.text)
            case ev.Prepared():
                self.prepared[event.check] = event.findings
                self._notices += [event.briefing] if event.briefing else []
            case ev.AttemptEnded():
                self._attempt_ended(event)
            case ev.Resumed() if event.checks is not None:
                # No verdict on other criteria may stand for these.
                self.unchecked = self.unchecked or self.verdict is not None
                self.checks, self.verdict, self.attempts = event.checks, None, []
            case ev.Trimmed():
                self._trimmed(event)
            case ev.Outcome():
                self._cut_short = event.status in ("stopped", "failed") or event.reason in (
                    "stuck",
                    "blocked",
                )
                self.fatal = None if event.status == "failed" else self.fatal
                self._is_done = event.status in ev.SUCCEEDED
            case _:
                self._heard_from_user(event, in_flight)
        if self._notices and not (self.open_calls or self.unchecked):
            self._add_notices()

    def _heard_from_user(self, event: ev.Event, in_flight: Mapping[str, object]) -> None:
        match event:
            case ev.UserSaid():
                self._close_open_calls(in_flight)
                new_task = not (self._rejection or self._cut_short)
                self._user_said(event.text, event.images, event.files, new_task=new_task)
            case ev.Told():
                self._user_said(event.text, new_task=False)
            case ev.Decided() if self.review and self.review.id == event.pending:
                self._reviewed(event)
            case ev.Answered() if (
                self._rejection and _question_id(self._rejection) == event.pending
            ):
                self._user_said(event.text, new_task=False)

    def _add(self, message: Message) -> None:
        self.history.append(message)
        self.messages.append(message)
        self._message_tokens += message_tokens(message)
        if isinstance(message, AssistantMessage):
            self.call_ids.update(call.id for call in message.calls)

    def _user_said(
        self,
        text: str,
        images: tuple[Image, ...] = (),
        files: tuple[File, ...] = (),
        *,
        new_task: bool,
    ) -> None:
        criteria = tuple(check.criterion for check in self.checks if check.criterion)
        self._said = UserMessage(text, criteria=criteria, images=images, files=files)
        self._add(self._said)
        if new_task:
            self.task, self.accepted = self._said, set()
        # Unfinished work must not become the starting state that the next is judged against.
        if new_task and self._is_done:
            self.prepared, self.succeeded, self.has_worked = {}, self.succeeded + 1, False
        self._is_done = False
        self.answer, self.unchecked, self.verdict, self.attempts = None, False, None, []
        self.errors = self.repeats = self.polls = 0
        self._rejection = None
        self._recent.clear()

    def _add_notices(self) -> None:
        notices, self._notices = self._notices, []
        if self.messages[-1] is not self._said:
            return self._add(UserMessage("\n\n".join(notices), "notice"))
        # They join the message that the worker has yet to read.
        briefed = structs.replace(self._said, briefings=(*self._said.briefings, *notices))
        self.task = briefed if self.task is self._said else self.task
        self._said = self.history[-1] = self.messages[-1] = briefed
        self._message_tokens = sum(map(message_tokens, self.messages))

    def _attempt_ended(self, event: ev.AttemptEnded) -> None:
        self.checked_files = event.files
        if event.feedback:
            self._add(UserMessage(event.feedback, "feedback"))
        if not (event.early and event.feedback):
            self.unchecked, self.verdict = False, event
            self._rejection = None if event.passed else event
            self.attempts.append(event)

    def _reviewed(self, event: ev.Decided) -> None:
        if not event.allow:
            self._user_said(f"{SENT_BACK} {event.reason}".strip(), new_task=False)
            return
        # The checks run once more, since files may have changed while the run waited.
        self.accepted |= {(check.name, check.review) for check in self.attempts.pop().checks}
        self.unchecked, self.verdict = True, None

    def _replied(self, event: ev.Replied) -> None:
        self.has_worked = True
        if not event.usage.estimated:
            # Bounded, since a reply's usage may include requests that were thrown away.
            ratio = event.usage.input_tokens / (self._setup_tokens + self._message_tokens)
            self._scale = min(max(ratio, 1.0), 2.0)
        message, self.verdict, self._rejection = event.message, None, None
        if event.problem:
            if message.text:
                self._add(structs.replace(message, calls=(), extra=None))
            self._add(UserMessage(event.problem, "correction"))
            self.errors, self.last_error = self.errors + 1, event.problem
            return
        self._add(message)
        if message.calls:
            self._step_calls = message.calls
            self.open_calls = {call.id: call for call in message.calls}
            self._step = dict.fromkeys(self.open_calls)
        else:
            self.answer, self.unchecked, self.errors = message.text, True, 0

    def _tool_finished(self, event: ev.ToolFinished) -> None:
        del self.open_calls[event.call]
        self._step[event.call] = event
        if event.status == "fatal":
            self.fatal = event.result
        if self.open_calls:
            return
        results = [result for result in self._step.values() if result]
        for result in results:
            failed = result.status != "ok"
            self._add(
                ToolMessage(
                    result.call, result.name, result.result, failed, result.images, result.files
                )
            )
        if any(result.status != "error" for result in results):
            self.errors = 0
        elif not all(result.not_found for result in results):
            self.errors, self.last_error = self.errors + 1, results[-1].result
        self._count_repeats(results, event.at)

    def _count_repeats(self, results: list[ev.ToolFinished], now: float) -> None:
        step = digest(
            [(call.name, call.arguments) for call in self._step_calls],
            [(result.result, result.images) for result in results],
        )
        slow, self._step_ended = now - self._step_ended >= _SLOW_SECONDS, now
        if step not in self._recent:
            self.repeats = self.polls = 0
        elif any(_is_polling(result, slow) for result in results):
            self.repeats, self.polls = 0, self.polls + 1
        else:
            self.repeats += 1
        self._recent.append(step)

    def _close_open_calls(self, in_flight: Mapping[str, object]) -> None:
        for call in list(self.open_calls.values()):
            result = OUTCOME_UNKNOWN if call.id in in_flight else NOT_RUN
            self._tool_finished(ev.ToolFinished(call.id, call.name, result, "denied"))

    def _trimmed(self, event: ev.Trimmed) -> None:
        old, recent = self.messages[: event.before], self.messages[event.before :]
        if event.summary is None:
            old = list(shortened(old, event.keep))
        else:
            kept = (
                map(old.__getitem__, event.kept)
                if event.kept is not None
                else filter(self.is_pinned, old)
            )
            old = [*kept, UserMessage(event.summary, "summary")]
        self.messages = old + recent
        self._message_tokens = sum(map(message_tokens, self.messages))
        self.learned_context = event.context or self.learned_context

    def is_pinned(self, message: Message) -> bool:
        """Whether it holds a task or the criteria, which no summary may replace."""
        return message is self.history[0] or message is self.task or message is self._said


def _is_polling(result: ev.ToolFinished, slow_step: bool) -> bool:
    """The time between two steps may be only the model's, so then the result has to say so."""
    says_so = slow_step and len(result.result) < 500 and _UNDER_WAY.search(result.result)
    return result.status == "ok" and bool(result.seconds >= _SLOW_SECONDS or says_so)


def _question_id(attempt: ev.AttemptEnded) -> str:
    return f"question-{attempt.seq}"


def is_from_user(message: Message) -> bool:
    """A reply to a question and the reason for a denial are the user's words too."""
    if isinstance(message, ToolMessage):
        return message.name == "ask_user" or (message.error and USER_SAYS in message.text)
    return isinstance(message, UserMessage) and message.origin == "user"


def shortened(messages: Iterable[Message], keep: int) -> Iterable[Message]:
    for message in messages:
        room = max(keep, _LONGEST_REPLY_KEPT) if is_from_user(message) else keep
        # The margin spares a result that was cut before, note and all.
        if isinstance(message, ToolMessage) and (
            len(message.text) > room + 100 or message.parts[1:]
        ):
            yield structs.replace(message, text=cut(message.text, room), images=(), files=())
        else:
            yield message
