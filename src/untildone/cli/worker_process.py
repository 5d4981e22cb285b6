"""A worker's process: its offer from the flags, its log and its signals."""

import asyncio
import logging
import os
import signal
import sys
import threading
import warnings
from typing import TYPE_CHECKING

from untildone.blueprint import Blueprint, workspace_path
from untildone.cli.options import AgentOptions, ModelOptions
from untildone.cli.terminal import plain
from untildone.cluster.library import Library, Served
from untildone.cluster.offer import Offer
from untildone.core.errors import SetupError
from untildone.core.permissions import Permissions
from untildone.home import data_folder
from untildone.runtime import Runtime

if TYPE_CHECKING:
    from untildone.cli.worker import OfferOptions

# Past the time for draining, a blocked tool or a server that is down must not keep us alive.
_LAST_SECONDS = 5
_log = logging.getLogger("untildone")


def serve(
    options: "OfferOptions",
    *,
    slots: int,
    drain_seconds: float,
    lease_seconds: float,
    verbose: bool,
) -> None:
    if not os.environ.get("UNTILDONE_TEMPORAL_ADDRESS"):
        raise SetupError(
            "A worker needs UNTILDONE_DATABASE_URL and UNTILDONE_TEMPORAL_ADDRESS. "
            "For a trial, scripts/cluster starts both servers and prints these settings."
        )
    runtime = Runtime()  # it names the extra, if that is missing

    from untildone.cluster.serving import Service
    from untildone.dispatch.temporal import TemporalDispatcher

    assert isinstance(runtime.dispatcher, TemporalDispatcher)
    offer = offer_of(options)
    if offer.permissions.workspace:
        os.chdir(offer.permissions.workspace)  # where a workflow's agents work by default
    service = Service(runtime.driver, runtime.dispatcher, offer)

    async def until_told() -> None:
        stop = _stop_on_signals(drain_seconds + _LAST_SECONDS)
        await service.serve(
            stop, slots=slots, drain_seconds=drain_seconds, lease_seconds=lease_seconds
        )

    _log_to_standard_error(verbose)
    asyncio.run(until_told())
    _log.info("Stopped.")


def offer_of(options: "OfferOptions") -> Offer:
    library = Library()
    scripts = [file for file in options.agent if file.endswith(".py")]
    for file in scripts:
        library.load(file)
    agent_files = [file for file in options.agent if file not in scripts]
    for file in agent_files:
        library.add(Served(_blueprint(options, file)))
    if not agent_files and (not scripts or options.tools or options.models != ModelOptions()):
        library.add(Served(_blueprint(options, None)))
    permissions = Permissions(
        workspace=workspace_path(options.workspace) if options.workspace else None,
        frozen=(*library.files, str(data_folder())),
        network=options.allow_network,
        readable=tuple(map(os.path.realpath, options.allow_read)),
        writable=tuple(map(os.path.realpath, options.allow_write)),
        environment=tuple(options.allow_env),
        hosts=tuple(options.allow_host),
    )
    return Offer(library, permissions, options.check)


def _blueprint(options: "OfferOptions", agent_file: str | None) -> Blueprint:
    return AgentOptions(
        models=options.models,
        agent=agent_file,
        tools=options.tools,
        judge_model=options.judge_model,
        judge_base_url=options.judge_base_url,
    ).blueprint()


def _stop_on_signals(most_seconds: float) -> asyncio.Event:
    """The first signal drains the worker, and a second one ends it at once."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    last_resort = threading.Timer(most_seconds, os._exit, [0])
    last_resort.daemon = True

    # Not the loop's own handlers: an async tool that blocks would keep those from running.
    def drain(number: int, _frame: object) -> None:
        if last_resort.is_alive():
            os._exit(128 + number)
        last_resort.start()
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop.set)

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, drain)
    return stop


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


def _log_to_standard_error(verbose: bool) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PlainFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # we report outages ourselves
    warnings.filterwarnings("ignore", "Cannot find activity to cancel")  # it has ended already
    _log.setLevel(logging.DEBUG if verbose else logging.INFO)
