"""The command that lends this machine to a cluster."""

from dataclasses import dataclass, field
from typing import Annotated

from cyclopts import Parameter, validators

from untildone.cli.options import Flag, ModelOptions, Several

Slots = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10_000))]
Seconds = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=86_400))]
LeaseSeconds = Annotated[float, Parameter(validator=validators.Number(gte=2, lte=3_600))]


@Parameter(name="*", group="What it serves")
@dataclass(kw_only=True)
class OfferOptions:
    models: ModelOptions = field(default_factory=ModelOptions)
    agent: Several = field(default_factory=list)
    "An agent file (.toml), or a Python file with Agents, Workflows or checks at its top level."
    tools: Several = field(default_factory=list)
    "In place of files, python and shell, as for run. A run may use any of them."
    judge_model: str | None = None
    "A model that runs may name as their judge."
    judge_base_url: str | None = None
    "The judge's server."
    check: Several = field(default_factory=list)
    "A command that runs may have as a check, or * for any. With the shell tools, any is allowed."
    workspace: str | None = None
    "Work only inside this folder (default: in any that a run's starter shares with it)."
    allow_network: Flag = False
    "Serve runs whose commands use the network."
    allow_read: Several = field(default_factory=list)
    "A path that runs may ask to read."
    allow_write: Several = field(default_factory=list)
    "A path that runs may ask to write."
    allow_env: Several = field(default_factory=list)
    "An environment variable that runs may ask for."
    allow_host: Several = field(default_factory=list)
    "A non-public host that runs may ask for."


def worker(
    *,
    options: OfferOptions | None = None,
    slots: Slots = 100,
    drain: Seconds = 25,
    lease: LeaseSeconds = 6,
    verbose: Flag = False,
) -> int:
    """Advance a cluster's runs on this machine, until SIGTERM or Ctrl-C.

    It needs UNTILDONE_DATABASE_URL and UNTILDONE_TEMPORAL_ADDRESS.

    Args:
        slots: How many runs advance here at once. One that waits takes no slot.
        drain: Seconds that steps under way get to finish when it is told to stop.
        lease: Seconds of silence after which a worker counts as dead. Give all the same.
        verbose: Log each run that it takes.
    """
    from untildone.cli.worker_process import serve

    serve(
        options or OfferOptions(),
        slots=slots,
        drain_seconds=drain,
        lease_seconds=lease,
        verbose=verbose,
    )
    return 0
