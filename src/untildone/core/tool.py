"""A function that a model may call."""

import inspect
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from untildone.core.errors import SetupError
from untildone.core.messages import Json, ToolSpec

if TYPE_CHECKING:
    from untildone.core.run import Run

Ask: TypeAlias = bool | Callable[..., bool]
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


@dataclass(frozen=True)
class ToolContext:
    """Annotate a tool's parameter with this type to be given one. The model does not see it."""

    run: str
    call: str
    idempotency_key: str  # the same whenever this call is run again
    workspace: Path | None
    longest: int  # how many characters of its result the model will be given
    _run: "Run" = field(repr=False)


@dataclass(frozen=True, eq=False)
class Tool:
    """A JSON Schema and a function, sync or async, which is called with keyword arguments.

    Attributes:
        safe_to_repeat: Whether it may run again after a crash, and beside other such calls.
        ask: Whether a call needs approval. A predicate takes the arguments as one dict, or
            those that it names.
        timeout: Seconds that a call may take.
        exclusive: Run alone even though it is safe to repeat.
        preview: Given the arguments as a dict, the text that a person sees before approving.
    """

    name: str
    description: str
    parameters: Json
    function: Callable[..., Any]
    _: KW_ONLY
    safe_to_repeat: bool = False
    ask: Ask = False
    timeout: float | None = None
    exclusive: bool = False
    preview: Callable[[Json], str] | None = None
    _validate: Callable[[Json], Json] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise SetupError(
                f"{self.name!r} cannot name a tool. Use 1 to 64 letters, digits, _ or -, "
                "as in tool(function, name='lookup')."
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A decorated function can still be called as it was."""
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type) -> "Tool":
        """A decorated method is bound to its object, whose `self` the model does not see."""
        if instance is None or "self" not in self.parameters.get("properties", ()):
            return self
        bound = tool(MethodType(self.function, instance), name=self.name)
        return replace(
            self, function=bound.function, parameters=bound.parameters, _validate=bound._validate
        )

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    @cached_property
    def validate(self) -> Callable[[Json], Json]:
        """Turns a model's arguments into the function's, or raises `ToolError`."""
        from untildone.core.signature import schema_validator

        return self._validate or schema_validator(self.name, self.parameters)

    @cached_property
    def context_parameter(self) -> str | None:
        from untildone.core.signature import parameter_of_type

        return parameter_of_type(self.function, ToolContext)

    def asks(self, arguments: Json) -> bool:
        if not callable(self.ask):
            return self.ask
        try:
            wanted = inspect.signature(self.ask).parameters
            if any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
                return bool(self.ask(**arguments))
            names = {*self.parameters.get("properties", ()), *arguments}
            if all(name in names or p.default is not p.empty for name, p in wanted.items()):
                return bool(self.ask(**{name: arguments[name] for name in names & wanted.keys()}))
            return bool(self.ask(_Arguments(arguments, names)))
        except Exception:
            return True  # a broken predicate must not wave a call through


class _Arguments(dict[str, Any]):
    """Raises when a predicate mistakes it for one argument, as in `lambda cmd: "rm" in cmd`."""

    def __init__(self, arguments: Json, names: set[str]) -> None:
        super().__init__(arguments)
        self._names = names

    def __contains__(self, name: object) -> bool:
        if name not in self._names:
            raise KeyError(name)
        return super().__contains__(name)

    def __eq__(self, other: Any) -> bool:
        return super().__eq__({**other})

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 - this is `get`


@overload
def tool(
    function: Callable[..., Any],
    /,
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    ask: Ask = False,
    timeout: float | None = None,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    ask: Ask = False,
    timeout: float | None = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    ask: Ask = False,
    timeout: float | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a typed function. Its docstring describes it and its parameters."""

    def decorate(function: Callable[..., Any]) -> Tool:
        from untildone.core.signature import name_of, read_signature  # pydantic is slow to import

        description, parameters, validate = read_signature(function, hidden=ToolContext)
        return Tool(
            name or name_of(function),
            description,
            parameters,
            function,
            safe_to_repeat=safe_to_repeat,
            ask=ask,
            timeout=timeout,
            _validate=validate,
        )

    return decorate if function is None else decorate(function)
