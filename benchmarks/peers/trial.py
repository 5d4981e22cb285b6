"""One client, in its own process: trial.py CLIENT URL FOLDER TASK RUNS AT_ONCE WARM_UPS.

It prints what the runs took after the warm-ups, and how often the tool was called in all.
"""

import asyncio
import json
import resource
import sys
import time
from importlib import import_module

calls = 0


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    global calls
    calls += 1
    return a + b


async def main(client: str, url: str, folder: str, task: str, *counts: str) -> None:
    runs, at_once, warm_ups = map(int, counts)
    async with import_module(f"clients.{client}").agent(url, folder, add) as run:
        for _ in range(warm_ups):
            await run("steps=3")
        memory, cpu = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
        for _ in range(runs // at_once):
            answers = await asyncio.gather(*(run(task) for _ in range(at_once)))
            assert all(answer.endswith("done") for answer in answers), answers[0]
        cpu = time.process_time() - cpu
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    print(json.dumps({"cpu": cpu, "kilobytes": memory, "calls": calls}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
