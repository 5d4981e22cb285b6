"""What both databases share: reading stored rows, and the wording of refusals."""

import zlib
from collections.abc import Iterable, Sequence

import msgspec

from untildone.core import codec
from untildone.core.errors import JournalError, RunNotFound, StaleOwner
from untildone.core.events import Event
from untildone.core.ledger import RunSummary

_summaries = msgspec.json.Decoder(RunSummary)


def event_row(event: Event) -> tuple[str, int, bytes, int]:
    """Run, seq, body and checksum. A database does not notice a flipped byte inside a value."""
    body = codec.encode(event)
    return event.run, event.seq, body, zlib.crc32(body)


def read_events(run: str, after: int, rows: Iterable[tuple[bytes, int]]) -> list[Event]:
    events = []
    for seq, (body, checksum) in enumerate(rows, after + 1):
        try:
            if zlib.crc32(body) != checksum:
                raise ValueError("its checksum is wrong")
            event = codec.decode(body)
            if event.seq != seq:
                raise ValueError("it is missing")
        except (ValueError, TypeError, msgspec.MsgspecError) as error:
            raise damaged(run, f"event {seq}: {error}") from error
        events.append(event)
    return events


def read_summary(run: str, body: bytes) -> RunSummary:
    try:
        return _summaries.decode(body)
    except (TypeError, msgspec.MsgspecError) as error:
        raise damaged(run, f"its summary: {error}") from error


def read_summaries(rows: Iterable[tuple[str, bytes]]) -> list[RunSummary]:
    """A damaged run is left out, so that it cannot hide the others."""
    summaries = []
    for run, body in rows:
        try:
            summaries.append(read_summary(run, body))
        except JournalError:
            continue
    return summaries


def damaged(run: str, fault: str) -> JournalError:
    return JournalError(
        f"Run {run} is damaged in the journal ({fault}). Other runs are not affected. "
        f"Restore the journal from a backup, or remove the run with: untildone delete {run}"
    )


def require_turn(events: Sequence[Event], epoch: int | None, owner: int, last_seq: int) -> None:
    if events[0].seq != last_seq + 1 or epoch not in (None, owner):
        raise StaleOwner(f"Another process has taken over run {events[0].run}.")


def no_such_run(run: str) -> RunNotFound:
    return RunNotFound(f"There is no run {run!r}. `untildone runs` lists them.")


def only_match(prefix: str, matches: Sequence[str]) -> str:
    if not prefix or not matches:
        raise no_such_run(prefix)
    if len(matches) > 1 and prefix not in matches:
        raise RunNotFound(
            f"{prefix!r} starts several runs ({', '.join(matches)}). Type more of it."
        )
    return min(matches)


def newer_format(place: object, found: int, known: int) -> JournalError:
    return JournalError(
        f"The journal at {place} has format {found}, and this untildone reads up to {known}. "
        "Upgrade untildone. The journal was not changed."
    )
