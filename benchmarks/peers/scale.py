"""How untildone's time and memory grow with the work: python benchmarks/peers/scale.py"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from bench import Load, measure, scripted_server

from untildone import Agent, Budget, tool
from untildone.core.events import RunStarted
from untildone.journal import open_journal
from untildone.testing import ScriptedModel, call


def seconds_to_resume(steps: int) -> float:
    """From an agent that knows nothing of the run to its next answer, on a scripted model."""
    add = tool(lambda a: a + 1, name="add", safe_to_repeat=True)
    with tempfile.TemporaryDirectory() as folder:
        model = ScriptedModel([call("add", a=number) for number in range(steps)])
        stopped = Agent(model, [add], journal=f"{folder}/j").run_sync("go", budget=Budget(steps))
        agent = Agent(ScriptedModel(["done"]), [add], journal=f"{folder}/j")
        began = time.process_time()
        outcome = agent.resume_sync(stopped.run, budget=Budget(steps + 1))
        assert (outcome.answer, outcome.usage.steps) == ("done", steps + 1)
        return time.process_time() - began


def seconds_to_list(runs: int) -> float:
    async def fill(path: str) -> None:
        journal = open_journal(path)
        for number in range(runs):
            await journal.create(RunStarted("agent", "A task", run=f"{number:x}", seq=1, at=number))

    def once(home: str) -> float:
        began = time.perf_counter()
        command = [sys.executable, "-m", "untildone", "runs"]
        assert subprocess.check_output(command, env={"UNTILDONE_HOME": home}).count(b"\n") == 20
        return time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(f"{folder}/journal.sqlite"))
        return statistics.median(once(folder) for _ in range(5))


def row(label: str, small: int, large: int, figure: Callable[[int], float]) -> None:
    first, second = figure(small), figure(large)
    cells = f"{small:,}: {first:.3g} | {large:,}: {second:.3g} | {large // small}x"
    print(f"| {label} | {cells} | {second / first:.1f}x |")


def main() -> None:
    with scripted_server() as server:
        long = {n: measure(server, "ours", Load(steps=n)) for n in (200, 2000)}
        floor = {n: measure(server, "floor", Load(steps=n)) for n in long}
        many = {n: measure(server, "ours", Load(steps=5, runs=n, at_once=n)) for n in long}
    print("| | Small | Large | Work | Figure |\n|---|---|---|---|---|")
    row("CPU seconds of a run, by steps", 200, 2000, lambda n: long[n].cpu)
    row("The same for bare aiohttp", 200, 2000, lambda n: floor[n].cpu)
    row("MB in its requests", 200, 2000, lambda n: long[n].sent / 1e6)
    row("MB stored", 200, 2000, lambda n: long[n].stored / 1e6)
    seconds_to_resume(2)  # imports
    row("CPU ms to resume it", 200, 2000, lambda n: seconds_to_resume(n) * 1000)
    row("CPU seconds of concurrent 5-step runs", 200, 2000, lambda n: many[n].cpu)
    row("MB of memory that they add", 200, 2000, lambda n: many[n].kilobytes / 1000)
    row("Seconds of `untildone runs`, by stored runs", 1000, 100_000, seconds_to_list)


if __name__ == "__main__":
    main()
