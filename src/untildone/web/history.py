"""Runs in lists: their true status, those that need the user, and the results of evals."""

from collections.abc import Iterable
from typing import NamedTuple

from untildone.core.errors import UntildoneError
from untildone.core.ledger import RunSummary
from untildone.core.state import RunState
from untildone.core.text import as_data, as_json
from untildone.evals.results import Results, Summary
from untildone.evals.spec import EvalSpec
from untildone.web.service import Service

MOST_IN_NEED = 500  # of each sort
_EVALS_KEPT = 200


class Listed(NamedTuple):
    summary: RunSummary
    status: str  # the summary's, or "crashed"
    unapplied: bool = False

    @property
    def needs(self) -> str | None:
        if self.status == "waiting":
            return self.summary.reason
        return "crashed" if self.status == "crashed" else "apply" if self.unapplied else None


def listed(service: Service, runs: Iterable[RunSummary]) -> list[Listed]:
    def status(it: RunSummary) -> str:
        root = it.lineage[0] if it.lineage else it.run
        crashed = it.status == "running" and service.runtime.is_abandoned(root)
        return "crashed" if crashed else it.status

    return [Listed(it, status(it)) for it in runs]


async def in_need(service: Service, most: int = MOST_IN_NEED) -> list[Listed]:
    """The newest runs that wait, have crashed, or have finished work that is not applied."""
    journal = service.runtime.journal
    found = listed(service, await journal.runs(status="waiting", limit=most))
    running = listed(service, await journal.runs(status="running", limit=MOST_IN_NEED))
    found += [it for it in running if it.status == "crashed"]
    found += [Listed(it, it.status, True) for it in await service.files.unapplied(most)]
    return sorted(found, key=lambda it: it.summary.started, reverse=True)[:most]


class EvalRow(NamedTuple):
    updated: float
    summary: Summary
    settings: dict[str, str]


_eval_rows: dict[str, EvalRow] = {}  # the one that was used last comes last


async def eval_rows(service: Service, runs: Iterable[RunSummary]) -> dict[str, EvalRow]:
    """A damaged eval is left out. Its own page says what is wrong."""
    rows = {}
    for it in runs:
        # The list is asked for again every few seconds, and an eval can be large.
        if (row := _eval_rows.pop(it.run, None)) is None or row.updated != it.updated:
            try:
                state = await service.runtime.state(it.run)
                row = EvalRow(it.updated, Results.of(state, it.usage).summary, settings_of(state))
            except UntildoneError:
                continue
        rows[it.run] = _eval_rows[it.run] = row
    for stale in list(_eval_rows)[:-_EVALS_KEPT]:
        del _eval_rows[stale]
    return rows


def settings_of(state: RunState) -> dict[str, str]:
    """What an eval was run with, less what is unset."""
    spec = state.spec(EvalSpec)
    agent, model = spec.agent, dict(as_data(spec.agent.model))
    settings = {
        "model": model.pop("spec"),
        "worker": agent.worker,
        **model,
        "judge": agent.judge and agent.judge.spec,
        "tools": ", ".join(each.name for each in agent.tools) or None,
        "until": "; ".join(each.name for each in (*spec.checks, *spec.until)) or None,
        "repeats": spec.repeats if spec.repeats > 1 else None,
        **{f"max {name}": limit for name, limit in as_data(spec.budget).items()},
        "instructions": agent.instructions,
    }
    return {
        name.replace("_", " "): value if isinstance(value, str) else as_json(value)
        for name, value in settings.items()
        if value is not None
    }
