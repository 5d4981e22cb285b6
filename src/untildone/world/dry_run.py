"""A dry run, which shows whether an agent works before any model is paid for it."""

import time
from typing import Any

from untildone.world.sandboxed import Call, Fault, Handle, Handled

STAND_IN = "This is a stand-in for a reply."
_PEERS = ["agent1", "agent2", "agent3"]
# Between them, these take both sides of a branch on the first random number.
_REHEARSALS: tuple[tuple[str, list[str], float], ...] = (
    ("", _PEERS, 0.0),
    ("", _PEERS, 0.999),
    (" with no peers", [], 0.0),
)


async def dry_run(source: str, message: str) -> Handled:
    """Handle a message with a `ctx` that reaches no model and no agent. Raises `Fault`."""
    for circumstance, peers, draw in _REHEARSALS:
        handle = Handle(source, "agent0", seed="dry run", now=time.time(), first_draw=draw)
        try:
            handled = await handle.run(message, _StandIns(peers).serve)
        except Fault as fault:
            replied = any(call.kind in ("ask", "send") for call in handle.calls)
            hint = f" Each ask and send had returned {STAND_IN!r}." if replied else ""
            raise Fault(f"In a dry run{circumstance}: {fault}{hint}") from None
    return handled


class _StandIns:
    def __init__(self, peers: list[str]) -> None:
        self._peers = peers
        self._memory: dict[str, Any] = {}

    async def serve(self, call: Call) -> Any:
        match call.kind, call.arguments:
            case "peers", _:
                return self._peers
            case "create", _:
                return "agent4"
            case "remember", [key, value]:
                return self._memory.update({key: value})
            case "recall", [key]:
                return self._memory.get(key)
        return STAND_IN
