import json
import runpy
from pathlib import Path

import pytest
import yaml

from untildone.testing import ScriptedModel, verdict

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
RIGHT = {"city": ["New York", "NYC"], "days": [2.0], "unit": ["", "C"], "at": ["", {"hour": [9]}]}


@pytest.fixture
def problem(tmp_path):
    parameters = {"type": "dict", "properties": {"days": {"type": "float"}}, "required": ["city"]}
    function = {"name": "sky.look", "description": "", "parameters": parameters}
    case = {"id": "a", "question": [[{"content": "Rain?"}]], "function": [function]}
    answer = {"id": "a", "ground_truth": [{"sky.look": RIGHT}]}
    (tmp_path / "answers").mkdir()
    (tmp_path / "simple.jsonl").write_text(json.dumps(case))
    (tmp_path / "answers" / "simple.jsonl").write_text(json.dumps(answer))
    [problem] = runpy.run_path(str(BENCHMARKS / "bfcl_cases.py"))["read_problems"](tmp_path)
    return problem


@pytest.mark.parametrize(
    ("arguments", "wrong"),
    [
        ({"city": "new-york", "days": 2}, None),
        ({"city": "NYC", "days": 2, "unit": "c", "at": {"hour": 9}}, None),
        ({"city": "NYC"}, "days"),
        ({"city": "NYC", "days": "2"}, "days"),
        ({"city": "NYC", "days": 2, "unit": "F"}, "unit"),
        ({"city": "NYC", "days": 2, "at": {}}, "at"),
        ({"city": "NYC", "days": 2, "wind": True}, "wind"),
    ],
)
def test_bfcl_call_is_right_only_with_allowed_values(problem, arguments, wrong):
    calls = [{"name": "sky_look", "arguments": arguments}]
    assert problem.fault(calls) == (wrong and f"wrong or missing: {wrong}")
    assert problem.fault(calls * 2) == "2 calls"


async def test_judge_benchmark_shows_the_judge_what_the_transcript_did():
    judged = runpy.run_path(str(BENCHMARKS / "judge" / "measure.py"))["untildone"]
    transcripts = yaml.safe_load((BENCHMARKS / "judge" / "tuning.yaml").read_bytes())
    [transcript] = [each for each in transcripts if each["name"] == "sets a title"]
    judge = ScriptedModel([verdict(True, "title: Home")])
    assert (await judged(judge, transcript))["passed"]
    assert "page.txt (added)" in judge.requests[0].messages[0].text
