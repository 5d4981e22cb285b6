"""The command that runs an eval."""

import os
import re
from typing import Annotated

from cyclopts import Parameter

from untildone.cli.options import AgentOptions, Criteria, Flag, JsonFlag, Limits

_RUN_ID = re.compile(r"[0-9a-f]{4,16}")


def eval(
    cases: str,
    /,
    *,
    single_turn: Flag = False,
    repeats: int = 1,
    concurrency: int | None = None,
    min_pass: str | None = None,
    junit: str | None = None,
    report: Annotated[str | None, Parameter(alias="--html")] = None,
    compare: str | None = None,
    criteria: Criteria | None = None,
    options: AgentOptions | None = None,
    limits: Limits | None = None,
    json: JsonFlag = False,
) -> int:
    """Give an agent a file of cases, and report how many it passes.

    Each trial works in a temporary folder, which starts as a copy of --workspace if that is given.
    --until and --check grade every case, and the agent never sees them. The limits on steps, errors
    and attempts hold for each trial; those on tokens, cost and time for the whole eval.

    Args:
        cases: A .jsonl, .yaml, .csv or .xlsx file; or an earlier eval's id, to report on it again.
        single_turn: Grade only the first reply in every case, and run no tool.
        repeats: Trials of each case.
        concurrency: Trials at a time (default: 4, or 1 on the embedded model).
        min_pass: Exit with 4 when the pass rate is below this, such as 0.8 or 80%.
        junit: Write JUnit XML to this file.
        report: Write an HTML report, with each failure's transcript, to this file.
        compare: The id of an earlier eval of the same cases, to compare this one with.
    """
    import asyncio

    from untildone.cli.eval_progress import report_on, watch_eval
    from untildone.core.errors import SetupError
    from untildone.evals.outputs import output_files
    from untildone.evals.planning import eval_job
    from untildone.evals.view import read_results
    from untildone.runtime import Runtime
    from untildone.runtime.runtime import Revival

    runtime, options = Runtime(), options or AgentOptions()
    criteria, limits = criteria or Criteria(), limits or Limits()
    baseline = asyncio.run(read_results(runtime.journal, compare)).run if compare else None
    if _RUN_ID.fullmatch(cases) and not os.path.exists(cases):
        given = (single_turn, repeats, concurrency, min_pass, criteria, limits, options)
        if given != (False, 1, None, None, Criteria(), Limits(), AgentOptions()):
            raise SetupError(
                "An earlier eval takes only --junit, --report, --compare and --json. Name the file "
                f"of cases to run them anew, or go on with: untildone resume {cases}"
            )
        files = output_files(junit, report, None)
        return asyncio.run(report_on(runtime, cases, files, baseline, json=json))
    if options.created_agent:
        raise SetupError(
            "eval takes an agent file (.toml). Score created agents with: untildone world --cases"
        )
    job = eval_job(
        options.blueprint(),
        cases,
        until=criteria.checks(),
        single_turn=single_turn,
        repeats=repeats,
        concurrency=concurrency,
        min_pass=None if min_pass is None else _rate(min_pass),
        budget=limits.budget(),
        junit=junit,
        report=report,
        baseline=baseline,
    )
    return watch_eval(
        runtime, lambda: runtime.start(job), lambda _: Revival(job.program), json=json
    )


def _rate(text: str) -> float:
    from untildone.core.errors import SetupError
    from untildone.evals.words import as_number

    number = as_number(text.strip().removesuffix("%"))
    if number is None or not 0 <= (rate := number / (100 if "%" in text else 1)) <= 1:
        raise SetupError(f"--min-pass {text} is no rate. Write it like 0.8 or 80%.")
    return float(rate)
