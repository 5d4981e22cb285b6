"""Whether two agents are near copies: alike both in what they say and in what they do."""

import ast
import re
from collections import Counter
from dataclasses import dataclass

from untildone.world.source import parsed

_SHARE_OF_WORDS = 0.15
_MOST_WORDS = 10  # or a long template would hide any new persona
_SHARE_OF_LOGIC = 0.05


@dataclass(frozen=True)
class Likeness:
    """Comments, docstrings, layout, numbers and the names of variables are no part of it."""

    words: frozenset[str]
    logic: Counter[str]

    @classmethod
    def of(cls, source: str) -> "Likeness":
        words: set[str] = set()
        logic: Counter[str] = Counter()
        for parent in ast.walk(parsed(source)):
            if _is_remark(parent):
                continue
            for node in ast.iter_child_nodes(parent):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    words.update(re.findall(r"\w+", node.value.casefold()))
                elif not _is_remark(node) and not isinstance(node, ast.expr_context):
                    logic[f"{type(parent).__name__}>{_step(node)}"] += 1
        return cls(frozenset(words), logic)

    def is_near(self, other: "Likeness") -> bool:
        shared = len(self.words & other.words)
        in_all = len(self.words) + len(other.words) - shared
        if in_all - shared > min(_SHARE_OF_WORDS * in_all, _MOST_WORDS):
            return False
        differing = (self.logic - other.logic) + (other.logic - self.logic)
        return differing.total() <= _SHARE_OF_LOGIC * (self.logic | other.logic).total()


def _is_remark(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _step(node: ast.AST) -> str:
    called = node.func if isinstance(node, ast.Call) else None
    return called.attr if isinstance(called, ast.Attribute) else type(node).__name__
