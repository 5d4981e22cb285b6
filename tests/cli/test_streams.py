import shlex
import subprocess

import pytest

from tests.support.cli import COMMAND, events, untildone
from untildone.testing import call

NOISY = """
import os
from untildone import tool

print("noise while loading")

@tool
def noisy() -> None:
    os.system("echo noise from a process")
"""


def test_nothing_but_events_reaches_standard_output(scripted, tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    result = untildone("run", "go", "--json", *scripted(call("noisy"), "ok"), "--tools", "noisy.py")
    assert events(result)[-1]["status"] == "answered"
    assert result.stderr.split("\n") == ["noise while loading", "noise from a process", ""]


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("PYTHONIOENCODING=ascii {run} go", 0, "caf\\xe9"),
        ("{run} go >&-", 0, "answered"),
        ("{run} go > /dev/full", 1, "free space"),
        ("printf 'caf\\351' | PYTHONIOENCODING=utf-8 {run} -", 2, "not valid UTF-8"),
        ("{untildone} show \"$(printf '\\377')\"", 2, "not valid UTF-8"),
    ],
)
def test_odd_streams_give_no_traceback(scripted, line, code, said):
    run = shlex.join([*COMMAND, "run", *scripted("café")])
    line = line.format(run=run, untildone=shlex.join(COMMAND))
    result = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert result.returncode == code and "Traceback" not in result.stderr
    assert said in result.stdout + result.stderr
