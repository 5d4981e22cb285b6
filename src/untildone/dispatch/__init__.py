"""Where runs advance: in this process, or on Temporal's workers."""

import os

from untildone.core.errors import SetupError, missing_extra
from untildone.core.protocols import Dispatcher, Journal
from untildone.dispatch.local import LocalDispatcher
from untildone.journal.sqlite import SqliteJournal


def dispatcher_for(journal: Journal) -> Dispatcher:
    address = os.environ.get("UNTILDONE_TEMPORAL_ADDRESS")
    if address and not os.environ.get("UNTILDONE_DATABASE_URL"):
        raise SetupError(
            "UNTILDONE_TEMPORAL_ADDRESS is set, but workers need a shared journal. "
            "Set UNTILDONE_DATABASE_URL too, or unset it."
        )
    if isinstance(journal, SqliteJournal):
        return LocalDispatcher(journal.path.with_suffix(".locks") if journal.path else None)
    if not address:
        from untildone.home import data_folder

        return LocalDispatcher(data_folder() / "postgres.locks")
    try:
        from untildone.dispatch.temporal import TemporalDispatcher
    except ModuleNotFoundError as error:
        raise missing_extra("cluster", "Running on Temporal") from error
    return TemporalDispatcher(address, journal)
