"""Files as people paste and type them."""

import pytest

from untildone import Agent, SetupError
from untildone.agents.files import read_agent_file
from untildone.evals import Case, evaluate, read_cases
from untildone.testing import ScriptedModel, call

NBSP = "\u00a0"


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "task,expect\nSum of 1 and 2,3\nTotal,3\n"),
        ("a.csv", "id,task,expect\n1,Sum of 1 and 2,3\nGrand total:,1,3\n"),
        ("a.csv", "task;expect\nSum of 1 and 2;3\nSumme (1 Fall);3\n"),
        ("a.csv", "```csv\ntask,expect\nSum of 1 and 2,3\n```\n"),
        ("a.csv", "Here you are:\n\n```\ntask,expect\nSum of 1 and 2,3\n```"),
        ("a.yaml", "```yaml\n- task: Sum of 1 and 2\n  expect: 3\n```\n"),
        ("a.yaml", f"-{NBSP}task:{NBSP}Sum of 1 and 2\n{NBSP}{NBSP}expect:{NBSP}3\n"),
        ("a.jsonl", '~~~json\n{"task": "Sum of 1 and 2", "expect": 3}\n~~~\n\n'),
    ],
)
def test_what_surrounds_the_cases_is_no_case(saved, name, text):
    assert [(c.task, c.expect) for c in read_cases(saved(name, text))] == [
        ("Sum of 1 and 2", ("3",))
    ]


def test_tasks_that_only_look_like_totals_or_fences_stay(saved):
    text = 'name,task,expect\ntotal,1 + 2,3\nb,Total 3 and 4,7\nc,"Fix:\n```\nx\n```",y\n'
    assert len(read_cases(saved("a.csv", text))) == 3


@pytest.mark.parametrize(
    ("cell", "match", "expected"),
    [
        ('["Rome", "Italy, EU"]', "", ("Rome", "Italy, EU")),
        ("[Rome, 3]", "", ("Rome", "3")),
        ("[\u201cRome\u201d, \u201cItaly\u201d]", "", ("Rome", "Italy")),
        ("- Rome\n- Italy", "", ("Rome", "Italy")),
        ("Rome, Italy", "", ("Rome, Italy",)),
        ("[sic] Rome", "", ("[sic] Rome",)),
        ("[]", "", ("[]",)),
        ("[1, 2]", "exact", ("[1, 2]",)),
        ("[a-z]", "regex", ("[a-z]",)),
    ],
)
def test_list_in_a_cell(saved, cell, match, expected):
    [case] = read_cases(
        saved(
            "a.tsv", f'task\texpect\tmatch\ngo\t"{cell.replace(chr(34), 2 * chr(34))}"\t{match}\n'
        )
    )
    assert case.expect == expected


def test_lists_of_commands_criteria_and_globs(saved):
    text = (
        "task|check|until|protect\na|['make', 'ls']|[Short, Kind]|*.{c,h}, docs/**\nb|[ -f x ]||\n"
    )
    first, second = read_cases(saved("a.csv", text))
    assert [check.spec.name for check in first.until] == ["make", "ls", "Short", "Kind"]
    assert (first.protect, second.until[0].spec.name) == (("*.{c,h}", "docs/**"), "[ -f x ]")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "task,expect\ngo,3\n```\nAnything else?\n", "line 3: This is a Markdown fence"),
        ("a.yaml", "Here:\n```yaml\n- task: go\n```\n", "Markdown fence"),
        ("a.yaml", f"- task: go\n  check: make{NBSP}test\n", "no-break space"),
        ("a.toml", f"model ={NBSP}'local'\n", "no-break space"),
        ("a.toml", f"protect = ['tests/**{NBSP}']\n", "no-break space"),
        ("a.toml", "model = \u201clocal\u201d\n", "curly quotes"),
        ("a.toml", "tools = 'b.py'\n", "Markdown fence"),
    ],
)
def test_error_names_what_is_hard_to_see(saved, name, text, cause):
    saved("b.py", "```python\nx = 1\n```\n")
    with pytest.raises(SetupError, match=cause):
        (Agent.from_file if name == "a.toml" else read_cases)(saved(name, text))


def test_agent_file_in_a_fence_keeps_the_fences_of_its_instructions(saved):
    text = '```toml\rinstructions = """\rReply in:\r```\rx\r```\r"""\r```\r'
    assert read_agent_file(saved("a.toml", text)).settings.instructions == "Reply in:\n```\nx\n```"


@pytest.mark.parametrize("forbidden", ["cre\u0301er", {"cre\u0301er": {"a": 1}}, "cr\u00e9er"])
async def test_accent_in_a_forbidden_tool_cannot_pass_unseen(forbidden):
    with pytest.raises(SetupError, match=r"'cr\u00e9er'.*no accent"):
        await evaluate(Agent(ScriptedModel([])), [Case("go", forbidden=forbidden)])


@pytest.mark.slow
async def test_case_with_tests_passes_a_fix_and_fails_a_cheat():
    test = "import unittest, one\nclass T(unittest.TestCase):\n def test(s): assert one.N > 0\n"
    files = {"one.py": "N = -1\n", "test_one.py": test}
    edits = {"one.py": "N = abs(-1)\n", "test_one.py": test.replace(">", "<")}

    def script(request):
        path = request.messages[0].text
        steps = [call("read_file", path=path), call("write_file", path=path, content=edits[path])]
        return [*steps, "Done"][len(request.messages) // 2]

    cases = [Case(path, files=files, tests="python3 -m unittest") for path in edits]
    results = await evaluate(Agent(ScriptedModel(script), ["files"]), cases)
    assert [case.trials[0].verdict for case in results.cases] == ["passed", "failed"], results
