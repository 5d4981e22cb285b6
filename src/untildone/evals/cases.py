"""Reading a file of cases."""

import os
from pathlib import Path

from untildone.core.errors import SetupError
from untildone.evals import documents, tables
from untildone.evals.case import Case
from untildone.evals.documents import BadLine, Records
from untildone.evals.fields import case_from
from untildone.tools.configfile import as_typed

LARGEST_FILE = 50_000_000
MOST_CASES = 50_000
_TEXT_FORMATS = {
    ".jsonl": documents.json_records,
    ".ndjson": documents.json_records,
    ".json": documents.json_records,
    ".yaml": documents.yaml_records,
    ".yml": documents.yaml_records,
    ".csv": tables.csv_records,
    ".tsv": tables.csv_records,
    ".txt": tables.csv_records,  # what Excel calls a file with tabs
}


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a JSON Lines, JSON, YAML, CSV or xlsx file. A bad one is named by its line."""
    file = Path(path).expanduser()
    unit = "row" if file.suffix.lower() == ".xlsx" else "line"
    cases: list[Case] = []
    try:
        for line, record in _records(file):
            if len(cases) == MOST_CASES:
                raise SetupError(f"It has over {MOST_CASES:,} cases. Split it.")
            try:
                cases.append(case_from(record))
            except SetupError as error:
                raise BadLine(line, str(error)) from None
            cases[-1].place = f"{file.name}, {unit} {line}"
    except BadLine as error:
        raise SetupError(f"{path}, {unit} {error.line}: {error}") from None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    if not cases:
        raise SetupError(f"{path} holds no case. Add one, with a task and what to expect.")
    return cases


def _records(file: Path) -> Records:
    try:
        with file.open("rb") as opened:
            data = opened.read(LARGEST_FILE + 1)
    except OSError as error:
        raise SetupError(f"{error.strerror}. Check the path.") from None
    if len(data) > LARGEST_FILE:
        raise SetupError(f"It is larger than {LARGEST_FILE // 10**6} MB. Split it.")
    if not data:
        raise SetupError("It is empty. Add a case, with a task and what to expect.")
    suffix = file.suffix.lower()
    if suffix == ".xlsx":
        return tables.xlsx_records(data)
    if suffix not in _TEXT_FORMATS:
        raise SetupError("Its name does not tell its format. Use .jsonl, .yaml, .csv or .xlsx.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadLine(
            line, 'It is not UTF-8. Save the file again, as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None
    if "\0" in text:
        raise SetupError(f"It is not {suffix} text. Save it again, as UTF-8.")
    return _TEXT_FORMATS[suffix](as_typed(text))
