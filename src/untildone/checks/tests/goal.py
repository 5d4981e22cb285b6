"""What the user asks of the tests. `Tests` describes each field."""

from untildone.core.messages import Value

TIMEOUT = 600


class Goal(Value, frozen=True):
    command: str
    fix: tuple[str, ...] = ()
    refactor: bool = False
    hidden: str | None = None
    may_change: tuple[str, ...] = ()
    report: str | None = None
    timeout: float = TIMEOUT
    drafted: dict[str, str] = {}

    def names(self, test: str) -> bool:
        return any(text in test for text in self.fix)
