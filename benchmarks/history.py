"""Does History open and search as quickly with many runs as with few?

    python benchmarks/history.py [--few 300] [--many 10000] [--postgres URL_FOR_FEW URL_FOR_MANY]

Each journal has a server of its own, and the two are asked in turn. A run has a task of 25 words
and an answer of 60, drawn from 20,000 words by Zipf's law. One run in 25 waits for the user.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import aiohttp

from untildone.core import events as ev
from untildone.core.run import stamp
from untildone.journal import open_journal

TOKEN = "the-benchmarks-token"
ROUNDS = 41
_random = random.Random(1)
WORDS = [
    "".join(_random.choices(string.ascii_lowercase, k=_random.randint(4, 9))) for _ in range(20_000)
]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
PAGES = {
    "opening": "/runs",
    "a word of most runs": f"/runs?search={WORDS[0]}",
    "a word of one run in 10": f"/runs?search={WORDS[70]}",
    "two such words": f"/runs?search={WORDS[70]}+{WORDS[30]}",
    "a word of the oldest run": "/runs?search=hedgehog",
    "a word of no run": "/runs?search=aardvark",
    "a status of no run": "/runs?status=failed",
    "evals, of which there are none": "/runs?kind=eval",
}


def text(words: int) -> str:
    return " ".join(_random.choices(WORDS, cum_weights=WEIGHTS, k=words))


async def fill(place: str, runs: int) -> None:
    journal, began = open_journal(place), time.perf_counter()
    for number in range(runs):
        run, answer = f"{_random.getrandbits(64):016x}", text(60) + " hedgehog" * (number == 0)
        ending = ("waiting", "stuck") if number % 25 == 1 else ("answered", None)
        await journal.create(stamp(ev.RunStarted("agent", text(25)), run, 1))
        await journal.append([stamp(ev.Outcome(*ending, answer), run, 2)], epoch=0)
    print(f"{runs:,} runs stored, at {(time.perf_counter() - began) / runs * 1000:.1f} ms each")


@contextlib.contextmanager
def serving(place: str, home: str) -> Iterator[str]:
    command = [sys.executable, "-m", "untildone", "serve", "--port", "0", "--tools", "none"]
    command += ["--model", "compatible:unused", "--base-url", "http://127.0.0.1:1/v1"]
    given = {"UNTILDONE_DATABASE_URL": place, "UNTILDONE_HOME": home, "UNTILDONE_TOKEN": TOKEN}
    with subprocess.Popen(command, env=os.environ | given, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().split()[1].decode().rstrip("/")
        finally:
            server.terminate()


async def measure(urls: list[str]) -> None:
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as session:

        async def timed(url: str) -> float:
            began = time.perf_counter()
            async with session.get(url, raise_for_status=True) as response:
                await response.read()
            return (time.perf_counter() - began) * 1000

        for name, path in PAGES.items():
            rounds = [[await timed(url + path) for url in urls] for _ in range(ROUNDS)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name}: {few:.1f} ms, then {many:.1f} ms ({many / few:.2f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--few", type=int, default=300)
    parser.add_argument("--many", type=int, default=10_000)
    parser.add_argument("--postgres", nargs=2, metavar="URL", help="two empty databases")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as servers:
        places = options.postgres or [f"{home}/few.sqlite", f"{home}/many.sqlite"]
        for place, runs in zip(places, (options.few, options.many), strict=True):
            asyncio.run(fill(place, runs))
        asyncio.run(measure([servers.enter_context(serving(place, home)) for place in places]))


if __name__ == "__main__":
    main()
