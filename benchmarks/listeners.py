"""Many listeners on many runs at once: is a journalled event lost, and are the runs held up?

    python benchmarks/listeners.py [--runs 50] [--listeners 200] [--steps 20]

The server is a process of its own, with a scripted model that streams. Its runs are timed once
without listeners and once with them. Of every four listeners, two read at once, one drops its
connection again and again and comes back with Last-Event-ID, and one reads nothing until all runs
have ended. What each has got is then compared with the journal.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field

import aiohttp
import psutil

from untildone.agents.live import LiveAgent, as_tools
from untildone.core import codec
from untildone.core.events import Delta
from untildone.core.messages import Json, Reply, Request
from untildone.core.protocols import Emit
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call
from untildone.web.served import ServedAgent
from untildone.web.server import serve_forever

TOKEN = "the-benchmarks-token"
TOKENS_A_REPLY = 10
SECONDS_A_TOKEN = 0.05
EVENTS_A_CONNECTION = 10  # for the listeners that keep dropping theirs


class StreamingModel(ScriptedModel):
    async def reply(self, request: Request, emit: Emit) -> Reply:
        for _ in range(TOKENS_A_REPLY):
            await asyncio.sleep(SECONDS_A_TOKEN)
            emit(Delta("word "))
        self.requests.clear()
        return await super().reply(request, emit)


async def look_up(number: int) -> str:
    """Give a page of text."""
    return f"{number} " * 1000


def serve(steps: int) -> None:
    model = StreamingModel(
        lambda request: (
            call("look_up", number=len(request.messages))
            if len(request.messages) < 2 * steps - 1
            else "Done."
        )
    )
    serve_forever(ServedAgent(LiveAgent(model, tools=as_tools([look_up]))), "127.0.0.1", 0, [])


@dataclass
class Listener:
    run: str
    habit: str
    stored: list[Json] = field(default_factory=list)
    connections: int = 0

    async def listen(self, http: aiohttp.ClientSession, ended: asyncio.Event) -> None:
        while not self.stored or self.stored[-1]["type"] != "outcome":
            headers = {"Last-Event-ID": str(self.stored[-1]["seq"])} if self.stored else {}
            async with http.get(f"/api/runs/{self.run}/events", headers=headers) as response:
                self.connections += 1
                if self.habit == "stalled":
                    await ended.wait()
                await self._read(response)

    async def _read(self, response: aiohttp.ClientResponse) -> None:
        async for line in response.content:
            if line.startswith(b"data: ") and (event := json.loads(line[6:]))["type"] != "delta":
                self.stored.append(event)
                if self.habit == "dropping" and len(self.stored) % EVENTS_A_CONNECTION == 0:
                    return


async def one_round(url: str, runs: int, listeners: int) -> tuple[list[Json], list[Listener]]:
    async with aiohttp.ClientSession(
        url,
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Authorization": f"Bearer {TOKEN}"},
        raise_for_status=True,
        read_bufsize=16 * 1024,
    ) as http:

        async def start() -> str:
            return str((await (await http.post("/api/runs", json={"task": "Go"})).json())["run"])

        async def outcome(run: str) -> Json:
            while (await (await http.get("/api/runs?status=running&limit=1")).json())["runs"]:
                await asyncio.sleep(0.5)
            return dict(await (await http.get(f"/api/runs/{run}")).json())

        ids = await asyncio.gather(*(start() for _ in range(runs)))
        habits, ended = ("prompt", "prompt", "dropping", "stalled"), asyncio.Event()
        crowd = [Listener(ids[n // 4 % runs], habits[n % 4]) for n in range(listeners)]
        listening = asyncio.gather(*(each.listen(http, ended) for each in crowd))
        outcomes = [await outcome(run) for run in ids]
        ended.set()
        await listening
        return outcomes, crowd


async def measure(url: str, server: psutil.Process, runs: int, listeners: int) -> bool:
    alone, _ = await one_round(url, runs, 0)
    memory = server.memory_info().rss
    heard, crowd = await one_round(url, runs, listeners)
    journal = Runtime().journal
    truth = {it["run"]: json.loads(codec.encode(await journal.read(it["run"]))) for it in heard}
    overlap = min(e[-1]["at"] for e in truth.values()) - max(e[0]["at"] for e in truth.values())
    exact = sum(each.stored == truth[each.run] for each in crowd)
    answered = sum(it["status"] == "answered" for it in heard)
    seconds = [sum(it["seconds"] for it in outcomes) / runs for outcomes in (alone, heard)]
    print(f"runs answered: {answered} of {runs}, all under way together for {overlap:.1f} s")
    print(f"listeners with every event, once and in order: {exact} of {listeners}")
    print(
        f"events delivered: {sum(len(each.stored) for each in crowd):,} of "
        f"{sum(len(truth[each.run]) for each in crowd):,}, "
        f"over {sum(each.connections for each in crowd):,} connections"
    )
    print(
        f"a run's time: {seconds[0]:.1f} s alone, {seconds[1]:.1f} s with listeners "
        f"({seconds[1] / seconds[0]:.2f}x)"
    )
    after = server.memory_info().rss
    print(f"server memory: {memory >> 20} MB before them, {after >> 20} MB after")
    return exact == listeners and answered == runs and overlap > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--listeners", type=int, default=200)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.steps)
        return 0
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(UNTILDONE_HOME=home, UNTILDONE_TOKEN=TOKEN)
        command = [sys.executable, __file__, "--serve", "--steps", str(options.steps)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            try:
                url, process = server.stdout.readline().split()[1], psutil.Process(server.pid)
                whole = asyncio.run(measure(url, process, options.runs, options.listeners))
            finally:
                server.terminate()
    return 0 if whole else 1


if __name__ == "__main__":
    sys.exit(main())
