"""Telling the user of a missing extra before a run starts, without importing it yet."""

from importlib.util import find_spec

from untildone.core.errors import missing_extra


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(extra, purpose)
