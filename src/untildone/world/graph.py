"""Who wrote to whom, laid out so that agents who talk are near each other."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from untildone.world.registry import Message, number_of

Pair: TypeAlias = tuple[str, str]

MOST_NODES = 200  # more could not be read
_WIDEST = 960
_MARGIN = 24
_ROUNDS = 250


class Node(NamedTuple):
    name: str
    number: int
    x: int
    y: int
    sent: int
    received: int


class Arrow(NamedTuple):
    sender: str
    receiver: str
    messages: int
    path: str


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    arrows: list[Arrow]
    radius: int
    width: int
    height: int
    left_out: int  # messages

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "Graph":
        shown = Counter(_first_pairs(messages))
        sent = Counter(message.sender for message in messages)
        received = Counter(message.receiver for message in messages)
        count = len({name for pair in shown for name in pair})
        radius = 16 if count <= 60 else 12
        height = min(max(round(75 * math.sqrt(count)), 140), _WIDEST)
        places = _places(tuple(sorted(shown)), height, radius) if shown else {}
        nodes = [
            Node(name, number_of(name), round(at.real), round(at.imag), sent[name], received[name])
            for name, at in places.items()
        ]
        arrows = [
            Arrow(a, b, times, _path(places[a], places[b], radius, bent=(b, a) in shown))
            for (a, b), times in shown.items()
        ]
        width = max((node.x for node in nodes), default=0) + _MARGIN
        height = max((node.y for node in nodes), default=0) + _MARGIN
        return cls(nodes, arrows, radius, width, height, len(messages) - shown.total())

    def paths_of(self, name: str) -> str:
        return "".join(
            arrow.path for arrow in self.arrows if name in (arrow.sender, arrow.receiver)
        )


def _first_pairs(messages: Sequence[Message]) -> list[Pair]:
    """Of the first ideas' messages, as far as their agents fit."""
    names: set[str] = set()
    pairs = []
    for message in sorted(messages, key=lambda message: number_of(message.idea)):
        if len(names | {message.sender, message.receiver}) <= MOST_NODES:
            names |= {message.sender, message.receiver}
            pairs.append((message.sender, message.receiver))
    return pairs


@lru_cache(maxsize=4)
def _places(pairs: tuple[Pair, ...], height: int, radius: int) -> dict[str, complex]:
    """Arrows pull, near agents push, and the frame holds them all. A point is a complex number."""
    order = _walk(pairs)
    index = {name: place for place, name in enumerate(order)}
    starts, ends = np.array([(index[a], index[b]) for a, b in pairs]).T
    half = complex(min(_WIDEST, 3 * height) / 2 - _MARGIN, height / 2 - _MARGIN)
    gap = min(math.sqrt(4 * half.real * half.imag / len(order)), 160)
    turn = np.linspace(0, 2 * np.pi, len(order), endpoint=False)
    at = np.cos(turn) * half.real + 1j * np.sin(turn) * half.imag
    # Two agents that met in one corner could never part, so each has a frame of its own.
    frame = half - np.exp(1j * turn)
    for reach in np.linspace(1, 0.01, _ROUNDS):
        apart = at[:, None] - at[None, :]
        distance = np.abs(apart) + 0.01
        push = np.maximum(gap * (1.25 + 2 * reach) - distance, 0) * gap / distance
        push += 4 * np.maximum(3.4 * radius - distance, 0)
        force = (apart / distance * push).sum(axis=1) * (0.3 - 0.15 * reach)
        pull = (at[ends] - at[starts]) * 0.4 * min(8 * reach, 1) ** 2  # a crowd spreads out at last
        np.add.at(force, starts, pull)
        np.add.at(force, ends, -pull)
        at += force / (np.abs(force) + 1e-9) * np.minimum(np.abs(force), reach * gap)
        at = at.real.clip(-frame.real, frame.real) + 1j * at.imag.clip(-frame.imag, frame.imag)
    corner = complex(at.real.min() - _MARGIN, at.imag.min() - _MARGIN)
    return dict(zip(order, (at - corner).tolist(), strict=True))


def _walk(pairs: Sequence[Pair]) -> list[str]:
    """Depth first, so that neighbours start out side by side."""
    neighbours: dict[str, list[str]] = {}
    for a, b in pairs:
        neighbours.setdefault(a, []).append(b)
        neighbours.setdefault(b, []).append(a)
    seen: dict[str, None] = {}
    ahead = list(neighbours)
    while ahead:
        if (name := ahead.pop()) not in seen:
            seen[name] = None
            ahead += neighbours[name]
    return list(seen)


def _path(start: complex, end: complex, radius: int, *, bent: bool) -> str:
    middle = (start + end) / 2 + (end - start) * 0.18j * bent

    def rim(centre: complex, clearance: int) -> complex:
        return centre + (middle - centre) / (abs(middle - centre) or 1) * (radius + clearance)

    a, b, c = (f"{p.real:.0f} {p.imag:.0f}" for p in (rim(start, 0), middle, rim(end, 2)))
    return f"M{a}Q{b} {c}"
