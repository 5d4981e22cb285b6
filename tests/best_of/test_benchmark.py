import json
import subprocess
import sys

import pytest

from tests.support.server import ScriptedServer
from tests.support.workspaces import write

PROMPT = 'def size(n):\n    """The distance from zero.\n    >>> size(2)\n    2\n    """\n'
PROBLEM = {
    "task_id": "Own/0",
    "prompt": PROMPT,
    "entry_point": "size",
    "canonical_solution": "    return abs(n)\n",
    "base_input": [[2]],
    "plus_input": [[-3]],
    "atol": 0,
}
DRAFT = "from solution import size\n\n\ndef test_negative():\n    assert size(-5) == 5\n"


def script(request):
    """Its solution fits the example alone, unless it is shown a drafted test."""
    if request.results:
        return "Done."
    if "Write acceptance tests" in request.text:
        return write("test_drafted.py", DRAFT)
    value = "abs(n)" if "test_drafted.py" in request.text else "n"
    return write("solution.py", f"{PROMPT}    return {value}\n")


@pytest.mark.slow
def test_the_humaneval_table_counts_passes_that_are_wrong(tmp_path, pytestconfig):
    problems = tmp_path / "problems.jsonl"
    without_examples = PROBLEM | {"task_id": "Own/1", "prompt": 'def size(n):\n    """None."""\n'}
    problems.write_text(f"{json.dumps(without_examples)}\n{json.dumps(PROBLEM)}\n")
    with ScriptedServer(script) as server:
        line = [sys.executable, pytestconfig.rootpath / "benchmarks/humaneval.py", problems]
        line += ["--model", "compatible:m", "--base-url", server.url]
        table = subprocess.check_output(line, cwd=tmp_path, text=True)
        requests = server.count
        assert subprocess.check_output(line, cwd=tmp_path, text=True) == table
        assert server.count == requests

    assert table.splitlines()[2:] == [
        "| One answer | 0 of 1 (0%) | none passed | 220 |",
        "| Attempts with feedback | 0 of 1 (0%) | 1 of 1 (100%) | 220 |",
        "| Best of 3 | 0 of 1 (0%) | 1 of 1 (100%) | 220 |",
        "| Drafted tests | 1 of 1 (100%) | 0 of 1 (0%) | 440 |",
    ]
