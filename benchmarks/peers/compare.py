"""untildone beside its peers: python benchmarks/peers/compare.py [--rounds N]

Each peer gets an environment of its own, in the user's cache folder. The clients take turns within
each round, and a figure is the median of the rounds.
"""

import argparse
import statistics
import subprocess
import sys
import venv
from collections import defaultdict
from collections.abc import Callable

import platformdirs
from bench import Load, Took, measure, scripted_server

PEERS = {
    "with_agno": ["agno==3.1.10", "openai==3.76.1"],
    "with_langgraph": [
        "langgraph==1.3.6",
        "langgraph-checkpoint-sqlite==3.1.2",
        "langchain==1.7.1",
        "langchain-openai==1.8.11",
    ],
    "with_pydantic_ai": ["pydantic-ai-slim[openai]==2.82.0"],
}
CLIENTS = {
    "floor": "bare aiohttp",
    "ours": "untildone",
    "ours_unsafe": "untildone, unsafe tool",
    "with_agno": "agno",
    "with_langgraph": "LangGraph + SQLite",
    "with_pydantic_ai": "pydantic-ai",
}
SHORT, LONG = Load(steps=10, runs=10), Load(steps=200)
MANY, FIRST = Load(steps=5, runs=200, at_once=200), Load(steps=2, warm_ups=0)
PACED = Load(tokens=500)
# The label, the load, the figure, and whether more is better.
ROWS: list[tuple[str, Load, Callable[[Took], float], bool]] = [
    ("CPU ms a step, 10-step run", SHORT, lambda took: took.cpu * 1000 / 100, False),
    ("CPU ms a step, 200-step run", LONG, lambda took: took.cpu * 1000 / 200, False),
    ("Runs a CPU second, 200 at once", MANY, lambda took: 200 / took.cpu, True),
    ("Seconds from start to a first run's end", FIRST, lambda took: took.wall, False),
    ("CPU ms a paced token", PACED, lambda took: took.cpu * 1000 / 500, False),
    ("KB stored, 200 steps", LONG, lambda took: took.stored / 1000, False),
]


def python_for(client: str) -> str:
    if client not in PEERS:
        return sys.executable
    folder = platformdirs.user_cache_path("untildone-benchmarks") / client
    python, installed = str(folder / "bin" / "python"), folder / "installed"
    if not installed.exists() or installed.read_text().split() != PEERS[client]:
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[client]], check=True)
        installed.write_text(" ".join(PEERS[client]))
    return python


def report(taken: dict[tuple[str, Load], list[Took]]) -> None:
    print("| |", " | ".join(CLIENTS.values()), "| against the best peer |")
    print("|---" * (len(CLIENTS) + 2) + "|")
    for label, load, figure, more_is_better in ROWS:
        row = {client: statistics.median(map(figure, taken[client, load])) for client in CLIENTS}
        peers = [row[peer] for peer in PEERS if row[peer]]
        lead = row["ours"] / max(peers) if more_is_better else min(peers) / row["ours"]
        cells = (f"{each:,.0f}" if each >= 100 else f"{each:.3g}" for each in row.values())
        print(f"| {label} |", " | ".join(cells), f"| {lead:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    pythons = {client: python_for(client) for client in CLIENTS}
    taken: dict[tuple[str, Load], list[Took]] = defaultdict(list)
    with scripted_server() as server:
        for client, python in pythons.items():
            measure(server, client, FIRST, python)  # so that no one pays for compiling or the disk
        for number in range(1, rounds + 1):
            print(f"Round {number} of {rounds}", file=sys.stderr)
            for load in (SHORT, LONG, MANY, FIRST, PACED):
                for client, python in pythons.items():
                    taken[client, load].append(measure(server, client, load, python))
    report(taken)


if __name__ == "__main__":
    main()
