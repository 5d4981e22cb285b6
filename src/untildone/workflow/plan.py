"""A workflow's graph once it is complete: its mistakes, and the order that it implies."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from untildone.core.errors import SetupError
from untildone.core.messages import Json
from untildone.core.text import did_you_mean
from untildone.diagram.graph import END, START, Edge, Graph, reachable
from untildone.workflow.fields import Fields
from untildone.workflow.nodes import Node


class WorkflowSpec(Struct, frozen=True):
    """A workflow's run, as the journal keeps it."""

    name: str
    graph: Graph
    input: Json
    sources: dict[str, str]  # the file that made it, with its hash


@dataclass(frozen=True)
class Branch:
    choose: Callable[[Any], Any]
    targets: Mapping[Any, str]


class Plan:
    def __init__(
        self,
        fields: Fields[Any],
        nodes: Mapping[str, Node],
        edges: Sequence[Edge],
        branches: Mapping[str, Branch],
    ) -> None:
        self.fields = fields
        self.nodes = nodes
        self.branches = branches
        self.graph = Graph((START, *nodes, END), tuple(edges))
        self._plain = [edge for edge in edges if not edge.conditional]
        self._require_known_nodes()
        self._require_a_way_through()
        forward = self.graph.forward_edges()
        self._below = {node: reachable(forward, node) - {node} for node in self.graph.nodes}
        self._require_separate_writes()

    def successors(self, node: str) -> list[str]:
        return [edge.target for edge in self._plain if edge.source == node]

    def ready(self, reached: Collection[str]) -> list[str]:
        """In the order that they were added. A join waits while a branch may still come to it."""
        awaited = set().union(*(self._below[node] for node in reached))
        return [node for node in self.nodes if node in reached and node not in awaited]

    def _require_known_nodes(self) -> None:
        for edge in self.graph.edges:
            for name in (edge.source, edge.target):
                if name not in self.graph.nodes:
                    raise SetupError(
                        f"The edge {edge.source} -> {edge.target} names {name!r}, which is no "
                        f"node.{did_you_mean(name, self.graph.nodes)}"
                    )

    def _require_a_way_through(self) -> None:
        edges = self.graph.edges
        if not any(edge.source == START for edge in edges):
            raise SetupError("The workflow has no first node. Add edge(START, NODE).")
        from_start = reachable(edges, START)
        for node in self.nodes:
            if node not in from_start:
                raise SetupError(f"Node {node} is unreachable. Add an edge to it, or remove it.")
        for node in reversed(list(self.nodes)):
            if END not in reachable(edges, node):
                raise SetupError(f"There is no way from {node} to the end. Add an edge to END.")
            if any(node in reachable(self._plain, after) for after in self.successors(node)):
                raise SetupError(f"The cycle through {node} can never end. Give it a branch().")

    def _require_separate_writes(self) -> None:
        """For declared writes on branches that are sure to run. Others show at run time."""
        for fork in (START, *self.nodes):
            sides = [reachable(self._plain, first) - {END} for first in self.successors(fork)]
            for left, right in itertools.combinations(sides, 2):
                for one, other in itertools.product(sorted(left - right), sorted(right - left)):
                    if one in self._below[other] or other in self._below[one]:
                        continue
                    both = set(self.nodes[one].writes) & set(self.nodes[other].writes)
                    if contested := both - self.fields.reducers.keys():
                        raise clash(min(contested), one, other)


def clash(field: str, one: str, other: str) -> SetupError:
    return SetupError(
        f"{one} and {other} run in parallel and both write {field!r}. Give the field a reducer, "
        "as in Annotated[list[str], append], or let them write different fields."
    )
