"""A graph as data, and as Mermaid."""

import re
from collections.abc import Iterable

from untildone.core.messages import Value

START, END = "START", "END"


class Edge(Value, frozen=True):
    source: str
    target: str
    conditional: bool = False
    label: str = ""


class Graph(Value, frozen=True):
    nodes: tuple[str, ...]  # START and END among them
    edges: tuple[Edge, ...]

    def forward_edges(self) -> list[Edge]:
        """All but those that close a cycle, on a walk from the start."""
        forward: list[Edge] = []
        seen: set[str] = set()

        def walk(node: str, path: frozenset[str]) -> None:
            seen.add(node)
            for edge in self.edges:
                if edge.source == node and edge.target not in path:
                    forward.append(edge)
                    if edge.target not in seen:
                        walk(edge.target, path | {edge.target})

        walk(START, frozenset([START]))
        return forward


def reachable(edges: Iterable[Edge], start: str) -> set[str]:
    """The nodes that the edges lead to from `start`, itself included."""
    edges, found = list(edges), {start}
    while more := {edge.target for edge in edges if edge.source in found} - found:
        found |= more
    return found


def to_mermaid(graph: Graph) -> str:
    ids = {node: f"n{number}" for number, node in enumerate(graph.nodes)}
    lines = ["flowchart TD"]
    for node, name in ids.items():
        shape = "([{}])" if node in (START, END) else "[{}]"
        lines.append(f"    {name}{shape.format(_quoted(node))}")
    for edge in graph.edges:
        arrow = "-.->" if edge.conditional else "-->"
        label = f"|{_quoted(edge.label)}|" if edge.label else ""
        lines.append(f"    {ids[edge.source]} {arrow}{label} {ids[edge.target]}")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return '"' + re.sub(r"[^\w .,-]", lambda match: f"#{ord(match[0])};", text) + '"'
