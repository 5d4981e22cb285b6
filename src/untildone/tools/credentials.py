"""The tools' own secrets. They are hidden as model keys are, but a child process may get them."""

from untildone.core import secrets

_own: set[str] = set()


def hide(secret: str) -> None:
    if not secrets.found_in(secret):
        secrets.remember(secret)
        if secrets.found_in(secret):  # a short one is not remembered
            _own.add(secret)


def holds_model_key(text: str) -> bool:
    for secret in sorted(_own, key=len, reverse=True):
        text = text.replace(secret, "")
    return secrets.found_in(text)
