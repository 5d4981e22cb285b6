"""What a run showed, as Markdown that is fit for a pull request."""

import re
from collections.abc import Sequence

from untildone import workspace
from untildone.checks.tests import Evidence, Tests, evidence_of
from untildone.core import secrets
from untildone.core.errors import RunConflict
from untildone.core.events import CheckResult
from untildone.core.messages import Json
from untildone.core.state import RunState
from untildone.core.text import as_data, counted, cut

_MOST_LISTED = 30


def report_data(state: RunState) -> Json:
    if (outcome := state.outcome) is None:
        raise RunConflict(f"Run {state.run} has not ended. Wait for it, or resume it.")
    tests = [
        Tests.restore(spec)
        for spec in state.conversation.checks or state.started.checks
        if spec.kind == "tests"
    ]
    evidence = evidence_of(outcome.checks)
    not_shown = (
        list(evidence.not_shown)
        if evidence
        else ["That the work was needed or earned: no --tests check ran."]
    )
    not_shown += ["That the judge reasoned well: only its quotes are verified."] * any(
        c.by == "model" for c in outcome.checks
    )
    data = {
        "type": "report",
        "run": state.run,
        "task": state.conversation.task.text,
        "status": outcome.status,
        "reason": outcome.reason,
        "detail": outcome.cause,
        "answer": outcome.answer,
        "checks": outcome.checks,
        "evidence": evidence,
        "files": {file.path: file.change for file in workspace.changed_files(state)},
        "notes": outcome.notes,
        "not_shown": not_shown,
        "usage": outcome.usage,
        "seconds": outcome.seconds,
        "verify": next((f"untildone verify {each.flags}" for each in tests), None),
    }
    return dict(as_data(data))


def report(state: RunState) -> str:
    """Blocks while it reads the snapshots."""
    data, outcome = report_data(state), state.outcome
    assert outcome is not None
    evidence, usage = evidence_of(outcome.checks), outcome.usage
    status = f"{outcome.status} ({outcome.reason})" if outcome.reason else outcome.status
    about = "about " * usage.estimated
    price = f", {about}${usage.usd:.4f}" if usage.usd else ""
    steps = counted(usage.steps, "step")
    cost = f"{steps}, {about}{usage.tokens:,} tokens{price}, {outcome.seconds:.0f} s"
    others = [_check(check) for check in outcome.checks if not evidence_of([check])]
    sections = [
        f"## {status.capitalize()}",
        _block(cut(data["task"], 2_000)),
        _text(outcome.cause) if outcome.reason != "review" else "",
        *(evidence_sections(evidence) if evidence else ()),
        _list("Other checks" if evidence else "Checks", others),
        _list(
            "Changed files", [f"{_code(path)} ({change})" for path, change in data["files"].items()]
        ),
        _list("Notes", [_text(note) for note in outcome.notes]),
        _list("Not shown", [_text(each) for each in data["not_shown"]]),
        f"### The worker's answer\n\n{_block(cut(outcome.answer, 2_000))}"
        if outcome.answer
        else "",
        f"### Cost\n\n{cost}. Run {state.run}.",
    ]
    if data["verify"]:
        sections.append(
            f"### To repeat the check\n\n{_block(data['verify'])}\n\n"
            "Once the change is committed, add `--base` with the commit before it."
        )
    return secrets.redact("\n\n".join(filter(None, sections))) + "\n"


def evidence_sections(evidence: Evidence) -> list[str]:
    failures = [*evidence.failures, *evidence.hidden_failed]
    findings = [
        f"{_code(f.place)} {_text(f.what)} {_code(f.code)}".strip() for f in evidence.findings
    ]
    named = {
        "Fixed": [test for test in evidence.fixed if test not in evidence.drafted],
        "Model-written tests that pass": evidence.drafted,
        "New tests that fail without the change": evidence.new,
        "Pass only as rewritten": evidence.changed,
        "Flaky": evidence.flaky,
        "Old failures left alone": evidence.left_alone,
    }
    return [
        f"{_code(evidence.command)}: {', '.join(evidence.shown)}.",
        _list(
            "Not met",
            [*map(_text, evidence.problems), *(f"{_code(f.test)} {f.how}" for f in failures)],
        ),
        _list("Findings", findings),
        *(_list(title, [_code(test) for test in tests]) for title, tests in named.items()),
    ]


def _check(check: CheckResult) -> str:
    result = "not run" if check.skipped else "passed" if check.passed else "not passed"
    return f"{_code(check.name)}: {result}, by a {check.by}"


def _list(title: str, items: Sequence[str]) -> str:
    more = [f"and {len(items) - _MOST_LISTED:,} more"] * (len(items) > _MOST_LISTED)
    return (
        f"### {title}\n\n" + "\n".join(f"- {item}" for item in (*items[:_MOST_LISTED], *more))
        if items
        else ""
    )


# What a worker or a test wrote must not become a link, a mention or a heading.
def _text(text: str) -> str:
    return re.sub(r"[\\`*_<>\[\]#|~&]", r"\\\g<0>", " ".join(text.split())).replace("@", "@\u200b")


def _code(text: str) -> str:
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    gap = " " * (len(ticks) > 1)
    return f"{ticks}{gap}{' '.join(text.split())}{gap}{ticks}" if text.strip() else ""


def _block(text: str) -> str:
    ticks = "`" * max([3, *(len(each) + 1 for each in re.findall("`+", text))])
    return f"{ticks}text\n{text.strip()}\n{ticks}"
