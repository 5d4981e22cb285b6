"""The same agent in each library: one async tool, with every event streamed to the caller."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

Add: TypeAlias = Callable[[int, int], Awaitable[int]]
Run: TypeAlias = Callable[[str], Awaitable[str]]  # from a task to its answer
INSTRUCTIONS = "Do the user's task, with tools where they help. Then give a short answer."
MOST_STEPS = 10_000
