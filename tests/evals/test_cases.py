import datetime
import json

import msgspec
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from untildone.core.errors import SetupError
from untildone.evals import Case, read_cases
from untildone.evals.case import CaseSpec

WANTED = [("Café, or tea?", ("tea",)), ("1 + 2?", ("3",))]
CLEAN = 'task,expect\n"Café, or tea?",tea\n1 + 2?,3\n'
JSON = [{"task": "Café, or tea?", "expect": "tea"}, {"task": "1 + 2?", "expect": 3}]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cases(tmp_path / name)

    return read


def workbook(path, *rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in formats:
        book.active[cell].number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.txt", "task\texpect\nCafé, or tea?\ttea\n1 + 2?\t3"),
        ("a.csv", "sep=;\nMy cases;\n\n Task ;EXPECTED;Notes\nCafé, or tea?;tea;x\n;;\n1 + 2?; 3"),
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, JSON))),
        ("a.jsonl", "\n".join(json.dumps(each, indent=2) for each in JSON)),
        ("a.json", json.dumps(JSON)),
        ("a.json", json.dumps({"cases": JSON})),
        ("a.yaml", "- task: Café, or tea?\n  expect: tea\n- {Task: '1 + 2?', Expect: 3}"),
        ("a.yml", "task: Café, or tea?\nexpect: tea\n---\ntask: 1 + 2?\nexpect: 3\n---\n"),
    ],
)
def test_file_as_people_save_it_reads_like_a_clean_one(read, name, content):
    assert [(case.task, case.expect) for case in read(name, content)] == WANTED


def test_workbook_gives_what_its_cells_show(tmp_path):
    values = (3.0, 0.25, 7, datetime.datetime(2024, 3, 15), True)
    rows = [["My cases"], [], [None, "Task", "Expect"], *([None, "?", each] for each in values)]
    cases = read_cases(workbook(tmp_path / "a.xlsx", *rows, formats=[("C5", "0%"), ("C6", "000")]))
    assert [case.expect[0] for case in cases] == ["3", "25%", "007", "2024-03-15", "true"]
    assert cases[0].place == "a.xlsx, row 4"


def test_yaml_keeps_what_was_typed(read):
    [case] = read("a.yaml", "- task: x\n  expect: [no, 007, 1.50, 12:30, 2024-03-15]")
    assert case.expect == ("no", "007", "1.50", "12:30", "2024-03-15")


def test_cells_can_hold_calls_files_and_mocks(read):
    header = "task;calls;forbidden;files;mocks;Single turn\n"
    [case] = read("a.csv", header + 'x;[{"add": {"a": 1}}];rm, mv;{"a.txt": "A"};{"add": 2};Yes')
    assert list(map(str, (*case.calls, *case.forbidden))) == ["add(a=1)", "rm", "mv"]
    assert (case.files, case.mocks[0].result, case.single_turn) == ({"a.txt": "A"}, 2, True)


def test_calls_can_be_written_as_reports_show_them(read):
    calls = ['say(text="a, b)", loud=true)', "now", "shop.add(a=[1, 2])"]
    [case] = read("a.csv", f"task;forbidden\nx;{', '.join(calls)}")
    assert [(call.name, call.arguments) for call in case.forbidden] == [
        ("say", {"text": "a, b)", "loud": True}),
        ("now", {}),
        ("shop.add", {"a": [1, 2]}),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "task,forbidden\na,refund(17)", "line 2: forbidden .* has no name"),
        ("a.csv", "task,forbidden\na,refund(order=17", "line 2: .* is not closed"),
        ("a.csv", "task,forbidden\na,refund: {order: 17}", "line 2: forbidden cannot be read"),
        ("a.yaml", "- task: a\n  forbidden: {refund(): }", "cannot name a tool"),
        ("a.jsonl", '{"task": "a"}\n\n{"task": "b",}', "line 3: This is not valid JSON"),
        ("a.jsonl", '{"task": "a"}\n{"expect": "b"}', "line 2: The case has no task"),
        ("a.jsonl", '{"task": "a", "expcet": 1}', "line 1: .*Did you mean expect"),
        ("a.jsonl", '{"task": "a", "task": "b"}', "task is given twice"),
        ("a.jsonl", '{"task": "a", "files": {"../x": ""}}', "not inside the workspace"),
        ("a.jsonl", '{"task": "a", "expect": "(", "match": "regex"}', "no regular expression"),
        ("a.jsonl", '{"task": "a", "expect": "x", "match": "numeric"}', "is a number"),
        ("a.jsonl", '{"task": "a", "calls": [{"name": "f", "args": {}}]}', "calls cannot be read"),
        ("a.jsonl", '{"task": ' + "[" * 100_000, "may nest 50 deep"),
        ("a.csv", 'task,expect\n"two\nlines",1\nRed, or blue?,red', "line 4: 'red' stands under"),
        ("a.csv", 'task,expect\n"open,1\nb,2', "line 2: A double quote"),
        ("a.csv", "task,expect\na,#N/A", "line 2: expect holds the spreadsheet error"),
        ("a.csv", "question,answer\na,1", "No row has a column headed task"),
        ("a.csv", "task,expect\n", "holds no case"),
        ("a.yaml", "- task: a\n  expect: 1\n  task: b", "line 3: .*lack its dash"),
        ("a.yaml", "- task: !!python/name:os.system ''", "line 1: This is not valid YAML"),
        ("a.xlsx", "task,expect", "workbook cannot be read"),
        ("a.xls", "task,expect", "does not tell its format"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_case_is_named_by_its_line(read, name, content, message):
    with pytest.raises(SetupError, match=message):
        read(name, content)


def test_yaml_aliases_cannot_blow_a_case_up(read):
    levels = "".join(f"  n{n + 1}: &n{n + 1} [{f'*n{n}, ' * 9}]\n" for n in range(12))
    with pytest.raises(SetupError, match="100,000 values"):
        read("a.yaml", f"- task: a\n  n0: &n0 [x]\n{levels}")


PIECES = ["task", "expect", "calls", "files", "mocks", "match", "until", "1", "- ", ": ", "\n"]
PIECES += [*'{}[]()=,;"*&\t é', '{"task": "a", ', "task,calls\n", "- task: a\n  "]


@given(st.sampled_from(["jsonl", "yaml", "csv"]), st.lists(st.sampled_from(PIECES), max_size=20))
def test_any_text_gives_cases_or_a_clear_error(tmp_path_factory, suffix, pieces):
    file = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    file.write_text("".join(pieces))
    try:
        assert all(case.task for case in read_cases(file))
    except SetupError as error:
        assert str(error).startswith(str(file))


def test_case_comes_back_whole_from_the_journal():
    case = Case(
        "t", 1.5, match="numeric", tolerance=0.1, calls={"add": {"a": 0}}, ordered=True,
        forbidden="rm", until="It is kind", check="true", files={"a": ""}, protect="a",
        mocks={"add": 0}, single_turn=True, name="n",
    )  # fmt: skip
    again = Case.restore(msgspec.json.decode(msgspec.json.encode(case.spec), type=CaseSpec))
    assert {**vars(again), "until": repr(again.until)} == {**vars(case), "until": repr(case.until)}


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "mac-roman", "utf-16", "utf-16-le"])
def test_text_that_is_not_utf8_is_refused_and_never_guessed_at(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(CLEAN.encode(encoding))
    with pytest.raises(SetupError, match=r"a.csv, line \d: It is not UTF-8"):
        read_cases(tmp_path / "a.csv")
