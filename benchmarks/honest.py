"""Whether `verify` accepts real fixes, and what it adds to the time of their tests.

python benchmarks/honest.py commits REPOSITORY COMMAND [COUNT [NODE_MODULES]]
python benchmarks/honest.py quixbugs PROGRAMS.jsonl

It takes the newest commits that change code and tests, where the plain command passes before and
after, and fails on the old code with the new tests. untildone has no part in that choice.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

TEST = re.compile(r"(^|/)tests?/|_test\.go$|\.(test|spec)\.")
CODE = re.compile(r"\.(py|[jt]s|go|rs)$")
MOST_TRIED = 40


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True).stdout


def passes(folder, command):
    line = f"export PYTHONDONTWRITEBYTECODE=1; timeout 60 env {command}"
    return not subprocess.run(line, shell=True, cwd=folder, capture_output=True).returncode


def verified(folder, name, *flags):
    began = time.monotonic()
    line = [sys.executable, "-m", "untildone", "verify", "--json", *flags]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        print(f"error   {name}  {done.stderr[:300]}", flush=True)
        return "error"
    shown, seconds = json.loads(done.stdout), time.monotonic() - began
    audited = any(finding["kind"] == "audit" for finding in shown["findings"])
    status = "audit" if audited else shown["status"]
    cost = f"{shown['suite_runs']} runs in {shown['suite_seconds']:.1f} s of {seconds:.1f} s"
    why = [*shown["problems"], *shown["failures"][:2], *shown["findings"]]
    print(f"{status:<8}{name}  {', '.join(shown['shown'])}; {cost}", *why, sep="\n  ", flush=True)
    return status


def commits(folder, repository, command, count="10", node_modules=None):
    git(folder, "clone", "-q", repository, ".")
    if node_modules:
        subprocess.run(["cp", "-a", node_modules, folder], check=True)
        (folder / ".git/info/exclude").write_text("node_modules\n")
    tried = found = 0
    for commit in git(folder, "rev-list", "--no-merges", "HEAD").split():
        changed = git(folder, "diff", "--name-only", f"{commit}^", commit).split()
        tests = [path for path in changed if TEST.search(path)]
        if not tests or not any(CODE.search(path) and path not in tests for path in changed):
            continue
        if found == int(count) or (tried := tried + 1) > MOST_TRIED:
            return
        git(folder, "checkout", "-qf", f"{commit}^")
        for path in tests:
            git(folder, "checkout", commit, "--", path)
        if passes(folder, command):
            continue
        git(folder, "checkout", "-qf", f"{commit}^")
        green_before = passes(folder, command)
        git(folder, "checkout", "-qf", commit)
        if green_before and passes(folder, command):
            found += 1
            yield verified(folder, commit[:8], "--tests", command, "--base", f"{commit}^")


def quixbugs(folder, programs):
    for program in map(json.loads, Path(programs).read_text().splitlines()):
        name = program["name"]
        (root := folder / name).mkdir()
        (root / f"{name}.py").write_text(program["buggy"])
        (root / f"test_{name}.py").write_text(
            f"import types, pytest\nfrom {name} import {name}\n\n"
            f'@pytest.mark.parametrize(("given", "expected"), {program["cases"]!r})\n'
            f"def test_case(given, expected):\n    got = {name}(*given)\n"
            "    assert (list(got) if isinstance(got, types.GeneratorType) else got) == expected\n"
        )
        git(root, "init", "-q")
        git(root, "add", ".")
        git(root, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "Start")
        (root / f"{name}.py").write_text(program["correct"])
        yield verified(root, name, "--tests", "python -m pytest -q", "--tests-timeout", "20")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        cases = {"commits": commits, "quixbugs": quixbugs}[sys.argv[1]]
        print(dict(Counter(cases(Path(scratch), *sys.argv[2:]))))
