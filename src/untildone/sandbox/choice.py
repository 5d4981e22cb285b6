"""Finding a sandbox that works on this machine."""

import logging
import os
from functools import cache
from typing import Literal, TypeAlias

from untildone.core.errors import SetupError
from untildone.sandbox import bubblewrap, nono

Sandbox: TypeAlias = Literal["bubblewrap", "nono", "none"]

UNCONFINED = "There is no sandbox, so a command can read and change all that you can."


def chosen_sandbox() -> Sandbox:
    """The one that UNTILDONE_SANDBOX names, or else the best that works. The first call blocks."""
    if (sandbox := _choose()) == "none":
        _warn_once()
    return sandbox


@cache
def _warn_once() -> None:
    logging.getLogger("untildone").warning("%s On Linux, install bubblewrap.", UNCONFINED)


def _choose() -> Sandbox:
    match os.environ.get("UNTILDONE_SANDBOX", "").strip().lower():
        case "":
            return "bubblewrap" if bubblewrap.works() else "nono" if nono.works() else "none"
        case "bubblewrap" if bubblewrap.works():
            return "bubblewrap"
        case "nono" if nono.works():
            return "nono"
        case "none":
            return "none"
        case "bubblewrap":
            fault = "it is not installed, or this system forbids user namespaces"
        case "nono":
            fault = "this system has neither Landlock nor Seatbelt"
        case _:
            fault = "the choices are bubblewrap, nono and none"
    raise SetupError(
        f"UNTILDONE_SANDBOX is {os.environ['UNTILDONE_SANDBOX']!r}, but {fault}. "
        "Unset it to get the best sandbox that works here."
    )
