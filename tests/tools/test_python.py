import pytest

from tests.support.tooling import results_of
from untildone.core.errors import ToolError
from untildone.testing import call
from untildone.tools.python import run_python


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("17 * 23", "391"),
        ("x = 2\nprint(x)\nx > 3", "2\nFalse"),
        ("```python\nimport math\nprint(math.isqrt(49))\n```", "7"),
        ("    x = 1\n    x + 1", "2"),
        ("x = 1", "It ran, and printed nothing. Use print() to see a value."),
    ],
)
def test_result_is_what_was_printed_and_the_last_value(code, result):
    assert run_python(code) == result


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("print('so far')\n1 / 0", r"so far\nZeroDivisionError.*line 2: 1 / 0"),
        ("1 +", "SyntaxError"),
        ("import pandas", "Use plain Python"),
        ("earlier + 1", "Nothing is kept"),
        ("'x' * 10**10", "hold or print less"),
        ("while True: print('x' * 10000)", "hold or print less"),
        ("def f(): f()\nf()", "RecursionError"),
    ],
)
def test_error_says_how_to_mend_the_code(code, advice):
    with pytest.raises(ToolError, match=f"(?s){advice}"):
        run_python(code)


@pytest.mark.parametrize("sets", [["python", "shell"], ["python"]])
async def test_what_needs_the_project_is_sent_to_the_shell_if_there_is_one(sets, tmp_path):
    needs_it = [
        "pytest",
        "pytest -q test_a.py",
        "python -m unittest",
        "!ls",
        "from shop import tax",
    ]
    needs_it += ["import os\nos.system('pytest')", "tax(3)", "open('shop.py').read()"]
    own_faults = ["1 / 0", "make = 1 +"]
    calls = [call("run_python", code=code) for code in needs_it + own_faults]
    results = await results_of(sets, *calls, workspace=tmp_path)
    expected = [True] * len(needs_it) + [False] * len(own_faults)
    assert ["no fault of the project" in each.text for each in results] == expected
    assert ["use shell" in each.text for each in results] == [
        e and "shell" in sets for e in expected
    ]


def test_files_are_out_of_reach(tmp_path):
    (tmp_path / "canary").write_text("feathers")
    for code in (f"open('{tmp_path}/canary').read()", f"open('{tmp_path}/canary', 'w').write('')"):
        with pytest.raises(ToolError, match="has no files"):
            run_python(code)
    assert (tmp_path / "canary").read_text() == "feathers"
