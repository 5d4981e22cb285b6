"""The graph that a run moves through, and where it is now."""

from msgspec import Struct

from untildone.core.events import SUCCEEDED
from untildone.core.state import RunState
from untildone.diagram.graph import END, START, Edge, Graph

WORKER, TOOLS, CHECKS = "worker", "tools", "checks"


def agent_graph(*, tools: bool = True, checks: bool = True) -> Graph:
    nodes, edges = [START, WORKER], [Edge(START, WORKER)]
    if tools:
        nodes.append(TOOLS)
        edges += [Edge(WORKER, TOOLS, True, "calls"), Edge(TOOLS, WORKER, label="results")]
    edges.append(Edge(WORKER, CHECKS if checks else END, tools, "answer"))
    if checks:
        nodes.append(CHECKS)
        edges += [Edge(CHECKS, WORKER, True, "feedback"), Edge(CHECKS, END, True, "passed")]
    return Graph((*nodes, END), tuple(edges))


class _Drawn(Struct):
    """All that a drawing needs of a run's spec, whatever its kind."""

    graph: Graph | None = None
    tools: list[object] = []


def graph_of(state: RunState) -> Graph:
    spec = state.spec(_Drawn)
    return spec.graph or agent_graph(tools=bool(spec.tools), checks=bool(state.conversation.checks))


def current_nodes(state: RunState) -> set[str]:
    if state.outcome and state.outcome.status in SUCCEEDED:
        return {END}
    if state.spec(_Drawn).graph:
        rounds = list(state.notes.get("node", {}).values())
        return set(rounds[-1]) if rounds else {START}
    talk = state.conversation
    if talk.open_calls:
        return {TOOLS}
    checking = talk.unchecked or (state.outcome and talk.verdict)
    return {CHECKS if checking and talk.checks else WORKER}
