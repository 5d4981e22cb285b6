"""Times the README's task from command to outcome, beside llama.cpp's server on the same requests.

    python benchmarks/embedded_overhead.py [--model SPEC] [--rounds N]

The first command finds no saved prefix, and the second finds the first's. The bare server has the
same settings, and is started and sent the first command's requests. The model must be on disk.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from untildone.core.messages import Json
from untildone.models.embedded.model import CONTEXT, WORKERS
from untildone.models.embedded.server import Server
from untildone.models.embedded.sources import on_disk, source_of
from untildone.models.embedded.special import special_tokens

DEMO = Path(__file__).parent.parent / "examples" / "demo"
UNTILDONE = [sys.executable, "-m", "untildone"]
TASK = "The tax has gone up to 21 percent. Update TAX_PERCENT in shop.py."
CHECK = ["--check", f"{sys.executable} -B -m unittest", "--protect", "test_shop.py"]


class Timing(NamedTuple):
    first_token: float
    whole: float
    output_tokens: int


def command(model: Path, workspace: Path) -> tuple[Timing, Json]:
    shutil.copytree(DEMO, workspace, ignore=shutil.ignore_patterns("__pycache__"))
    options = ["--model", f"local:{model}", "--workspace", str(workspace), "--json"]
    began, tokens = time.monotonic(), []
    with subprocess.Popen(
        [*UNTILDONE, "run", TASK, *CHECK, *options], stdout=subprocess.PIPE
    ) as run:
        for line in run.stdout or ():
            if (event := json.loads(line))["type"] == "delta":
                tokens.append(time.monotonic() - began)
        whole = time.monotonic() - began
    assert event["status"] == "passed", event
    return Timing(tokens[0], whole, event["usage"]["output_tokens"]), event


def requests_of(outcome: Json) -> list[Json]:
    show = [*UNTILDONE, "show", outcome["run"], "--request"]
    steps = range(1, outcome["usage"]["steps"] + 1)
    return [json.loads(subprocess.check_output([*show, str(step)])) for step in steps]


def bare(model: Path, requests: list[Json]) -> Timing:
    began, tokens, written = time.monotonic(), [], 0
    server = Server(model, CONTEXT, WORKERS + 1)
    for body in requests:
        for event in server.stream("/v1/chat/completions", body | {"id_slot": 1}):
            if any(choice["delta"].get("content") for choice in event["choices"]):
                tokens.append(time.monotonic() - began)
        written += event["usage"]["completion_tokens"]
    whole = time.monotonic() - began
    server.stop()
    return Timing(tokens[0], whole, written)


def one_round(model: Path) -> dict[str, Timing]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XDG_CACHE_HOME=f"{folder}/cache", UNTILDONE_HOME=f"{folder}/home")
        # As after a download: the vocabulary has been read, and the file is in the system's cache.
        special_tokens(model)
        Server(model, CONTEXT, 1).stop()
        first, outcome = command(model, Path(folder, "first"))
        floor = bare(model, requests_of(outcome))
        second, _ = command(model, Path(folder, "second"))
    timings = {"first command": first, "bare server": floor, "second command": second}
    for name, timing in timings.items():
        print(
            f"{name:14} first token {timing.first_token:5.1f} s, outcome {timing.whole:5.1f} s, "
            f"{timing.output_tokens} tokens written",
            flush=True,
        )
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="local")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not (model := on_disk(source_of(options.model))):
        sys.exit("The model is not on disk yet. Run scripts/demo first.")
    rounds = [one_round(model).values() for _ in range(options.rounds)]
    added = median(first.whole / floor.whole - 1 for first, floor, _ in rounds)
    saved = median(second.first_token / first.first_token for first, _, second in rounds)
    print(f"{model.name}, the median of {len(rounds)} rounds")
    print(f"added to the bare server: {added:.1%}")
    print(f"second first token to the first: {saved:.2f}")


if __name__ == "__main__":
    main()
