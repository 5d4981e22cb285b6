"""Whether two agents are near copies: alike both in what they say and in what they do."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from untildone.world.source import parsed

_SHARE_OF_PHRASES = 0.15
_MOST_PHRASES = 12  # or a long template would hide any new persona
_SHARE_OF_LOGIC = 0.05
_IDLE = ast.expr_context | ast.Import | ast.ImportFrom | ast.Pass


@dataclass(frozen=True)
class Likeness:
    """Comments, docstrings, annotations, imports, numbers and variables' names do not count."""

    phrases: frozenset[str]  # each two words in a row
    logic: Counter[str]

    @staticmethod
    @lru_cache(maxsize=512)  # the template's, and those of agents that are about to join
    def of(source: str) -> "Likeness":
        phrases: set[str] = set()
        logic: Counter[str] = Counter()
        ahead: list[ast.AST] = [parsed(source)]
        while ahead:
            parent = ahead.pop()
            for node in _parts(parent):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    words = re.findall(r"\w+", node.value.casefold())
                    phrases.update(map(" ".join, pairwise(["", *words, ""] if words else [])))
                else:
                    logic[f"{_step(parent)}>{_step(node)}"] += 1
                    ahead.append(node)
        return Likeness(frozenset(phrases), logic)

    def is_near(self, other: "Likeness") -> bool:
        shared = len(self.phrases & other.phrases)
        in_all = len(self.phrases) + len(other.phrases) - shared
        if in_all - shared > min(_SHARE_OF_PHRASES * in_all, _MOST_PHRASES):
            return False
        differing = (self.logic - other.logic) + (other.logic - self.logic)
        return differing.total() <= _SHARE_OF_LOGIC * (self.logic | other.logic).total()


def _parts(parent: ast.AST) -> Iterator[ast.AST]:
    annotations = [getattr(parent, field, None) for field in ("annotation", "returns")]
    for node in ast.iter_child_nodes(parent):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not (is_docstring or node in annotations or isinstance(node, _IDLE)):
            yield node


def _step(node: ast.AST) -> str:
    called = node.func if isinstance(node, ast.Call) else None
    return (
        called.attr
        if isinstance(called, ast.Attribute)
        else type(node).__name__.removeprefix("Ann")
    )
