"""From what a user asks for, in Python or on the command line, to an eval."""

import copy
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from untildone.agents.live import LiveAgent
from untildone.core.budget import Budget
from untildone.core.checks import Check, hidden_by
from untildone.core.errors import SetupError
from untildone.core.run import Job
from untildone.evals.case import Case
from untildone.evals.cases import read_cases
from untildone.evals.outputs import File, output_files
from untildone.evals.program import Eval, split
from untildone.evals.trial import Subject
from untildone.home import data_folder

Cases: TypeAlias = File | Iterable[Case]

DEFAULT_CONCURRENCY = 4


def eval_job(
    agent: LiveAgent,
    cases: Cases,
    *,
    until: Sequence[Check] = (),
    single_turn: bool = False,
    repeats: int = 1,
    concurrency: int | None = None,
    min_pass: float | None = None,
    budget: Budget | None = None,
    junit: File | None = None,
    report: File | None = None,
    baseline: str | None = None,
) -> Job:
    agent.require_one_worker()
    title, source = "", None
    if isinstance(cases, str | os.PathLike):
        source = Path(cases).expanduser().resolve()
        title, cases = Path(cases).name, read_cases(cases)
    cases = list(cases)
    if stranger := next((repr(each) for each in cases if not isinstance(each, Case)), None):
        raise SetupError(f"{stranger:.60} is no case. Write it like Case('1 + 2?', expect=3).")
    if single_turn:
        cases = list(map(_in_one_turn, cases))
    outputs = output_files(junit, report, source)
    whole, each_trial = split(budget or Budget())
    checks = [*until, *(check for case in cases for check in case.until)]
    left_out = graders_files(agent, checks, source, outputs.values())
    agent = replace(agent, budget=agent.budget.updated(each_trial))
    if concurrency is None:
        # One request keeps all cores busy for the first, and the second replies in a fixed order.
        one_by_one = agent.model.settings.spec.partition(":")[0] in ("local", "scripted")
        concurrency = 1 if one_by_one else DEFAULT_CONCURRENCY
    subject = Subject(agent, until, agent.permissions.workspace, left_out)
    title = f"Eval of {title or f'{len(cases):,} cases'}"
    planned = Eval(title, subject, cases, repeats, concurrency, min_pass, outputs, baseline)
    return planned.job(whole)


def _in_one_turn(case: Case) -> Case:
    case = copy.copy(case)
    if case.calls and not case.single_turn:  # no answer can follow a call that does not run
        case.expect, case.until = (), ()
    case.single_turn = True
    return case


def graders_files(
    agent: LiveAgent, checks: Sequence[Check], cases: Path | None, outputs: Iterable[str]
) -> list[str]:
    """The paths that give expected answers away, which no trial's workspace may get a copy of."""
    permissions = agent.permissions
    sources = [cases, *(check.spec.options.get("file") for check in checks)]
    sources += hidden_by([*agent.checks, *checks]).private
    named = filter(None, (*sources, *outputs, *permissions.private, data_folder()))
    paths = list(dict.fromkeys(Path(os.path.realpath(path)) for path in named))
    for allowed in (*permissions.readable, *permissions.writable):
        if exposed := next((path for path in paths if path.is_relative_to(allowed)), None):
            raise SetupError(
                f"The agent's commands may read {allowed}, and so {exposed}, which tells how the "
                "cases are graded. Allow a narrower path, or move that elsewhere."
            )
    if template := permissions.workspace:
        # A file that has been committed can be read from the history as well.
        holders = (p for path in paths if path.is_file() for p in path.parents)
        paths += {folder / ".git" for folder in holders if folder.is_relative_to(template)}
    return list(map(str, paths))
