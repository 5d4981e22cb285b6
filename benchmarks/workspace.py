"""What a large repository costs, each beside git doing the same job in the same run.

python benchmarks/workspace.py [FILES]
"""

import asyncio
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from untildone import Agent, Budget, workspace
from untildone.core.state import RunState
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call

STEPS = 15
IGNORES = ".venv\n" + "".join(f"*.kind{n}\nbuild{n}/\n/only{n}\n" for n in range(50))


def git(root: Path, *arguments: str) -> None:
    who = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *who, *arguments], cwd=root, check=True, stdout=subprocess.DEVNULL)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def lay_out(root: Path, files: int) -> None:
    chance = random.Random(0)
    for number in range(files):
        file = root / f"package{number // 500}/module{number // 10}/file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(chance.randbytes(1_000).hex("\n", 32))
    (root / ".venv/lib").mkdir(parents=True)
    (root / ".venv/pyvenv.cfg").touch()
    for number in range(500):
        (root / f".venv/lib/{number}.so").write_bytes(bytes(1_000_000))
    (root / ".gitignore").write_text(IGNORES)
    (root / "long.txt").write_text("".join(f"line {n}\n" for n in range(16_000)))
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "All")
    os.sync()
    time.sleep(2)  # git and we both read a file again while its time is too recent to trust
    git(root, "status")


def work(root: Path, commands: list[str], isolate: bool = False) -> tuple[RunState, list[float]]:
    """The run, and the time from its start to the first request and from each to the next."""
    times, left = [time.perf_counter()], iter(commands)

    def script(request: object) -> object:
        times.append(time.perf_counter())
        return call("shell", command=command) if (command := next(left, None)) else "done"

    model = ScriptedModel(script)
    agent = Agent(model, ["shell"], workspace=root, isolate=isolate, budget=Budget(steps=99))
    outcome = agent.run_sync("go")
    assert outcome.status == "answered", outcome.detail
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    return asyncio.run(Runtime().state(outcome.run)), gaps


def report(what: str, ours: float, theirs: float, name: str, aim: int) -> None:
    ratio = f"{ours / theirs:.1f} times `{name}` ({theirs:.3f} s; aim {aim})"
    print(f"{what}: {ours:.3f} s, {ratio}", flush=True)


def main(folder: Path, files: int) -> None:
    os.environ["UNTILDONE_HOME"] = str(folder / "data")
    root = folder / "project"
    lay_out(root, files)

    _, gaps = work(root, [f"echo {n} >> package0/module0/file0.py" for n in range(STEPS)])
    status = seconds(lambda: git(root, "status"), STEPS)
    print(f"The first shell step, which saves {files:,} files: {gaps[1]:.1f} s")
    report("A shell step", statistics.median(gaps[2:]), status, "git status", 3)

    ours, theirs = [], []
    for number in range(3):
        os.sync()
        theirs.append(seconds(lambda n=number: git(root, "worktree", "add", "-q", f"../tree{n}")))
        os.sync()
        ours.append(work(root, [], isolate=True)[1][0])
    report("A copy", statistics.median(ours), statistics.median(theirs), "git worktree add", 2)

    state, _ = work(root, ["sed -i '1~2s/line/changed/' long.txt"])
    theirs_diff = seconds(lambda: git(root, "diff", "long.txt"), 5)
    report(
        "A diff of 16,000 lines",
        seconds(lambda: workspace.diff(state), 5),
        theirs_diff,
        "git diff",
        5,
    )

    (small := folder / "small").mkdir()
    (small / "big").write_bytes(os.urandom(40_000_000))
    os.environ["UNTILDONE_HOME"] = str(folder / "other")
    work(small, [f"echo {n} >> big" for n in range(6)])
    stored = sum(file.stat().st_size for file in folder.glob("other/snapshots/*/objects/*/*"))
    print(f"A file of 40 MB that changed 6 times: {stored / 1e6:.0f} MB stored")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary).resolve(), int(sys.argv[1]) if sys.argv[1:] else 20_000)
