"""Throughput on one worker and on two, and what a step, a turn and a held run cost each process.

    python benchmarks/cluster.py [--part scaling|costs]

It starts its own servers with scripts/cluster, and its workers serve this very file. The model is
scripted, so the costs leave out the model's HTTP client.
"""

import argparse
import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Iterator
from pathlib import Path

import psutil
import psycopg

from untildone import Agent, Budget, tool
from untildone.core.messages import Request
from untildone.runtime import Handle, Runtime
from untildone.testing import Line, ScriptedModel, call

SLOTS, RUNS, REPLIES = 10, 60, 4
HELD_RUNS, HELD_SECONDS = 200, 10


@tool
def record(number: int) -> str:
    """Has an effect, so its intent is journalled before it runs."""
    return f"{number:>1000}"


def reply(request: Request) -> Line:
    """The task says how many replies the run takes."""
    number = len(request.messages) // 2 + 1
    return call("record", number=number) if number < int(request.messages[0].text) else "Done."


instant = Agent(ScriptedModel(reply), [record], instructions="Reply at once.")
slow = Agent(ScriptedModel(reply, delay=1), [record], instructions="Take a second.")
silent = Agent(ScriptedModel(reply, delay=3_600), [record], instructions="Take an hour.")


@contextlib.contextmanager
def servers() -> Iterator[dict[str, psutil.Process]]:
    script = Path(__file__).parents[1] / "scripts/cluster"
    ports = {name: str(free_port()) for name in ("POSTGRES_PORT", "TEMPORAL_PORT")}
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        with running([script, folder], env=os.environ | ports, stdout=subprocess.PIPE) as started:
            assert started.stdout
            for _ in ports:
                name, value = started.stdout.readline().removeprefix("export ").split("=", 1)
                os.environ[name] = value.strip()
            postgres = Path(folder, "postgres/postmaster.pid").read_text().split()[0]
            [temporal] = psutil.Process(started.pid).children()
            yield {"PostgreSQL": psutil.Process(int(postgres)), "Temporal": temporal}


@contextlib.contextmanager
def worker(slots: int) -> Iterator[psutil.Process]:
    flags = ["--agent", __file__, "--slots", str(slots), "--drain", "0"]
    command = [sys.executable, "-m", "untildone", "worker", *flags]
    with running(command, stderr=subprocess.PIPE) as started:
        assert started.stderr and "Ready" in (line := started.stderr.readline()), line
        yield psutil.Process(started.pid)


@contextlib.contextmanager
def running(command: list[str | Path], **options: object) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


async def start(runtime: Runtime, agent: Agent, runs: int, replies: int) -> list[Handle]:
    job = agent._live.job(str(replies), budget=Budget(steps=replies))
    return [await runtime.start(job) for _ in range(runs)]


async def finish(runtime: Runtime, agent: Agent, runs: int, replies: int) -> None:
    for handle in await start(runtime, agent, runs, replies):
        outcome = await handle.outcome()
        assert (outcome.status, outcome.usage.steps) == ("answered", replies), outcome


async def scaling(runtime: Runtime) -> None:
    print(f"{RUNS} runs of {REPLIES} replies, 1 s a reply, {SLOTS} slots a worker")
    rates = []
    with contextlib.ExitStack() as workers:
        for count in (1, 2):
            workers.enter_context(worker(SLOTS))
            await finish(runtime, instant, 4, 2)  # connections and imports
            began = time.perf_counter()
            await finish(runtime, slow, RUNS, REPLIES)
            rates.append(RUNS * REPLIES / (time.perf_counter() - began))
            print(f"  {count} worker{'s' * (count > 1)}: {rates[-1]:.1f} steps/s")
    print(f"  ratio: {rates[1] / rates[0]:.2f}")


async def costs(runtime: Runtime, processes: dict[str, psutil.Process]) -> None:
    async def cpu_ms(work: Awaitable[object]) -> dict[str, float]:
        before = {name: cpu_seconds(process) for name, process in processes.items()}
        await work
        return {name: 1_000 * (cpu_seconds(processes[name]) - at) for name, at in before.items()}

    def show(what: str, spent: dict[str, float], count: float) -> None:
        print(f"  {what}: " + ", ".join(f"{name} {ms / count:.2f}" for name, ms in spent.items()))

    print("CPU in ms")
    await finish(runtime, instant, 10, 2)
    show("an idle second", await cpu_ms(asyncio.sleep(3)), 3)
    show("a turn of one reply", await cpu_ms(finish(runtime, instant, 100, 1)), 100)
    stored = journal_bytes()
    show("a step with a tool call", await cpu_ms(finish(runtime, instant, 20, 100)), 2_000)
    stored = journal_bytes() - stored

    memory = processes["worker"].memory_info().rss
    for handle in await start(runtime, silent, HELD_RUNS, 1):
        while len(await runtime.journal.read(handle.run)) == 1:
            await asyncio.sleep(0.1)
    await asyncio.sleep(3)
    spent = await cpu_ms(asyncio.sleep(HELD_SECONDS))
    show("a second of a run that waits for its model", spent, HELD_RUNS * HELD_SECONDS)
    grown = processes["worker"].memory_info().rss - memory
    print(f"The journal grows by {stored / 2_000:,.0f} bytes a step, with results of 1,000 bytes.")
    print(f"A worker takes {memory / 1e6:.0f} MB, and {grown / HELD_RUNS / 1e3:.0f} kB a held run.")


def cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


def journal_bytes() -> int:
    with psycopg.connect(os.environ["UNTILDONE_DATABASE_URL"]) as db:
        [(size,)] = db.execute("SELECT pg_total_relation_size('untildone_events')")
    return int(size)


async def main(part: str | None) -> None:
    with servers() as processes:
        runtime = Runtime()
        if part != "costs":
            await scaling(runtime)
        if part != "scaling":
            with worker(HELD_RUNS) as process:
                await costs(runtime, {"worker": process, **processes})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["scaling", "costs"])
    asyncio.run(main(parser.parse_args().part))
