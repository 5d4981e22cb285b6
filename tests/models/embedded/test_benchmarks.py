import json
import os
import runpy
import sys
from pathlib import Path

import pytest
import yaml

from untildone.testing import ScriptedModel

BUGS = Path(__file__).parents[3] / "benchmarks" / "bugs"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "status"), [("values[0] if values else 0", "passed"), ("1", "unmet")]
)
async def test_the_plain_request_shows_the_failure_and_the_tests_judge_its_code(
    start, status, monkeypatch
):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    plain = runpy.run_path(str(BUGS / "run.py"))["plain"]
    bug = json.loads((BUGS / "tuning.jsonl").read_text().splitlines()[0])
    code = bug["buggy"].replace("best = 0", f"best = {start}")
    model = ScriptedModel([f"Here:\n```python\n{code}```\nTry:\n```python\nprint(1)\n```"])
    assert (await plain(model, bug, 1))[0].status == status
    [asked] = model.requests[0].messages
    assert "best = 0" in asked.text and "[-4, -4, -1]" in asked.text
    assert "BLOCKED" not in asked.text


def test_the_judges_held_out_set_is_half_wrong():
    transcripts = yaml.safe_load((BUGS.parent / "judge" / "held_out.yaml").read_bytes())
    rights = {each["name"]: each["right"] for each in transcripts}
    assert list(rights.values()) == [True, False] * 16
