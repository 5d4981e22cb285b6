"""Pictures of a workflow, or of an agent's own loop."""

from untildone.diagram.graph import END, START, Edge, Graph, to_mermaid
from untildone.diagram.runs import agent_graph, current_nodes, graph_of
from untildone.diagram.svg import to_svg

__all__ = [
    "END",
    "START",
    "Edge",
    "Graph",
    "agent_graph",
    "current_nodes",
    "graph_of",
    "to_mermaid",
    "to_svg",
]
