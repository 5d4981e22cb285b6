"""The `worker` command, which lends this machine to a cluster."""

import asyncio
import logging
import os
import signal
import sys
import threading
import warnings
from dataclasses import field
from typing import Annotated

from cyclopts import Parameter, validators
from msgspec import structs

from untildone.cli.options import AgentOptions, Flag, Flags, ModelOptions, Several, flags
from untildone.cli.terminal import plain
from untildone.cluster.library import Library
from untildone.core.errors import SetupError
from untildone.core.settings import settings_of
from untildone.home import data_folder
from untildone.restore.matches import Offer
from untildone.restore.policy import Ceiling, Policy
from untildone.runtime import Runtime
from untildone.spec.settings import Access, AgentSettings

_FOR_ITS_AGENTS = ("tools", "judge_model", "judge_base_url")
# Past the time for draining, a blocked tool or a server that is down must not keep us alive.
_LAST_SECONDS = 5
_log = logging.getLogger("untildone")

Slots = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10_000))]
Seconds = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=86_400))]
LeaseSeconds = Annotated[float, Parameter(validator=validators.Number(gte=2, lte=3_600))]


@flags("What it serves", 0, AgentSettings, only=(*_FOR_ITS_AGENTS, *settings_of(Access)))
class OfferOptions(Flags):
    models: ModelOptions = field(default_factory=ModelOptions)
    agent: Several = field(default_factory=list)
    "An agent file (.toml), or a Python file with Agents, Workflows or checks at its top level."
    check: Several = field(default_factory=list)
    "A command that runs may have as a check, or * for any. With the shell tools, any is allowed."
    workspace: str | None = None
    "Work only inside this folder (default: in any that a run's starter shares with it)."


def worker(
    *,
    options: OfferOptions | None = None,
    slots: Slots = 100,
    drain: Seconds = 25,
    lease: LeaseSeconds = 6,
    verbose: Flag = False,
) -> int:
    """Advance a cluster's runs on this machine, until SIGTERM or Ctrl-C.

    It needs UNTILDONE_DATABASE_URL and UNTILDONE_TEMPORAL_ADDRESS. A run may use any of the
    models and tools given here, and ask for what the --allow flags allow.

    Args:
        slots: How many runs advance here at once. One that waits takes no slot.
        drain: Seconds that steps under way get to finish when it is told to stop.
        lease: Seconds of silence after which a worker counts as dead. Give all the same.
        verbose: Log each run that it takes.
    """

    if not os.environ.get("UNTILDONE_TEMPORAL_ADDRESS"):
        raise SetupError(
            "A worker needs UNTILDONE_DATABASE_URL and UNTILDONE_TEMPORAL_ADDRESS. "
            "For a trial, scripts/cluster starts both servers and prints these settings."
        )
    runtime = Runtime()  # it names the extra, if that is missing

    from untildone.cluster.service import Service
    from untildone.dispatch.temporal import TemporalDispatcher

    assert isinstance(runtime.dispatcher, TemporalDispatcher)
    policy = policy_of(options or OfferOptions())
    if options and options.workspace:
        os.chdir(os.path.expanduser(options.workspace))  # where a workflow's agents work by default
    service = Service(runtime.driver, runtime.dispatcher, policy)

    async def until_told() -> None:
        stop = _stop_on_signals(drain + _LAST_SECONDS)
        await service.serve(stop, slots=slots, drain_seconds=drain, lease_seconds=lease)

    _log_to_standard_error(verbose)
    asyncio.run(until_told())
    _log.info("Stopped.")
    return 0


def policy_of(options: OfferOptions) -> Policy:
    library, given = Library(), options.given(AgentSettings)

    def add_agent(file: str | None) -> None:
        own = {name: given.get(name) for name in _FOR_ITS_AGENTS}
        library.add(Offer(AgentOptions(models=options.models, agent=file, **own).live()))

    scripts = [file for file in options.agent if file.endswith(".py")]
    for file in scripts:
        library.load(file)
    agent_files = [file for file in options.agent if file not in scripts]
    for file in agent_files:
        add_agent(file)
    if not agent_files and (not scripts or "tools" in given or options.models != ModelOptions()):
        add_agent(None)
    permissions = structs.replace(
        options.table(AgentSettings).permissions(),
        approve_all=True,
        frozen=(*library.files, str(data_folder())),
    )
    ceiling = Ceiling(permissions, commands=options.check, cluster=True)
    return Policy(library.agents, library.workflows, library.functions, ceiling)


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
