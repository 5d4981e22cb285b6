"""From a stored eval or trial back to its program."""

from dataclasses import replace
from functools import partial

from msgspec import structs

from untildone.checks import restore_checks
from untildone.core.state import RunState
from untildone.evals import folders, trial
from untildone.evals.case import Case
from untildone.evals.program import Eval
from untildone.evals.spec import EvalSpec, TrialSpec
from untildone.restore import Policy
from untildone.runtime.runtime import Restored


def restore(state: RunState, policy: Policy) -> Restored:
    spec = state.spec(TrialSpec) if state.started.kind == trial.KIND else state.spec(EvalSpec)
    stored = [spec.case] if isinstance(spec, TrialSpec) else spec.cases
    checks = [*spec.checks, *spec.until, *(check for case in stored for check in case.until)]
    made_here = bool(state.started.lineage) and folders.is_trial_folder(
        state.permissions.workspace or ""
    )
    agent, known, permissions = policy.grant(state, spec.agent, checks, made_here=made_here)
    policy.require_folder(state, spec.template, agent.permissions.workspace)
    agent = replace(agent, checks=restore_checks(spec.checks, known), budget=spec.budget)
    subject = trial.Subject(agent, restore_checks(spec.until, known), spec.template, spec.left_out)
    cases = [Case.restore(each, known) for each in stored]
    if isinstance(spec, TrialSpec):
        return Restored(partial(subject.try_case, cases[0]), permissions=permissions)
    planned = Eval(
        state.started.task, subject, cases, spec.repeats, spec.concurrency, spec.min_pass
    )
    return Restored(
        planned.advance, structs.replace(spec, agent=agent.spec), permissions=permissions
    )
