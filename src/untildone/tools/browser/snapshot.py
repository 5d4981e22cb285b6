"""A page's accessibility tree as text, and the refs by which its elements are named."""

import re
from dataclasses import dataclass

from untildone.core.text import digest

_REF = re.compile(r"\[ref=(\w+)\]")
_PASSING = re.compile(r" \[(?:ref=\w+|active)\]")
_NAMED = re.compile(r"""^ *- '?(\w+ ".*").*\[ref=(\w+)\]""", re.MULTILINE)
_POINTER = " [cursor=pointer]"


@dataclass(frozen=True)
class Snapshot:
    tree: str

    @property
    def text(self) -> str:
        return self.tree.replace(_POINTER, "") or "(The page is empty.)"

    @property
    def refs(self) -> list[str]:
        return _REF.findall(self.tree)

    @property
    def shape(self) -> str:
        """Equal for pages that read the same, though another browser numbers them otherwise."""
        return digest(_PASSING.sub("", self.tree))

    @property
    def controls(self) -> dict[str, str]:
        """What a person who approves a call is told of each named element, by ref."""
        return {ref: label[:80] for label, ref in _NAMED.findall(self.tree)}


def bare(ref: str) -> str:
    """Models also write a ref as they saw it, as in [ref=e7]."""
    return ref.strip("[] ").removeprefix("ref=")
