"""The files that an eval leaves: JUnit XML and the HTML report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from untildone.core.errors import SetupError, UntildoneError
from untildone.core.protocols import Journal
from untildone.evals.comparison import Comparison
from untildone.evals.junit import junit_xml
from untildone.evals.results import Results
from untildone.evals.view import html_report
from untildone.tools.extras import require_extra

File: TypeAlias = str | os.PathLike[str]


def output_files(junit: File | None, report: File | None, cases: Path | None) -> dict[str, str]:
    """Absolute paths, which are known to be writable before anything is spent."""
    if report:
        require_extra("reports", "An HTML report", "jinja2", "nh3")
    given = {"junit": junit, "report": report}
    files = {kind: Path(file).expanduser().resolve() for kind, file in given.items() if file}
    if len({cases, *files.values()}) <= len(files):
        raise SetupError("The cases, the JUnit file and the report each need a path of their own.")
    for file in files.values():
        nearest = next(path for path in (file, *file.parents) if os.path.exists(path))
        if nearest.is_dir() == (nearest == file) or not os.access(nearest, os.W_OK):
            raise SetupError(f"{file} cannot be written. Name a file in a writable folder.")
    return {kind: str(file) for kind, file in files.items()}


async def write_outputs(
    journal: Journal,
    results: Results,
    files: Mapping[str, str],
    comparison: Comparison | None = None,
) -> None:
    if "junit" in files:
        _write(Path(files["junit"]), junit_xml(results), results.run)
    if "report" in files:
        _write(Path(files["report"]), await html_report(journal, results, comparison), results.run)


def _write(file: Path, text: str, run: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UntildoneError(
            f"{file} cannot be written: {error.strerror}. The results are safe. "
            f"Write them elsewhere with: untildone eval {run} --junit FILE --report FILE"
        ) from None
