"""The SQLite journal's format. Entry N takes a journal from format N to N + 1.

A released entry never changes. A new event or field needs an entry too, even an empty one, so
that an older release refuses the journal and does not misread it.
"""

import sqlite3
from collections.abc import Callable

from untildone.journal.index import Index
from untildone.journal.rows import newer_format

MIGRATIONS: list[tuple[str | Callable[[Index], None], ...]] = [
    (
        """CREATE TABLE runs (
            id TEXT PRIMARY KEY, root TEXT NOT NULL, parent TEXT, kind TEXT NOT NULL,
            task TEXT NOT NULL, started REAL NOT NULL, status TEXT NOT NULL,
            epoch INTEGER NOT NULL DEFAULT 0, seq INTEGER NOT NULL DEFAULT 1,
            cancel INTEGER NOT NULL DEFAULT 0, summary BLOB NOT NULL)""",
        "CREATE INDEX runs_by_parent ON runs (parent, started)",
        "CREATE INDEX children_by_root ON runs (root) WHERE parent IS NOT NULL",
        """CREATE TABLE events (
            run TEXT NOT NULL, seq INTEGER NOT NULL, body BLOB NOT NULL,
            checksum INTEGER NOT NULL, PRIMARY KEY (run, seq))""",
        """CREATE TABLE holds (
            against TEXT NOT NULL, id TEXT NOT NULL, run TEXT NOT NULL, steps INTEGER NOT NULL,
            tokens INTEGER NOT NULL, usd REAL NOT NULL, expires REAL NOT NULL,
            PRIMARY KEY (against, id)) WITHOUT ROWID""",
        "CREATE INDEX holds_by_id ON holds (id)",
    ),
    (
        """CREATE TABLE inbox (
            run TEXT NOT NULL, number INTEGER NOT NULL, text TEXT NOT NULL, id TEXT NOT NULL,
            PRIMARY KEY (run, number), UNIQUE (run, id))""",
        "CREATE INDEX runs_by_status ON runs (parent, status, started)",
        "CREATE INDEX runs_by_kind ON runs (parent, kind, started)",
        """CREATE TABLE terms (
            term BLOB NOT NULL, run TEXT NOT NULL, part INTEGER NOT NULL,
            PRIMARY KEY (run, term)) WITHOUT ROWID""",
        "CREATE INDEX runs_by_term ON terms (part, term)",
        Index.fill,
    ),
]


def is_current(db: sqlite3.Connection, place: object) -> bool:
    """Raises for a newer format, having only read."""
    version = _version(db)
    if version > len(MIGRATIONS):
        raise newer_format(place, version, len(MIGRATIONS))
    return version == len(MIGRATIONS)


def migrate(db: sqlite3.Connection, place: object) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if is_current(db, place):  # another process was quicker
            return
        for statements in MIGRATIONS[_version(db) :]:
            for statement in statements:
                if isinstance(statement, str):
                    db.execute(statement)
                else:
                    statement(Index(db.execute))
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
