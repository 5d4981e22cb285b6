import asyncio
import json
import random
import signal
from collections import Counter

import pytest

from tests.support import crashing
from tests.support.server import ScriptedServer
from untildone import events as ev
from untildone.journal.sqlite import SqliteJournal
from untildone.testing import call, verdict

TOOLS = """
import os

from tests.support.crashing import point
from untildone import tool

def log(file, line):
    with open(os.path.join(os.environ["LOGS"], file), "a") as opened:
        opened.write(line + "\\n")

def act(name, n):
    log("calls", f"{name} {n}")
    if "POINTS" in os.environ:
        point(f"before {name}")
    log("effects", f"{name} {n}")
    if "POINTS" in os.environ:
        point(f"after {name}")
    return f"{name} {n} went through"

look = tool(lambda n: log("calls", f"look {n}"), name="look", safe_to_repeat=True)
send = tool(lambda n: act("send", n), name="send")
pay = tool(lambda n: act("pay", n), name="pay", ask=True)
"""
STEPS = [
    [call("look", n=1), call("look", n=2)],
    call("send", n=1),
    call("pay", n=1),
    "All done.",  # the command fails
    call("write_file", path="report.txt", content="paid\n"),
    [call("send", n=2), call("pay", n=2), call("look", n=3)],
    "Really done.",  # the judge objects
    [call("pay", n=3), call("send", n=3)],
    "Paid three times.",
]


def place(request):
    """Which step or verdict a request asks for."""
    if request.is_judge:
        return "verdict", int(STEPS[-1] in request.text)
    return "step", sum(message["role"] == "assistant" for message in request["messages"])


def model(request):
    kind, number = place(request)
    if kind == "step":
        return STEPS[number]
    return verdict(True, STEPS[-1]) if number else verdict(False, feedback="Pay once more.")


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


class Trial:
    """One task, seen through by a person who looks up whether a call in doubt took effect."""

    def __init__(self, folder, server, die_at=()):
        self.folder, self.server, self.crashes = folder, server, 0
        self.work = folder / "work"
        self.work.mkdir(parents=True)
        (folder / "tools.py").write_text(TOOLS)
        self.journal = SqliteJournal(folder / "home" / "journal.sqlite")
        self.env = {
            "UNTILDONE_HOME": str(folder / "home"),
            "LOGS": str(folder),
            "POINTS": str(folder / "points"),
            "DIE_AT": " ".join(map(str, die_at)),
        }
        server.requests.clear()

    def events(self):
        [summary] = asyncio.run(self.journal.runs())
        return asyncio.run(self.journal.read(summary.run))

    def work_done(self):
        return Counter(lines(self.folder / "calls")) + Counter(map(place, self.server.requests))

    def finished(self):
        done, arguments, counts = set(), {}, Counter()
        for event in self.events():
            if isinstance(event, ev.Replied | ev.Consulted):
                kind = "step" if isinstance(event, ev.Replied) else "verdict"
                done.add((kind, counts[kind]))
                counts[kind] += 1
            elif isinstance(event, ev.ToolStarted):
                arguments[event.call] = event.arguments
            elif isinstance(event, ev.ToolFinished):
                done.add(f"{event.name} {arguments[event.call].get('n')}")
        return done

    def next_command(self):
        last = self.events()[-1]
        if not isinstance(last, ev.Outcome):
            return ["resume", last.run]
        if last.status != "waiting":
            return None
        [pending] = last.pending
        effect = f"{pending.tool} {pending.arguments.get('n')}"
        happened = pending.reason == "in_doubt" and effect in lines(self.folder / "effects")
        return ["deny" if happened else "approve", last.run, pending.id]

    def end_state(self):
        command = [
            *("run", "Settle the bills.", "--workspace", self.work),
            *("--model", "compatible:test", "--base-url", self.server.url),
            *("--tools", "files", "--tools", self.folder / "tools.py"),
            *("--check", "test -s report.txt", "--until", "Three bills are paid"),
        ]
        settled = {}
        while command:
            process = crashing.start([*command, "--json"], self.env, self.folder / "output")
            process.join()
            assert process.exitcode in (0, 3, -signal.SIGKILL), lines(self.folder / "output")[-1:]
            self.crashes += process.exitcode == -signal.SIGKILL
            done = self.work_done()
            assert {each: done[each] for each in settled} == settled, "finished work was repeated"
            settled = {each: done[each] for each in self.finished()}
            command = self.next_command()
        outcome = self.events()[-1]
        return {
            "outcome": (outcome.status, outcome.answer, outcome.checks, outcome.usage),
            "effects": lines(self.folder / "effects"),
            "files": {file.name: file.read_text() for file in self.work.iterdir()},
        }


@pytest.mark.parametrize("count", [6, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.timeout(900)
def test_killed_run_ends_as_an_undisturbed_one_and_does_nothing_twice(tmp_path, count):
    dice = random.Random(count)
    with ScriptedServer(model) as server:
        expected = Trial(tmp_path / "calm", server).end_state()
        assert expected["outcome"][0] == "passed" and len(set(expected["effects"])) == 6
        points = lines(tmp_path / "calm" / "points")
        for first in dice.sample(range(1, len(points) + 1), count):
            # Every other run is killed again while it recovers.
            die_at = [first, first + dice.randint(1, 8)][: dice.randint(1, 2)]
            trial = Trial(tmp_path / str(first), server, die_at)
            assert trial.end_state() == expected, (die_at, points[first - 1])
            assert trial.crashes


def test_eight_processes_approve_one_call_at_once_and_it_runs_once(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    env = {"LOGS": str(tmp_path)}
    with ScriptedServer([call("pay", n=1), call("pay", n=2)]) as server:
        options = ["--model", "compatible:test", "--base-url", server.url, "--json"]
        command = ["run", "Pay.", "--tools", tmp_path / "tools.py", *options]
        crashing.start(command, env, tmp_path / "output").join()
        run = json.loads(lines(tmp_path / "output")[-1])["run"]
        together = crashing.barrier(8)
        approvers = [
            crashing.start(["approve", run], env, tmp_path / str(n), together) for n in range(8)
        ]
        for each in approvers:
            each.join()
    assert lines(tmp_path / "effects") == ["pay 1"]
    assert sorted(each.exitcode for each in approvers) == [1] * 7 + [3]
