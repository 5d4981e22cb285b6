"""A model that reads the evidence and gives a verdict on one criterion."""

from importlib.resources import files
from typing import Literal

import msgspec

from untildone.checks.evidence import Evidence
from untildone.core.checks import Attempt, subclass_option
from untildone.core.errors import ContextOverflow, SetupError
from untildone.core.events import CheckResult, CheckSpec
from untildone.core.messages import AssistantMessage, Message, Reply, Request, UserMessage
from untildone.core.protocols import Model
from untildone.core.settings import ModelSettings
from untildone.core.spend import consult
from untildone.core.text import cut, unfenced

SYSTEM = files(__package__).joinpath("judge.txt").read_text(encoding="utf-8").strip()
UNREADABLE = "That was not the JSON object with the four fields. Give your verdict again."
UNSUPPORTED = (
    "None of your quotes is in the answer, the tool results or the files. Give your verdict "
    "again: copy the words that show it exactly, or say that the criterion is not met."
)
VERDICT_SCHEMA = {
    "type": "object",
    "properties": {
        "feedback": {"type": "string"},
        "evidence": {"type": "array", "items": {"type": "string"}},
        "success_criteria_met": {"type": "boolean"},
        "user_input_needed": {"type": "boolean"},
    },
    "required": ["feedback", "evidence", "success_criteria_met", "user_input_needed"],
    "additionalProperties": False,
}
_MOST_CHARACTERS = 120_000
_FEWEST_CHARACTERS = 1_000


class Verdict(msgspec.Struct):
    feedback: str
    evidence: list[str]
    success_criteria_met: bool
    user_input_needed: bool


class Judge:
    """A criterion in plain words. Without a model of its own, the agent's judge model decides."""

    by: Literal["model"] = "model"

    def __init__(
        self, criterion: str, *, model: str | Model | None = None, base_url: str | None = None
    ) -> None:
        if not criterion.strip():
            raise SetupError("A criterion is empty. Say in words what has to hold.")
        if isinstance(model, str):
            from untildone.models import connect

            model = connect(ModelSettings(model, base_url))
        self.criterion = criterion
        self.model: Model | None = model
        options = {"model": msgspec.to_builtins(model.settings)} if model else {}
        self.spec = CheckSpec("judge", criterion, criterion, options | subclass_option(self, Judge))

    def __repr__(self) -> str:
        return f"Judge({self.criterion!r})"

    @classmethod
    def restore(cls, spec: CheckSpec) -> "Judge":
        if "model" not in spec.options:
            return cls(spec.name)
        from untildone.models import connect

        return cls(spec.name, model=connect(msgspec.convert(spec.options["model"], ModelSettings)))

    async def check(self, attempt: Attempt) -> CheckResult:
        model = self.model or attempt._judge
        room = min(_MOST_CHARACTERS, (model.context or _MOST_CHARACTERS) * 3 // 2)
        while True:
            try:
                return await self._judge(attempt, model, Evidence(attempt, self.criterion, room))
            except ContextOverflow:
                room = min(room, len(Evidence(attempt, self.criterion, room).text)) // 2
                if room < _FEWEST_CHARACTERS:
                    raise

    async def _judge(self, attempt: Attempt, model: Model, evidence: Evidence) -> CheckResult:
        messages: tuple[Message, ...] = (UserMessage(evidence.text),)
        for variation in range(2):
            request = Request(
                SYSTEM, messages, schema=VERDICT_SCHEMA, purpose="judge", variation=variation
            )
            reply = await consult(attempt._run, model, request, occasion=len(attempt.messages))
            verdict = _read(reply)
            quotes = evidence.verified(verdict.evidence) if verdict else ()
            if verdict and (quotes or not verdict.success_criteria_met):
                met = verdict.success_criteria_met
                needs_user = verdict.user_input_needed and not met
                return CheckResult(
                    self.criterion, met, "model", verdict.feedback, quotes, needs_user
                )
            messages += (
                AssistantMessage(cut(reply.message.text, 1_000) or "(nothing)"),
                UserMessage(UNSUPPORTED if verdict else UNREADABLE, "correction"),
            )
        fault = "quoted no evidence that is really there" if verdict else "gave no readable verdict"
        feedback = f"The judge {fault}, so this counts as not met. Show plainly that it holds."
        return CheckResult(self.criterion, False, "model", feedback)


def _read(reply: Reply) -> Verdict | None:
    try:
        return msgspec.json.decode(unfenced(reply.message.text), type=Verdict)
    except msgspec.MsgspecError:
        return None
