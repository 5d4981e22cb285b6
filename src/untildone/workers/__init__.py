"""Outside agents as the worker. We supply the workspace, the checks, the journal and the limits."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from untildone.core.budget import Budget
from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.core.run import Worker
from untildone.core.tool import ToolSetContext
from untildone.spec import AgentSpec
from untildone.tools.extras import require_extra
from untildone.workers.programs import is_outside, program_of

if TYPE_CHECKING:
    from untildone.core.output import OutputType

__all__ = ["is_outside", "open_worker", "require_usable"]


def require_usable(spec: AgentSpec, budget: Budget, permissions: Permissions) -> None:
    """Refuse what an outside worker could only ignore."""
    if not spec.worker or not is_outside(spec.worker):
        return
    program = program_of(spec.worker)
    if program.speaks_acp:
        require_extra("acp", f"The worker {program.name}", "acp", "psutil")
    program.require_reports(budget, program.reports)
    if own := [each.name for each in spec.tools if not each.set]:
        raise SetupError(
            f"{program.name} has its own tools, and cannot be given {own[0]}. "
            "Add that in the agent's own settings, or use the built-in worker."
        )
    if permissions.ask:
        raise SetupError(
            f"{program.name} decides itself which calls need approval, so --ask cannot hold. "
            "Set that in the agent's own settings."
        )


@contextlib.asynccontextmanager
async def open_worker(
    spec: AgentSpec, context: ToolSetContext, output: "OutputType | None" = None
) -> AsyncIterator[Worker]:
    from untildone.workers.turns import CommandWorker, OutsideWorker
    from untildone.workspace import Folder

    state = context.run.state
    require_usable(spec, state.budget, state.permissions)
    assert spec.worker and isinstance(context.workspace, Folder)
    program = program_of(spec.worker)
    program.require_installed()
    kind: type[OutsideWorker] = CommandWorker
    if program.speaks_acp:
        from untildone.workers.acp import AcpWorker

        kind = AcpWorker
    worker = kind(program, context.run, context.workspace, spec.instructions, output)
    async with contextlib.aclosing(worker):
        yield worker
