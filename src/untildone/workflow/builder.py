"""How a workflow's nodes and edges are declared."""

import itertools
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from string import Formatter
from typing import Any, Generic, TypeAlias, TypeVar, overload

from typing_extensions import is_typeddict

from untildone.agent import Agent
from untildone.checks import Until, as_checks
from untildone.core.errors import SetupError
from untildone.core.signature import parameter_of_type
from untildone.core.tool import ToolContext
from untildone.diagram import END, START, Edge, to_mermaid, to_svg
from untildone.workflow.fields import Fields, State
from untildone.workflow.nodes import AgentNode, FunctionNode, Node, QuestionNode, Wording
from untildone.workflow.plan import Branch, Plan

_F = TypeVar("_F", bound=Callable[..., Any])
Name: TypeAlias = str | Callable[..., Any]  # a node's name, or the function of that name
MOST_NODES = 500


class Builder(Generic[State]):
    def __init__(self, state: type[State]) -> None:
        self._fields = Fields(state)
        self._nodes: dict[str, Node] = {}
        self._edges: dict[Edge, None] = {}
        self._branches: dict[str, Branch] = {}

    @overload
    def node(
        self,
        function: _F,
        /,
        *,
        name: str | None = None,
        safe_to_repeat: bool = False,
        ask: bool | Callable[[State], bool] = False,
        timeout: float | None = None,
    ) -> _F: ...
    @overload
    def node(
        self,
        /,
        *,
        name: str | None = None,
        safe_to_repeat: bool = False,
        ask: bool | Callable[[State], bool] = False,
        timeout: float | None = None,
    ) -> Callable[[_F], _F]: ...
    def node(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        safe_to_repeat: bool = False,
        ask: bool | Callable[[State], bool] = False,
        timeout: float | None = None,
    ) -> Any:
        """Add a function that takes the state and returns a dict of the fields to change.

        The options are those of a tool. With a TypedDict as its return type, its writes are
        checked before anything runs.
        """

        def add(function: _F) -> _F:
            writes, context = _declared_writes(function), parameter_of_type(function, ToolContext)
            label = name or _name(function)
            self._add(FunctionNode(label, writes, function, context, safe_to_repeat, ask, timeout))
            return function

        return add if function is None else add(function)

    def agent(
        self,
        name: str,
        agent: Agent[Any],
        *,
        task: str | Callable[[State], str],
        into: str,
        until: Until = (),
        remember: bool = False,
    ) -> None:
        """Add an agent, whose answer goes `into` a field. `task` can name fields: "{mail}".

        With `remember`, each visit in a cycle continues the conversation of the one before.
        """
        self._require_fields_of(task, name)
        self._add(AgentNode(name, (into,), agent._part(), task, as_checks(until), remember))

    def question(self, name: str, question: str | Callable[[State], str], *, into: str) -> None:
        """Add a node that waits for a person's reply, and asks again if it does not fit."""
        self._require_fields_of(question, name)
        self._add(QuestionNode(name, (into,), question))

    def edge(self, *path: Name | list[Name]) -> None:
        """Connect each step to the next. The nodes of a list run in parallel."""
        if len(path) < 2:
            raise SetupError("An edge needs two ends, as in edge(START, 'first').")
        steps = [step if isinstance(step, list) else [step] for step in path]
        for sources, targets in itertools.pairwise(steps):
            for source, target in itertools.product(sources, targets):
                self._connect(Edge(_name(source), _name(target)))

    def branch(
        self,
        source: Name,
        choose: Callable[[State], Any],
        targets: Mapping[Any, Name] | Iterable[Name],
    ) -> None:
        """After `source`, go where `choose` says: to one key of `targets`, or to a list of them."""
        if _name(source) in self._branches:
            raise SetupError(f"{_name(source)} has a branch already. Put both conditions in one.")
        if not isinstance(targets, Mapping):
            targets = {_name(target): target for target in targets}
        named = {choice: _name(target) for choice, target in targets.items()}
        self._branches[_name(source)] = Branch(choose, named)
        for choice, target in named.items():
            label = "" if choice == target else str(getattr(choice, "value", choice))
            self._connect(Edge(_name(source), target, True, label))

    def mermaid(self) -> str:
        """The graph in Mermaid, with conditional edges dotted. This also checks it."""
        return to_mermaid(self._plan().graph)

    def svg(self) -> str:
        return to_svg(self._plan().graph)

    def _repr_svg_(self) -> str:
        return self.svg()

    def _plan(self) -> Plan:
        return Plan(self._fields, dict(self._nodes), list(self._edges), dict(self._branches))

    def _add(self, node: Node) -> None:
        if not re.fullmatch(r"\w[\w-]{0,39}", node.name, re.ASCII):
            raise SetupError(
                f"{node.name!r} cannot name a node. Use up to 40 letters, digits, _ or -."
            )
        if node.name in (START, END, *self._nodes):
            raise SetupError(f"There is a node named {node.name} already. Choose another name.")
        if len(self._nodes) >= MOST_NODES:
            raise SetupError(f"A workflow can have {MOST_NODES} nodes. Split it up.")
        self._fields.require(node.writes, node.name)
        self._nodes[node.name] = node

    def _connect(self, edge: Edge) -> None:
        if edge.source == END or edge.target == START:
            raise SetupError(f"{edge.source} -> {edge.target}: no edge leaves END or enters START.")
        self._edges[edge] = None

    def _require_fields_of(self, wording: Wording, node: str) -> None:
        if isinstance(wording, str):
            slots = [slot for _, slot, _, _ in Formatter().parse(wording) if slot is not None]
            self._fields.require((re.split(r"[.\[]", slot)[0] for slot in slots), node)


def _name(node: Name) -> str:
    return node if isinstance(node, str) else getattr(node, "__name__", repr(node))


def _declared_writes(function: Callable[..., Any]) -> tuple[str, ...]:
    try:
        returned = typing.get_type_hints(function).get("return")
    except (NameError, TypeError):  # its writes will be checked when it runs
        return ()
    return tuple(returned.__annotations__) if returned and is_typeddict(returned) else ()
