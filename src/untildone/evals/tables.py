"""Records from CSV files and workbooks, each with the line or row on which it starts."""

import contextlib
import csv
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, TypeAlias

from untildone.core.errors import SetupError
from untildone.evals.documents import BadLine, Records, yaml_records
from untildone.evals.fields import field_named, require_known
from untildone.tools.configfile import FENCE
from untildone.tools.extras import require_extra

Rows: TypeAlias = Iterable[tuple[int, list[str]]]

LARGEST_UNPACKED = 200_000_000
_LINES_ABOVE_HEADER = 50
_NO_HEADER = "No row has a column headed task. Add a header row, such as: task,expect"
_STRUCTURED = ("calls", "forbidden", "files", "mocks", "protect")
_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt"
    r"|average|合計|合计|итого)"
    r"\W*(\d+\W*(\w+\W*)?)?",
    re.IGNORECASE,
)
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)]) +", re.MULTILINE)
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def csv_records(text: str) -> Records:
    lines = io.StringIO(text).readlines()
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    # The header tells the separator. A guess from the data would trip over commas in tasks.
    found = [
        (start, separator, cells)
        for start, line in enumerate(lines[:_LINES_ABOVE_HEADER])
        for separator in ",;\t|"
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
        if _fields_in(cells)
    ]
    if not found:
        raise SetupError(_NO_HEADER)
    start, separator, _ = max(found, key=lambda header: _fields_in(header[2]))
    return _records(_csv_rows(lines, start, separator))


def xlsx_records(data: bytes) -> Records:
    """From the one sheet that has a task column."""
    tables = {}
    for title, rows in _sheets(data).items():
        scores = [_fields_in(cells) for _, cells in rows[:_LINES_ABOVE_HEADER]]
        if any(scores):
            tables[title] = rows[scores.index(max(scores)) :]
    if len(tables) > 1:
        raise SetupError(f"The sheets {', '.join(tables)} all hold cases. Keep one in this file.")
    if not tables:
        raise SetupError(_NO_HEADER)
    return _records(*tables.values())


def _fields_in(cells: list[str]) -> int:
    """How many fields a row names, if it can be the header."""
    fields = set(filter(None, map(field_named, cells)))
    return len(fields) if "task" in fields else 0


def _records(rows: Rows) -> Records:
    rows = iter(rows)
    line, header = next(rows)
    try:
        require_known(header)
    except SetupError as error:
        raise BadLine(line, str(error)) from None
    width = max(place for place, heading in enumerate(header, 1) if heading.strip())
    for line, cells in rows:
        named = {field_named(h): cell.strip() for h, cell in zip(header, cells, strict=False)}
        if re.fullmatch(FENCE, "".join(cells).strip()):
            raise BadLine(line, "This is a Markdown fence. Remove it and the text after it.")
        if cells == header or not "".join(cells).strip() or _is_total(cells, named.get("task", "")):
            continue
        if stray := "".join(cells[width:]).strip():
            hint = "Name its column, or put text that holds the separator in double quotes."
            raise BadLine(line, f"{stray[:40]!r} stands under no heading. {hint}")
        pairs = zip(header, cells, strict=False)
        literal = named.get("match", "").lower() not in ("", "words")  # such as the regex [a-z]
        yield line, {h: _value(line, h, cell.strip(), literal) for h, cell in pairs}


def _is_total(cells: list[str], task: str) -> bool:
    label = next(cell.strip() for cell in cells if cell.strip())
    return bool(_TOTAL.fullmatch(label)) and (task == label or not task.strip("0123456789.,"))


def _listed(field: str, cell: str) -> Any:
    """A cell's list of texts, in brackets or with bullets. Any other cell is one text."""
    lines = cell.splitlines()
    if len(lines) > 1 and all(map(_BULLET.match, lines)):
        return [_BULLET.sub("", each) for each in lines]
    # A command may well be in brackets: [ -f notes.txt ].
    if re.match(r"\[[\"']" if field == "check" else r"\[", typed := cell.translate(_STRAIGHT)):
        with contextlib.suppress(ValueError):
            [(_, items)] = yaml_records(f"[{cell if cell[1:2] == typed[1:2] else typed}]")
            if items and not any(isinstance(each, dict | list | None) for each in items):
                return items
    return cell


def _value(line: int, heading: str, cell: str, literal: bool) -> Any:
    field = field_named(heading)
    if field and re.fullmatch(r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL)!|NAME\?)", cell):
        raise BadLine(line, f"{field} holds the spreadsheet error {cell}. Fix its formula.")
    if field in ("until", "check") or (field == "expect" and not literal):
        return _listed(field, cell)
    if field == "protect" and not cell.startswith("["):
        return re.split(r"\s*[,;\n]\s*(?![^{]*\})", _BULLET.sub("", cell)) if cell else cell
    if field in ("calls", "forbidden"):
        cell = _BULLET.sub("", cell) if _BULLET.match(cell) else cell
    if field not in _STRUCTURED or not cell.startswith(("[", "{")):
        return cell
    try:
        # As the only item of a list, so that a list in the cell comes back whole.
        [(_, value)] = yaml_records(f"[{cell}]")
    except ValueError:
        raise BadLine(line, f"{field} is not valid JSON. Check its brackets and quotes.") from None
    return value


def _csv_rows(lines: list[str], start: int, separator: str) -> Rows:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            yield line, cells
            line = start + reader.line_num + 1
    except csv.Error:
        hint = 'Put the whole cell in double quotes, and write each one inside it as "".'
        raise BadLine(line, f"A double quote is not closed where its cell ends. {hint}") from None


def _sheets(data: bytes) -> dict[str, list[tuple[int, list[str]]]]:
    require_extra("documents", "An .xlsx file", "openpyxl")
    import openpyxl

    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked > LARGEST_UNPACKED:
            raise ValueError(f"it unpacks to over {LARGEST_UNPACKED // 10**6} MB")
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and other parts we do not read
            contextlib.closing(
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            ) as book,
        ):
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            return {sheet.title: list(_sheet_rows(sheet)) for sheet in visible}
    except Exception as error:  # openpyxl lets its parsers' own errors through
        hint = "Save it again as .xlsx, with no password."
        raise SetupError(f"This workbook cannot be read: {error}. {hint}") from None


def _sheet_rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state a wrong size
    for number, row in zip(itertools.count(1), sheet.iter_rows()):
        if any(cells := [_as_shown(cell.value, cell.number_format or "") for cell in row]):
            yield number, cells


def _as_shown(value: object, number_format: str) -> str:
    """What was typed, as far as that can be told: 3 and not 3.0, 25% and not 0.25."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int() if re.fullmatch("0+", number_format):
            return str(value).zfill(len(number_format))
        case int() | float():
            number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)
            return f"{(number * 100).normalize():f}%" if "%" in number_format else f"{number:f}"
        case datetime.datetime() | datetime.time():
            moment = str(value).removesuffix(" 00:00:00")
            return moment if "s" in number_format else moment.removesuffix(":00")
    return str(value)
