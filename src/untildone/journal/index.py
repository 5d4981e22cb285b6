"""Finding runs by their words, metadata and state. Both databases run the same SQL.

A table of (term, run) is filled when a person says something and when a run ends, so an
ordinary step writes nothing to it. It grows in numbered parts, each sorted by itself: in one
sorted whole, a run's words would touch as many pages of the disk as there are words.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from untildone.core import codec
from untildone.core import events as ev
from untildone.core.errors import JournalError
from untildone.core.ledger import RunSummary
from untildone.core.messages import Json
from untildone.journal import rows

# A word, or any other single character. Scripts that put no spaces between words go by character.
_WORD = re.compile(r"[^\W_\u0e00-\u109f\u1780-\u17ff\u2e80-\U000fffff]+|\S")
_ACCENTS = re.compile(r"[\u0300-\u036f]")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_TERM_CHARACTERS = 40
_MOST_WORDS = 32  # of one search; the rest are ignored
_FEW = 200  # a term with fewer runs than this leads the query
_BATCH = 400
_PART_ROWS = 6_000
_ISOLATED = b" isolated"  # no word starts with a space


@dataclass(frozen=True)
class Index:
    """The index, within one transaction."""

    execute: Callable[[str, Sequence[Any]], Iterable[Any]]  # takes SQL with ? for each value
    prefix: str = ""  # of the tables' names

    def add(self, summary: RunSummary, events: Iterable[ev.Event]) -> None:
        terms = sorted({term for event in events for term in _terms(summary, event)})
        if not terms:
            return
        part = self._last_part()
        filled = f"SELECT 1 FROM {self.prefix}terms WHERE part = ? LIMIT 1 OFFSET {_PART_ROWS}"
        part += len(list(self.execute(filled, (part,))))
        for start in range(0, len(terms), _BATCH):
            batch = terms[start : start + _BATCH]
            places = ", ".join([f"(?, ?, {part})"] * len(batch))
            self.execute(
                f"INSERT INTO {self.prefix}terms VALUES {places} ON CONFLICT DO NOTHING",
                [value for term in batch for value in (term, summary.run)],
            )

    def _last_part(self) -> int:
        [(last,)] = self.execute(f"SELECT coalesce(max(part), 0) FROM {self.prefix}terms", ())
        return int(last)

    def fill(self) -> None:
        """Add the runs that were stored before there was an index. Damaged ones stay out."""
        # Each body starts with {"type":", so its type can be told without fetching it.
        kinds = (b"run_star", b"user_sai", b"answered", b'outcome"')
        query = f"""SELECT body FROM {self.prefix}events
            WHERE run = ? AND substr(body, 10, 8) IN (?, ?, ?, ?)"""
        roots = f"SELECT id, summary FROM {self.prefix}runs WHERE id = root"
        for run, summary in list(self.execute(roots, ())):
            try:
                events = [codec.decode(body) for (body,) in self.execute(query, (run, *kinds))]
                self.add(rows.read_summary(run, summary), events)
            except (JournalError, ValueError, TypeError, msgspec.MsgspecError):
                continue

    def runs(
        self,
        equal: Mapping[str, str | None],
        *,
        search: str | None,
        metadata: Json | None,
        isolated: bool,
        before: float | None,
        limit: int,
        offset: int,
    ) -> list[RunSummary]:
        """`equal` gives the values of columns. Only `parent` may be None, which means NULL."""
        tests: list[tuple[str, Sequence[Any]]] = [
            (f"{column} IS NULL", ()) if value is None else (f"{column} = ?", (value,))
            for column, value in equal.items()
        ]
        if before is not None:
            tests.append(("started < ?", (before,)))
        starts = [*_metadata_terms(metadata or {}), *([_ISOLATED] if isolated else [])]
        if search and equal["parent"]:  # a child's words are not indexed
            tests.append(
                ("replace(lower(id || task), lower(?), '') != lower(id || task)", [search])
            )
        elif search:
            starts += [word.encode() for word in _words(search)[:_MOST_WORDS]]
        spans = [(start, start + b"\xff") for start in starts]
        terms = f"{self.prefix}terms WHERE term >= ? AND term < ?"
        # With a rare term, its few runs are read. Else matches come soon among the newest runs.
        for span in spans:
            parts = ", ".join(map(str, range(self._last_part() + 1)))
            found = self.execute(
                f"SELECT run FROM {terms} AND part IN ({parts}) LIMIT {_FEW}", span
            )
            if len(few := [run for (run,) in found]) < _FEW:
                if not few:
                    return []
                # The expression keeps the planner from walking the index of parents instead.
                tests = [(f"({test}) IS TRUE", values) for test, values in tests]
                tests.append((f"id IN ({', '.join('?' * len(few))})", few))
                break
        tests += [(f"(SELECT 1 FROM {terms} AND run = id LIMIT 1) = 1", span) for span in spans]
        query = f"""SELECT id, summary FROM {self.prefix}runs
            WHERE {" AND ".join(test for test, _ in tests)}
            ORDER BY started DESC, id LIMIT ? OFFSET ?"""
        values = [value for _, values in tests for value in values]
        window = (limit if limit >= 0 else 2**62, max(offset, 0))
        return rows.read_summaries(self.execute(query, (*values, *window)))


def _terms(summary: RunSummary, event: ev.Event) -> Iterator[bytes]:
    text = ""
    if isinstance(event, ev.RunStarted):
        yield from _metadata_terms(event.metadata)
    if summary.lineage:
        return
    match event:
        case ev.RunStarted():
            text = f"{event.run} {event.task}"
            # The start of a task is also found by the middle of a word.
            for word in _words(summary.task):
                yield from (word[at:].encode() for at in range(1, len(word)))
        case ev.UserSaid() | ev.Answered():
            text = event.text
        case ev.Told() if event.number:
            text = event.text
        case ev.Outcome():
            text = event.answer or ""
        case ev.Isolated():
            yield _ISOLATED
    if text:
        yield from (word.encode() for word in _words(f"{text} {_HUMP.sub(' ', text)}"))


def _words(text: str) -> list[str]:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    plain = unicodedata.normalize("NFC", plain).encode(errors="replace").decode()
    return list(dict.fromkeys(word[:_TERM_CHARACTERS] for word in _WORD.findall(plain)))


def _metadata_terms(metadata: Json) -> Iterator[bytes]:
    for pair in metadata.items():
        yield b" =" + hashlib.sha256(msgspec.json.encode(pair, order="sorted")).digest()[:16]
