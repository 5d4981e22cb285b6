"""Errors whose message is written for the user: the cause, then the way out."""

import logging
import traceback

from untildone.core import secrets


class UntildoneError(Exception):
    """The parent of every error that untildone raises on purpose."""


class SetupError(UntildoneError, ValueError):
    """An argument, file or setting is wrong. Nothing was spent."""


class RunNotFound(UntildoneError, LookupError):
    """No run, or more than one, has this id."""


class RunConflict(UntildoneError):
    """The run is in no state for this: another process drives it, or the call is decided."""


class JournalError(UntildoneError):
    """The journal cannot be read or written."""


class StaleOwner(RunConflict):
    """Someone else has written to the run, or taken it over, since we read it."""


class ModelError(UntildoneError):
    """The model cannot be reached or refuses the request, and retries did not mend it."""


class ContextOverflow(ModelError):
    """The request does not fit the model's context."""


class CutOff(ModelError):
    """The reply went past `Request.cut_off`."""


class ToolError(UntildoneError):
    """Raise this in a tool to tell the model what went wrong and how to mend it."""


class NotFound(ToolError):
    """What the model looked for does not exist. That is exploring, and no step gone wrong."""


class FatalToolError(UntildoneError):
    """Raise this in a tool to end the run as `failed`, without another model call."""


def log_exception(message: str) -> None:
    """Log the exception that is being handled, which the run itself survives."""
    log, details = logging.getLogger("untildone"), traceback.format_exc()
    if secrets.found_in(details):
        log.error("%s\n%s", message, secrets.redact(details))
    else:
        log.exception(message)


def missing_extra(extra: str, purpose: str) -> SetupError:
    return SetupError(
        f"{purpose} needs the {extra} extra. In a clone of untildone, run: pip install '.[{extra}]'"
        " (or give the same to `pipx install --force` or `uv tool install`)."
    )
