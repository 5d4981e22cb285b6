"""Tools that leave a line in a file for each time that they really ran."""

import os
import time
from pathlib import Path

from untildone import ToolContext, tool

FOLDER = Path(os.environ.get("EFFECTS", ""))


def _work(name, context):
    with (FOLDER / "effects").open("a") as effects:
        effects.write(f"{name} {context.run} {context.call} {os.getpid()}\n")
    gates = (FOLDER / "gate", FOLDER / f"gate-{os.getpid()}")
    while any(gate.exists() and name in gate.read_text() for gate in gates):
        time.sleep(0.05)
    return f"{name} is done ({context.call})"


@tool
def charge(context: ToolContext) -> str:
    """Take money."""
    return _work("charge", context)


@tool(safe_to_repeat=True)
def look(context: ToolContext) -> str:
    """Read something."""
    return _work("look", context)


@tool(ask=True)
def refund(context: ToolContext) -> str:
    """Give money back."""
    return _work("refund", context)
