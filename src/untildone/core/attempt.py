"""What a check is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from untildone.core.events import CheckResult
from untildone.core.messages import Message
from untildone.core.protocols import FileChange, Model

if TYPE_CHECKING:
    from untildone.core.run import Run


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """The worker's answer, with all that led to it."""

    task: str
    answer: str
    number: int = 1
    output: Any = None  # the answer as the agent's `output` type
    messages: Sequence[Message] = ()
    files: Sequence[FileChange] = ()  # what the run has changed
    workspace: Path | None = None
    earlier: Sequence[CheckResult] = ()  # from the attempts before this one
    # For the built-in checks: the run that pays and permits, and its default judge.
    _run: "Run" = field(repr=False)
    _judge: Model = field(repr=False)
