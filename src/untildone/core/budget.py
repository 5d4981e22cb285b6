"""What a run may spend, and what it has spent."""

import math
from typing import Literal, TypeAlias

from msgspec import Struct, structs

from untildone.core.errors import SetupError

Limit: TypeAlias = Literal["steps", "tokens", "cost"]


class Usage(Struct, frozen=True):
    """Cached and cache-write tokens are part of the input, reasoning tokens of the output."""

    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None  # None when no price is known
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        unpriced = self.usd is None and other.usd is None
        return Usage(
            self.steps + other.steps,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            # Rounded, or ten requests of $0.05 would stay just under a cap of $0.50.
            None if unpriced else round((self.usd or 0) + (other.usd or 0), 12),
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.estimated or other.estimated,
        )


class Budget(Struct, frozen=True, omit_defaults=True):
    """Limits for a run and all its children.

    A limit that is left out keeps its value: on a new run that is 100 steps a turn, 3 errors in
    a row, 5 attempts, and no limit on tokens, money or time.
    """

    steps: int | None = None
    tokens: int | None = None
    usd: float | None = None
    seconds: float | None = None
    errors: int | None = None
    attempts: int | None = None

    def __post_init__(self) -> None:
        for name, limit in structs.asdict(self).items():
            if limit is None:
                continue
            whole = name not in ("usd", "seconds")
            if not isinstance(limit, int if whole else int | float) or not 0 < limit < math.inf:
                kind = "whole number" if whole else "number"
                raise SetupError(f"The limit on {name} must be a {kind} above 0, not {limit!r}.")

    def updated(self, other: "Budget | None") -> "Budget":
        """This budget with every limit that `other` sets."""
        if other is None:
            return self
        if not isinstance(other, Budget):
            raise SetupError(f"{other!r} is no budget. Give one such as Budget(steps=20).")
        pairs = zip(structs.astuple(self), structs.astuple(other), strict=True)
        return Budget(*(old if new is None else new for old, new in pairs))

    def within(self, parent: "Budget") -> "Budget":
        """A child's budget. Spending needs no narrowing: it is charged to every ancestor."""
        return structs.replace(
            self,
            errors=min(filter(None, (self.errors, parent.errors)), default=None),
            attempts=min(filter(None, (self.attempts, parent.attempts)), default=None),
        )

    def for_turn(self, turn: "Budget | None", spent: Usage, seconds: float) -> "Budget":
        """A conversation's limits, narrowed to what the turn that begins now may add."""
        turn = Budget(steps=None if self.steps else DEFAULT_BUDGET.steps).updated(turn)
        used = {"steps": spent.steps, "tokens": spent.tokens, "usd": spent.usd, "seconds": seconds}
        ends = {
            name: min((so_far or 0) + more, getattr(self, name) or math.inf)
            for name, so_far in used.items()
            if (more := getattr(turn, name))
        }
        return structs.replace(self.updated(turn), **ends)

    def above(self, ceiling: "Budget") -> list[str]:
        """The limits that are higher than the ceiling's, or absent."""
        limits = structs.asdict(ceiling).items()
        return [name for name, most in limits if most and (getattr(self, name) or math.inf) > most]

    def reached(self, spent: Usage, *, step: bool = True) -> Limit | None:
        """The limit that forbids another request. A judge's request is no step."""
        if step and self.steps is not None and spent.steps >= self.steps:
            return "steps"
        if self.tokens is not None and spent.tokens >= self.tokens:
            return "tokens"
        if self.usd is not None and (spent.usd or 0) >= self.usd:
            return "cost"
        return None


DEFAULT_BUDGET = Budget(steps=100, errors=3, attempts=5)
