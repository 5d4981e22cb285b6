"""The PostgreSQL journal's format. Entry N takes a journal from format N to N + 1.

The entries keep step with SQLite's, and the same rules hold for them.
"""

from collections.abc import Callable

from psycopg import Connection

from untildone.journal.index import Index
from untildone.journal.rows import newer_format

MIGRATIONS: list[tuple[str | Callable[[Index], None], ...]] = [
    (
        """CREATE TABLE untildone_journal (
            identity TEXT NOT NULL DEFAULT left(gen_random_uuid()::text, 8),
            format INTEGER NOT NULL)""",
        "INSERT INTO untildone_journal (format) VALUES (0)",
        """CREATE TABLE untildone_runs (
            id TEXT COLLATE "C" PRIMARY KEY, root TEXT NOT NULL, parent TEXT NOT NULL,
            depth INTEGER NOT NULL, kind TEXT NOT NULL, task TEXT NOT NULL,
            started DOUBLE PRECISION NOT NULL, status TEXT NOT NULL DEFAULT 'running',
            epoch BIGINT NOT NULL DEFAULT 0, seq BIGINT NOT NULL DEFAULT 1,
            cancel BOOLEAN NOT NULL DEFAULT false, summary BYTEA NOT NULL)
            WITH (fillfactor = 70)""",
        "CREATE INDEX ON untildone_runs (parent, started)",
        "CREATE INDEX ON untildone_runs (root)",
        """CREATE TABLE untildone_events (
            run TEXT COLLATE "C" NOT NULL, seq BIGINT NOT NULL, body BYTEA NOT NULL,
            checksum BIGINT NOT NULL, PRIMARY KEY (run, seq))""",
        """CREATE TABLE untildone_holds (
            id TEXT NOT NULL, against TEXT NOT NULL, run TEXT NOT NULL, steps BIGINT NOT NULL,
            tokens BIGINT NOT NULL, usd DOUBLE PRECISION NOT NULL, expires TIMESTAMPTZ NOT NULL,
            PRIMARY KEY (id, against))""",
        "CREATE INDEX ON untildone_holds (against)",
        "CREATE INDEX ON untildone_holds (run)",
    ),
    (
        """CREATE TABLE untildone_inbox (
            run TEXT COLLATE "C" NOT NULL, number BIGINT NOT NULL, id TEXT NOT NULL,
            text TEXT NOT NULL, PRIMARY KEY (run, number), UNIQUE (run, id))""",
        "CREATE INDEX ON untildone_runs (parent, status, started)",
        "CREATE INDEX ON untildone_runs (parent, kind, started)",
        """CREATE TABLE untildone_terms (
            term BYTEA NOT NULL, run TEXT COLLATE "C" NOT NULL, part INTEGER NOT NULL,
            PRIMARY KEY (run, term))""",
        "CREATE INDEX ON untildone_terms (part, term)",
        Index.fill,
    ),
]


def index_in(db: Connection) -> Index:
    # Not prepared, since the best plan depends on the words.
    return Index(
        lambda query, values: db.execute(query.replace("?", "%s"), values, prepare=False),
        "untildone_",
    )


def migrate(db: Connection, place: str) -> str:
    """Bring the tables up to date, and return the journal's identity."""
    if _format(db, place) < len(MIGRATIONS):
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(hashtext('untildone migrations'))")
            # Read again, since another process may have been quicker.
            for statements in MIGRATIONS[_format(db, place) :]:
                for statement in statements:
                    if isinstance(statement, str):
                        db.execute(statement)
                    else:
                        statement(index_in(db))
            db.execute("UPDATE untildone_journal SET format = %s", [len(MIGRATIONS)])
    [(identity,)] = db.execute("SELECT identity FROM untildone_journal")
    return str(identity)


def _format(db: Connection, place: str) -> int:
    # Unlike `to_regclass`, this sees a table that was made while we waited for the lock.
    there = """SELECT FROM pg_tables
        WHERE tablename = 'untildone_journal' AND schemaname = ANY(current_schemas(false))"""
    if not db.execute(there).rowcount:
        return 0
    [(found,)] = db.execute("SELECT format FROM untildone_journal")
    if found > len(MIGRATIONS):
        raise newer_format(place, found, len(MIGRATIONS))
    return int(found)
