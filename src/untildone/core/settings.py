"""The table of model settings, and the way to describe a setting.

One line in `ModelSettings` gives a setting its argument, flag, key in agent files and place in
the journal.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from untildone.core.errors import SetupError
from untildone.core.messages import Json, Value

Positive: TypeAlias = Annotated[int, Meta(gt=0)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e18)]


@dataclass(frozen=True)
class Setting:
    """Marks a field as one that users set."""

    help: str
    metavar: str | None = None  # what `--help` calls its value
    flag: str | bool = True  # its flag, if not the field's name; False for none
    path: bool = False  # in an agent file, it starts from the file's folder
    sent: bool = False  # every provider takes it as a field of the request, under this name


def settings_of(table: type) -> dict[str, tuple[Any, Setting]]:
    """Each setting's type and description, by its name."""
    hints = get_type_hints(table, include_extras=True)
    marks = {name: getattr(hint, "__metadata__", [None])[-1] for name, hint in hints.items()}
    return {
        n: (hints[n].__origin__, mark) for n, mark in marks.items() if isinstance(mark, Setting)
    }


def is_list(kind: Any) -> bool:
    return any(get_origin(each) is tuple for each in (kind, *get_args(kind)))


class Price(Value, frozen=True):
    """USD per million tokens."""

    input: Amount
    output: Amount


class ModelSettings(Value, frozen=True):
    """All that is needed to find a model again. It is journalled, so it holds no key."""

    spec: str
    base_url: Annotated[str | None, Setting("The model server's address.", "URL")] = None
    protocol: Annotated[
        Literal["auto", "native", "react"], Setting("How the model calls tools (default: auto).")
    ] = "auto"
    context: Annotated[Positive | None, Setting("The model's context, in tokens.")] = None
    price: Annotated[Price | None, Setting("USD per million tokens, in and out.", "IN,OUT")] = None
    temperature: Annotated[Amount | None, Setting("The sampling temperature.")] = None
    top_p: Annotated[Amount | None, Setting("Nucleus sampling, from 0 to 1.", sent=True)] = None
    max_output: Annotated[Positive | None, Setting("Tokens in one reply.")] = None
    reasoning_effort: Annotated[str | None, Setting("For models that reason: low to high.")] = None
    extra_body: Annotated[Json | None, Setting("Merged into every request.", flag=False)] = None
    concurrency: Annotated[Positive | None, Setting("Requests at once.", flag=False)] = None
    judge_key: bool = False  # a judge on another server than the worker's has a key of its own

    def updated(self, given: Mapping[str, Any]) -> "ModelSettings":
        """With the settings that a user gave. None leaves one as it is."""
        if unknown := given.keys() - MODEL_SETTINGS.keys():
            raise TypeError(f"There is no setting {min(unknown)!r}.")
        values = {name: value for name, value in given.items() if value is not None}
        if "price" in values:
            values["price"] = _price(values["price"])
        try:
            return msgspec.convert(msgspec.to_builtins(self) | values, ModelSettings, strict=False)
        except (msgspec.ValidationError, TypeError) as error:
            fault = str(error).replace("$.", "")
            hint = " Use auto, native or react." if fault.endswith("`protocol`") else ""
            raise SetupError(f"A model setting is wrong: {fault}.{hint}") from None


MODEL_SETTINGS = settings_of(ModelSettings)


def _price(given: Any) -> Price:
    try:
        pair = [part.strip() for part in given.split(",")] if isinstance(given, str) else given
        return Price(*msgspec.convert(pair, tuple[Amount, Amount], strict=False))
    except msgspec.ValidationError:
        raise SetupError(
            f"The price {given} is not IN,OUT: two numbers of 0 or more, in USD per million "
            "tokens, such as 3,15 (in Python, a pair)."
        ) from None
