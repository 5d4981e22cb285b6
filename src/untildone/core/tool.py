"""A function that a model may call."""

import inspect
import math
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import MethodType
from typing import Any, Concatenate, Generic, Protocol, Self, TypeAlias, overload, runtime_checkable

from typing_extensions import ParamSpec, TypeVar

from untildone.core.context import Deps, RunContext, Serving
from untildone.core.errors import SetupError, log_exception
from untildone.core.messages import Json, ToolSpec, Value
from untildone.core.protocols import Model, Workspace
from untildone.core.run import Run

Ask: TypeAlias = bool | Callable[..., bool]
_P = ParamSpec("_P", default=...)
_Rest = ParamSpec("_Rest")
_R = TypeVar("_R", default=Any, covariant=True)
_SMALL_CONTEXT = 16_384
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


@dataclass(frozen=True)
class ToolContext(Serving[Deps]):
    """Annotate a tool's parameter with this type to be given one. The model does not see it."""

    run: str
    call: str
    idempotency_key: str  # the same whenever this call is run again
    workspace: Path | None
    longest: int  # how many characters of its result the model will be given
    _run: Run = field(repr=False)


@dataclass(frozen=True)
class Inventory:
    """The code and tools that an agent can start in this process, its children's included."""

    files: tuple[str, ...] = ()  # their code runs here, so no worker may change them
    tools: frozenset[str] | None = frozenset()  # None when a tool set has yet to name its own

    def __or__(self, other: "Inventory") -> "Inventory":
        tools = None if self.tools is None or other.tools is None else self.tools | other.tools
        return Inventory(tuple(dict.fromkeys(self.files + other.files)), tools)


class Delegate(Protocol):
    """The agent or workflow that a tool runs as a child."""

    @property
    def _agents(self) -> Sequence[Any]:
        """Each a `ChildAgent`."""

    def _inventory(self) -> Inventory: ...


@dataclass(frozen=True, eq=False)
class Tool(Generic[_P, _R]):
    """A JSON Schema and a function, sync or async, which is called with keyword arguments.

    Attributes:
        safe_to_repeat: Whether it may run again after a crash, and beside other such calls.
        ask: Whether a call needs approval. A predicate takes the arguments as one dict, or
            those that it names, and a `ToolContext` as `context`.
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
    _delegate: Delegate | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise SetupError(
                f"{self.name!r} cannot name a tool. Use 1 to 64 ASCII letters, digits, _ or -, "
                "with no accent, as in tool(function, name='lookup')."
            )
        object.__setattr__(self, "__wrapped__", self.function)  # for `inspect.signature`

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        """A decorated function can still be called as it was."""
        result: _R = self.function(*args, **kwargs)
        return result

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, _Rest], _R]", instance: object, owner: type
    ) -> "Tool[_Rest, _R]": ...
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

    def asks(self, arguments: Json, context: ToolContext | None = None) -> bool:
        if not callable(self.ask):
            return self.ask
        from untildone.core.signature import parameter_of_type

        try:
            names = {*self.parameters.get("properties", ()), *arguments}
            wanted = dict(inspect.signature(self.ask).parameters)
            typed = (parameter_of_type(self.ask, kind) for kind in (ToolContext, RunContext))
            slots = {*typed, *({"context", self.context_parameter} - names)} & wanted.keys()
            ask = partial(self.ask, **{slot: context for slot in slots if slot})
            wanted = {name: p for name, p in wanted.items() if name not in slots}
            if any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
                return bool(ask(**arguments))
            if all(name in names or p.default is not p.empty for name, p in wanted.items()):
                return bool(ask(**{name: arguments[name] for name in names & wanted.keys()}))
            return bool(ask(_Arguments(arguments, names)))
        except Exception:
            log_exception(f"The approval predicate of {self.name} raised, so the call waits.")
            return True  # a broken predicate must not wave a call through


class ToolSetSpec(Value, frozen=True):
    """Where tools come from, as the journal keeps it. It holds no key."""

    function: str | None = None  # the name of a single tool, which only its program has
    set: str | None = None  # the name of a built-in set
    file: str | None = None  # a Python file or an MCP config
    hash: str = ""
    mcp: tuple[str, ...] | None = None  # the names of that config's servers
    sources: dict[str, str] = {}  # those servers' own scripts, with their hashes

    @property
    def name(self) -> str:
        return self.set or self.function or Path(self.file or "MCP").name


@dataclass(frozen=True)
class ToolSetContext:
    """What a tool set is opened with."""

    run: Run
    workspace: Workspace | None
    model: Model
    beside: Sequence[ToolSetSpec] = ()  # all of the agent's tools
    on_pause: list[Callable[[], Awaitable[None]]] = field(default_factory=list)  # see `Worker`

    @property
    def small_model(self) -> bool:
        """Whether prompts must be short, and tools have few arguments."""
        is_embedded = self.model.settings.spec.partition(":")[0] == "local"
        return is_embedded or (self.model.context or math.inf) <= _SMALL_CONTEXT


@runtime_checkable
class ToolSet(Protocol):
    """Tools that need a workspace, a process or a connection while a run advances."""

    @property
    def spec(self) -> ToolSetSpec: ...

    @property
    def needs_workspace(self) -> bool: ...

    def open(self, context: ToolSetContext) -> AbstractAsyncContextManager[Sequence[Tool]]: ...


def inventory_of(code: Iterable[Any]) -> Inventory:
    """Of tools and functions."""
    whole = Inventory()
    for each in code:
        if isinstance(each, Tool) and each._delegate:
            whole |= each._delegate._inventory()
            continue
        function = each.function if isinstance(each, Tool) else each
        while isinstance(function, partial):
            function = function.func
        layers = (function, inspect.unwrap(function), type(function).__call__)
        codes = filter(None, (getattr(layer, "__code__", None) for layer in layers))
        whole |= Inventory(tuple(os.path.realpath(each.co_filename) for each in codes))
    return whole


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
    function: Callable[_P, _R],
    /,
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    ask: Ask = False,
    timeout: float | None = None,
) -> Tool[_P, _R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    safe_to_repeat: bool = False,
    ask: Ask = False,
    timeout: float | None = None,
) -> Callable[[Callable[_P, _R]], Tool[_P, _R]]: ...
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
