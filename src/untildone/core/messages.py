"""What is said to a model and by it, in no provider's dialect."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from untildone.core.budget import Usage

Json: TypeAlias = dict[str, Any]


class Value(Struct, frozen=True, omit_defaults=True):
    """An immutable record that is stored without its defaults."""


# With a `__dict__`, a model can keep a record's wire encoding on it, to be freed with the run.
class ToolSpec(Value, frozen=True, dict=True):
    name: str
    description: str
    parameters: Json


class ToolCall(Value, frozen=True):
    id: str
    name: str
    arguments: Json
    malformed: str | None = None  # the arguments as written, when they are no JSON object
    extra: Json | None = None  # what the provider wants back with this call, such as a signature


class Image(Value, frozen=True):
    """A picture in a message or a tool's result."""

    data: bytes
    media_type: str = "image/png"


class File(Value, frozen=True):
    """A document in a message or a tool's result."""

    data: bytes
    media_type: str = "application/pdf"
    name: str = "document.pdf"


Part: TypeAlias = str | Image | File


def sorted_parts(parts: Sequence[object]) -> tuple[tuple[Image, ...], tuple[File, ...]]:
    """The pictures and the documents among them."""
    images = tuple(part for part in parts if isinstance(part, Image))
    return images, tuple(part for part in parts if isinstance(part, File))


class UserMessage(Value, frozen=True, dict=True):
    text: str
    origin: Literal["user", "feedback", "correction", "summary", "notice"] = "user"
    criteria: tuple[str, ...] = ()
    briefings: tuple[str, ...] = ()  # what the checks found before the work began
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.content, *self.images, *self.files

    @property
    def content(self) -> str:
        """The text with its criteria, as a model should read it."""
        listed = "".join(f"\n- {criterion}" for criterion in self.criteria)
        done = [f"Your work will be checked. It is done when:{listed}"] if listed else []
        return "\n\n".join([self.text, *done, *self.briefings])


class AssistantMessage(Value, frozen=True, dict=True):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    thought: str = ""
    extra: Json | None = None  # what the provider wants back intact, such as reasoning items


class ToolMessage(Value, frozen=True, dict=True):
    call: str
    name: str
    text: str
    error: bool = False
    images: tuple[Image, ...] = ()
    files: tuple[File, ...] = ()

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.text, *self.images, *self.files


Message: TypeAlias = UserMessage | AssistantMessage | ToolMessage


class Request(Value, frozen=True):
    """One request to a model.

    Between the steps of a run, `tools` and the earlier `messages` are the same objects, so a
    model can keep their encoding.
    """

    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    schema: Json | None = None  # the JSON Schema that an answer must keep
    purpose: Literal["work", "judge", "summary"] = "work"
    variation: int = 0  # how often the model has repeated itself; above 0, sample more freely
    max_output: int | None = None  # lowers the model's own output limit
    cut_off: int | None = None  # tokens of output past which the budget is spent


class Reply(Value, frozen=True):
    message: AssistantMessage
    usage: Usage | None = None  # None when the server reports none
    problem: str | None = None  # why the reply is unusable, worded for the model to mend it
    protocol: Literal["native", "react"] = "native"
