"""A graph as SVG. It needs no stylesheet, and a page can restyle it by its classes."""

import itertools
from collections.abc import Collection
from html import escape

from untildone.diagram.graph import END, START, Edge, Graph
from untildone.diagram.layout import NODE_HEIGHT, Spot, lay_out

_LINE, _INK, _PAPER, _LIT = "#7c8597", "#1c2333", "#eef1f7", "#ffd666"


def to_svg(graph: Graph, lit: Collection[str] = ()) -> str:
    layout = lay_out(graph)
    width, height = round(layout.width), round(layout.height)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="diagram" role="img" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" '
        f'font-size="13" text-anchor="middle"><title>{escape(", ".join(graph.nodes))}</title>',
        *(_line(edge, route) for edge, route in layout.routes.items()),
        *(_label(edge.label, route[1]) for edge, route in layout.routes.items() if edge.label),
        *(_node(name, spot, name in lit) for name, spot in layout.nodes.items()),
        "</svg>",
    ]
    return "\n".join(parts)


def _node(name: str, spot: Spot, lit: bool) -> str:
    corner = NODE_HEIGHT // 2 if name in (START, END) else 7
    return (
        f'<g class="node{" lit" if lit else ""}" data-node="{escape(name)}">'
        f"{_box(spot, NODE_HEIGHT)} "
        f'rx="{corner}" fill="{_LIT if lit else _PAPER}" stroke="{_LINE}"/>'
        f'<text x="{spot.x:.0f}" y="{spot.y + 4.5}" fill="{_INK}">{escape(name)}</text></g>'
    )


def _label(text: str, spot: Spot) -> str:
    return (
        f'<g class="label">{_box(spot, 16)} rx="4" fill="white"/><text x="{spot.x:.0f}" '
        f'y="{spot.y + 4}" font-size="11" fill="{_INK}">{escape(text)}</text></g>'
    )


def _box(spot: Spot, height: int) -> str:
    x, y = spot.x - spot.width / 2, spot.y - height / 2
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{spot.width:.0f}" height="{height}"'


def _line(edge: Edge, route: list[Spot]) -> str:
    loop = 8 if edge.source == edge.target else 0
    start, (x, y) = _port(route[0], route[1], -loop), _port(route[-1], route[-2], loop)
    back = 7 if route[-2].y > y else -7  # from the arrow's tip to its base
    points = [start, *((spot.x, spot.y) for spot in route[1:-1]), (x, y + back)]
    path = f"M{start[0]:.0f} {start[1]:.0f}"
    # It leaves and enters upright, and passes each point between in its neighbours' direction.
    leans = [0, *((b[0] - a[0]) / 5 for a, b in zip(points, points[2:], strict=False)), 0]
    for ((x1, y1), out), ((x2, y2), into) in itertools.pairwise(zip(points, leans, strict=True)):
        rise = (y2 - y1) * 0.4
        curve = (x1 + out, y1 + rise, x2 - into, y2 - rise, x2, y2)
        path += " C" + " ".join(f"{number:.0f}" for number in curve)
    dots = ' stroke-dasharray="2 4" stroke-linecap="round"' if edge.conditional else ""
    return (
        f'<g class="edge"><path d="{path}" fill="none" stroke="{_LINE}" stroke-width="1.5"{dots}/>'
        f'<polygon points="{x:.0f},{y:.0f} {x - 4:.0f},{y + back:.0f} {x + 4:.0f},{y + back:.0f}" '
        f'fill="{_LINE}"/></g>'
    )


def _port(node: Spot, towards: Spot, shift: float) -> tuple[float, float]:
    """Where an edge meets a node: on the side that faces it, and a little its way."""
    reach = node.width / 2 - 14
    x = node.x + max(-reach, min(reach, (towards.x - node.x) / 3 + shift))
    return x, node.y + NODE_HEIGHT / 2 * (1 if towards.y > node.y else -1)
