"""The live things that the loop works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from untildone.core.protocols import Check, Model, Workspace
from untildone.core.tool import Tool

if TYPE_CHECKING:
    from untildone.core.output import OutputType


@dataclass(frozen=True)
class Worker:
    model: Model
    judge: Model
    system: str
    tools: Mapping[str, Tool]
    checks: Sequence[Check]
    workspace: Workspace | None = None
    output: "OutputType | None" = None
