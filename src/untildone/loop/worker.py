"""The live things that the loop works with."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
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
    foreign_tools: frozenset[str] = frozenset()  # those that do not record their own changes

    def recording(self, needed: bool, *, required: bool) -> AbstractAsyncContextManager[object]:
        if self.workspace and needed:
            return self.workspace.recording(required=required)
        return nullcontext()
