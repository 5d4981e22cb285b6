"""Places a graph in rows, top down. Edges get places too, so that none runs through a node."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from statistics import fmean

from untildone.diagram.graph import Edge, Graph

NODE_HEIGHT = 34
_ROW_HEIGHT, _GAP, _MARGIN, _CHARACTER = 44, 18, 22, 7.6


@dataclass(eq=False)
class Spot:
    row: int
    width: float
    x: float = 0
    neighbours: list["Spot"] = field(default_factory=list)

    @property
    def y(self) -> float:
        return _MARGIN + self.row * _ROW_HEIGHT


@dataclass
class Layout:
    nodes: dict[str, Spot]
    routes: dict[Edge, list[Spot]]  # from source to target; the second spot bears the label
    width: float
    height: float


def lay_out(graph: Graph) -> Layout:
    levels = _levels(graph)
    nodes = {name: Spot(2 * level, len(name) * _CHARACTER + 30) for name, level in levels.items()}
    routes = {edge: _route(edge, nodes) for edge in graph.edges}
    rows: defaultdict[int, list[Spot]] = defaultdict(list)
    spots = dict.fromkeys(itertools.chain(nodes.values(), *routes.values()))
    for spot in spots:
        rows[spot.row].append(spot)
    downwards = sorted(rows)
    for number in (*downwards, *reversed(downwards), *downwards):
        _arrange(rows[number])
    left = min(spot.x - spot.width / 2 for spot in spots) - _MARGIN
    for spot in spots:
        spot.x -= left
    width = max(spot.x + spot.width / 2 for spot in spots) + _MARGIN
    return Layout(nodes, routes, width, max(spot.y for spot in spots) + _MARGIN)


def _levels(graph: Graph) -> dict[str, int]:
    above: dict[str, list[str]] = {node: [] for node in graph.nodes}
    for edge in graph.forward_edges():
        above[edge.target].append(edge.source)
    levels = dict.fromkeys(graph.nodes, 0)
    for node in TopologicalSorter(above).static_order():
        levels[node] = max((levels[other] + 1 for other in above[node]), default=0)
    return levels


def _route(edge: Edge, nodes: dict[str, Spot]) -> list[Spot]:
    source, target = nodes[edge.source], nodes[edge.target]
    step = 1 if target.row >= source.row else -1
    between = range(source.row + step, target.row, step) or [source.row + 1]
    route = [source, *(Spot(row, 4) for row in between), target]
    route[1].width = max(len(edge.label) * _CHARACTER * 0.85, 4)
    for one, other in itertools.pairwise(route):
        one.neighbours.append(other)
        other.neighbours.append(one)
    return route


def _arrange(row: list[Spot]) -> None:
    """Each spot as near to the middle of its neighbours as the others leave room for."""
    wanted = {spot: fmean([other.x for other in spot.neighbours] or [0]) for spot in row}
    row.sort(key=wanted.__getitem__)
    row[0].x = wanted[row[0]]
    for left, spot in itertools.pairwise(row):
        spot.x = max(wanted[spot], left.x + (left.width + spot.width) / 2 + _GAP)
    drift = fmean(spot.x - wanted[spot] for spot in row)
    for spot in row:
        spot.x -= drift
