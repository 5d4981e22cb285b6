"""From events to spans: one for each stretch of a run's work, and in it requests, calls, checks."""

import logging
import weakref
from dataclasses import dataclass, field

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from untildone.core import events as ev
from untildone.core.messages import AssistantMessage, Json, Message, UserMessage
from untildone.core.settings import ModelSettings
from untildone.core.state import RunState
from untildone.core.text import as_json
from untildone.tracing import conventions

# A person's command records these, perhaps in a process where the run does no work.
_FROM_A_PERSON = (ev.Resumed, ev.Decided, ev.Answered, ev.UserSaid)
_MOST_OPEN = 10_000  # a run that goes on at another worker never ends here
_log = logging.getLogger("untildone")


@dataclass
class _Stretch:
    span: Span
    state: "weakref.ref[RunState]"
    latest: float
    calls: dict[str, Span] = field(default_factory=dict)
    children: dict[str, Span] = field(default_factory=dict)  # the calls that started them


class Spans:
    def __init__(self, tracer: Tracer, *, content: bool) -> None:
        self._tracer = tracer
        self._content = content
        self._open: dict[str, _Stretch] = {}

    def __call__(self, event: ev.Event, state: RunState) -> None:
        try:
            if not isinstance(event, _FROM_A_PERSON):
                self._trace(event, state)
        except Exception:  # a trace is never worth a run
            _log.warning("A %s event could not be traced", event.type, exc_info=True)

    def _trace(self, event: ev.Event, state: RunState) -> None:
        stretch = self._stretch(event, state)
        before, stretch.latest = stretch.latest, event.at
        match event:
            case ev.Replied() | ev.Consulted() | ev.Abandoned():
                began = event.at - getattr(event, "seconds", event.at - before)
                self._request(stretch, event, state, began).end(_ns(event.at))
            case ev.ToolStarted():
                span = stretch.calls[event.call] = self._call(stretch, event)
                if self._content:
                    span.set_attribute("gen_ai.tool.call.arguments", as_json(event.arguments))
            case ev.ToolFinished():
                ran = event.call in stretch.calls  # one that is denied or invalid never starts
                span = stretch.calls.pop(event.call) if ran else self._call(stretch, event)
                span.set_attribute("untildone.tool.status", event.status)
                if event.status in ("error", "fatal"):
                    self._fail(span, "tool_error", event.result)
                elif self._content:
                    span.set_attribute("gen_ai.tool.call.result", event.result)
                span.end(_ns(event.at))
            case ev.ChildStarted():
                for call, span in stretch.calls.items():
                    if call in event.key:
                        stretch.children[event.child] = span
            case ev.Checked() if not event.result.skipped:
                self._check(stretch, event, before).end(_ns(event.at))
            case ev.Outcome():
                self._describe_outcome(stretch.span, event, state)
                self._end(state.run)

    def _stretch(self, event: ev.Event, state: RunState) -> _Stretch:
        if (stretch := self._open.get(state.run)) and stretch.state() is state:
            return stretch
        self._end(state.run)
        if len(self._open) >= _MOST_OPEN:
            self._end(next(iter(self._open)))
        kind, lineage = state.started.kind, state.started.lineage
        operation = "invoke_agent" if kind == "agent" else "invoke_workflow"
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": state.root,
            "gen_ai.workflow.name": None if kind == "agent" else kind,
            "untildone.run.id": state.run,
        }
        above = self._open.get(lineage[-1]) if lineage else None
        parent = above.children.pop(state.run, above.span) if above else None
        name = operation if kind == "agent" else f"{operation} {kind}"
        began = event.at
        if isinstance(event, ev.Replied | ev.Consulted):
            began -= event.seconds
        span = self._start(name, parent, began, attributes)
        stretch = self._open[state.run] = _Stretch(span, weakref.ref(state), began)
        return stretch

    def _request(
        self,
        stretch: _Stretch,
        event: ev.Replied | ev.Consulted | ev.Abandoned,
        state: RunState,
        began: float,
    ) -> Span:
        setup = state.conversation.setup
        model = setup.model if setup else ModelSettings("unknown")
        if isinstance(event, ev.Consulted) and event.model != model.spec:
            model = ModelSettings(event.model)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": state.root,
            "gen_ai.request.stream": True,
            **conventions.of_model(model),
            **conventions.of_usage(event.usage),
        }
        if isinstance(event, ev.Consulted):
            attributes["untildone.purpose"] = event.purpose
            if self._content:
                reply = event.reply.message
                attributes["gen_ai.output.messages"] = conventions.output_messages(reply)
        elif isinstance(event, ev.Replied):
            attributes["untildone.purpose"] = "work"
            if self._content:
                attributes |= _step_content(event, state)
        name = f"chat {attributes['gen_ai.request.model']}"
        span = self._start(name, stretch.span, began, attributes, SpanKind.CLIENT)
        if isinstance(event, ev.Abandoned):
            self._fail(span, "abandoned", "The request was cut off.")
        return span

    def _call(self, stretch: _Stretch, event: ev.ToolStarted | ev.ToolFinished) -> Span:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": event.name,
            "gen_ai.tool.call.id": event.call,
            "gen_ai.tool.type": "function",
        }
        return self._start(f"execute_tool {event.name}", stretch.span, event.at, attributes)

    def _check(self, stretch: _Stretch, event: ev.Checked, began: float) -> Span:
        result = event.result
        attributes = {
            "untildone.attempt": event.attempt,
            "untildone.check.by": result.by,
            # A check's name is the user's criterion or command, and so content.
            "gen_ai.evaluation.name": result.name if self._content else result.by,
            "gen_ai.evaluation.score.label": "pass" if result.passed else "fail",
            "gen_ai.evaluation.explanation": result.feedback if self._content else None,
        }
        return self._start("check", stretch.span, began, attributes)

    def _describe_outcome(self, span: Span, outcome: ev.Outcome, state: RunState) -> None:
        attributes: Json = {"untildone.status": outcome.status, "untildone.reason": outcome.reason}
        if setup := state.conversation.setup:
            model = conventions.of_model(setup.model)
            attributes |= {name: value for name, value in model.items() if "gen_ai" in name}
        if self._content:
            task = UserMessage(state.started.task)
            attributes["gen_ai.input.messages"] = conventions.input_messages([task])
            if outcome.answer is not None:
                answer = AssistantMessage(outcome.answer)
                attributes["gen_ai.output.messages"] = conventions.output_messages(answer)
        span.set_attributes(_given(attributes))
        if outcome.status in ("failed", "unmet", "stopped"):
            self._fail(span, outcome.status, outcome.detail)

    def _start(
        self,
        name: str,
        parent: Span | None,
        at: float,
        attributes: Json,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        context = set_span_in_context(parent) if parent else None
        return self._tracer.start_span(name, context, kind, _given(attributes), start_time=_ns(at))

    def _fail(self, span: Span, kind: str, detail: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, detail if self._content else None)

    def _end(self, run: str) -> None:
        if stretch := self._open.pop(run, None):
            for call in stretch.calls.values():
                call.set_attribute("untildone.tool.status", "unfinished")
                call.end(_ns(stretch.latest))
            stretch.span.end(_ns(stretch.latest))


def _step_content(event: ev.Replied, state: RunState) -> Json:
    request = state.conversation.request()
    asked: list[Message] = list(request.messages)
    # The state has moved on: the reply, and any correction of it, are in the conversation.
    while asked and not isinstance(asked.pop(), AssistantMessage):
        pass
    return {
        "gen_ai.system_instructions": conventions.instructions(request.system),
        "gen_ai.input.messages": conventions.input_messages(asked),
        "gen_ai.output.messages": conventions.output_messages(event.message),
    }


def _given(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)
