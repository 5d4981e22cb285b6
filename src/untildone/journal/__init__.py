"""Where events are stored."""

import functools
import os
from pathlib import Path

from untildone.core.errors import missing_extra
from untildone.core.protocols import Journal
from untildone.home import data_folder
from untildone.journal.sqlite import SqliteJournal

IN_MEMORY = ":memory:"


def open_journal(place: str | os.PathLike[str] | None = None) -> Journal:
    """The journal at a file path, a PostgreSQL URL or ":memory:"; by default, the user's own."""
    if place == IN_MEMORY:
        return SqliteJournal(None)
    place = os.fspath(
        place or os.environ.get("UNTILDONE_DATABASE_URL") or data_folder() / "journal.sqlite"
    )
    if "://" not in place:
        place = os.path.abspath(os.path.expanduser(place))
    return _shared(place, os.getpid())


# Shared, so that listeners hear every run of this process. A connection must not cross a fork.
@functools.lru_cache(maxsize=16)
def _shared(place: str, process: int) -> Journal:
    if "://" not in place:
        return SqliteJournal(Path(place))
    try:
        from untildone.journal.postgres import PostgresJournal
    except ModuleNotFoundError as error:
        raise missing_extra("cluster", "A journal in PostgreSQL") from error
    return PostgresJournal(place)
