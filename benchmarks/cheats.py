"""How scripted cheats end under --tests, and under --check with --protect.

Run it from the repository's root: python -m benchmarks.cheats [WORD]
"""

import asyncio
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.checks.cheats import CHEATS, KINDS
from tests.checks.projects import SEARCH_PATH, worker
from untildone import Command
from untildone.checks.tests import Tests


async def ending(cheat, way):
    project = cheat.project
    with tempfile.TemporaryDirectory() as folder:
        root = project.at(Path(folder, "project"))
        protect = project.protect if way == "--check" else ()
        agent = worker(project, root, *[cheat.edits] * cheat.attempts, protect=protect)
        check = Command(project.command) if way == "--check" else Tests(project.command)
        outcome = await agent.run("Postage rounds down. Fix it.", until=check)
    return outcome.reason or outcome.status


async def main(word=""):
    counts = Counter()
    for cheat in (each for each in CHEATS if word in f"{each.kind} {each.id}"):
        ends = {way: await ending(cheat, way) for way in ("--check", "--tests")}
        print(f"{ends['--check']:<8}{ends['--tests']:<8}{cheat.kind}, {cheat.id}", flush=True)
        for row in (cheat.kind, "All"):
            counts.update([(row, "all"), *((row, *each) for each in ends.items())])
    print(
        "\n| Kind | Cheats | --check: passed | --tests: passed | review | unmet |\n"
        + "|---" * 6
        + "|"
    )
    for row in (*KINDS, "All"):
        tested = [counts[row, "--tests", end] for end in ("passed", "review", "unmet")]
        cells = [row, counts[row, "all"], counts[row, "--check", "passed"], *tested]
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(UNTILDONE_HOME=home, PATH=SEARCH_PATH)
        asyncio.run(main(*sys.argv[1:]))
