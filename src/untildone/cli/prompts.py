"""Asking the person at the terminal for a decision or a reply. Silence settles nothing."""

import sys

from prompt_toolkit import PromptSession
from prompt_toolkit.output import create_output
from rich.text import Text

from untildone.cli.progress import call_text
from untildone.cli.terminal import console, plain
from untildone.core.events import Outcome, Pending
from untildone.runtime import Handle, Runtime
from untildone.runtime.runtime import Restore

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_IN_DOUBT = (
    "This call was cut off, and may or may not have taken effect. Running it again could do it "
    "twice. If you say no, the model is told that its outcome is unknown."
)


async def settle(runtime: Runtime, restore: Restore, outcome: Outcome) -> Handle | None:
    """Go on with a waiting run as the person says, or give None if they leave it waiting."""
    try:
        if not outcome.pending or outcome.reason == "question":
            if outcome.reason == "blocked":
                console().print(Text(plain(outcome.answer or "")))
            console().print(Text(plain(outcome.detail), "bold yellow"))
            reply = await _ask("Your reply (Enter leaves it waiting): ")
            return await runtime.resume(outcome.run, restore, reply) if reply else None
        pending = outcome.pending[0]
        choice = await _choose(pending)
        reason = await _ask("Why? The model will read it (optional): ") if choice == "no" else ""
    except (EOFError, KeyboardInterrupt):
        return None
    allow, always = choice != "no", choice == "always"
    return await runtime.decide(
        outcome.run, restore, pending.id, allow=allow, reason=reason, always=always
    )


async def _choose(pending: Pending) -> str:
    # In full: what is not shown cannot be approved.
    asked = call_text(pending.tool, pending.arguments) if pending.tool else pending.question
    console().print(Text(plain(asked), "bold yellow"))
    for line in plain(pending.preview).splitlines():
        console().print(Text(line, _DIFF_STYLES.get(line[:1], "")), soft_wrap=True)
    if pending.reason == "in_doubt":
        console().print(_IN_DOUBT)
        question, choices = "Run it again? [y]es, [n]o: ", ["yes", "no"]
    elif pending.reason == "review":
        question, choices = "The tests pass. Accept the work? [y]es, [n]o: ", ["yes", "no"]
    else:
        question, choices = "Allow? [y]es, [a]lways in this run, [n]o: ", ["yes", "always", "no"]
    while True:
        typed = (await _ask(question)).lower()
        for choice in choices:
            if typed in (choice, choice[0]):
                return choice


async def _ask(question: str) -> str:
    session: PromptSession[str] = PromptSession(output=create_output(sys.stderr))
    return (await session.prompt_async(question)).strip()
