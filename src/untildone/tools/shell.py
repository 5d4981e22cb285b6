"""Shell commands in the workspace, in the sandbox."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import cast

from untildone.core.errors import ToolError
from untildone.core.text import unfenced
from untildone.core.threads import in_thread
from untildone.core.tool import Tool, ToolSetContext, tool
from untildone.sandbox import UNCONFINED, chosen_sandbox, run_command
from untildone.workspace import Folder

NEEDS_WORKSPACE = True
MOST_SECONDS = 3600


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    run, workspace = context.run, cast(Folder, context.workspace)
    confined = await in_thread(chosen_sandbox) != "none"

    @tool(ask=not confined)
    async def shell(command: str, timeout: int = 120) -> str:
        """Run a shell command."""
        if not command.strip():
            raise ToolError("The command is empty. Give one, such as: ls")
        if not 0 < timeout <= MOST_SECONDS:
            raise ToolError(f"The timeout is in seconds, from 1 to {MOST_SECONDS}.")
        if not confined:
            workspace.caution(UNCONFINED)
        async with workspace.recording() as restored:
            ran = await run_command(unfenced(command), run.state.permissions, timeout=timeout)
        lines = [ran.output.rstrip("\n")] if ran.output.strip() else []
        lines += [
            f"{path} is protected, so the change to it was undone."
            for path in (*restored, *ran.restored)
        ]
        if ran.timed_out:
            lines.append(f"It was stopped after {timeout} s. Do less, or give a higher timeout.")
            raise ToolError("\n".join(lines))
        if ran.code:
            lines.append(f"(failed with exit code {ran.code})")
        return "\n".join(lines) or "It succeeded, and printed nothing."

    yield [shell if confined else replace(shell, preview=lambda _: UNCONFINED)]
