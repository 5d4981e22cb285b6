"""A cluster of real servers and worker processes, with a database of its own for each test."""

import asyncio
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import servers
from tests.support.cli import COMMAND, spawn, wait_until
from tests.support.server import ScriptedServer
from untildone.cli.options import AgentOptions, ModelOptions
from untildone.runtime import Runtime
from untildone.testing import call

EFFECTS = str(Path(__file__).with_name("effects.py"))


class Effect(NamedTuple):
    tool: str
    run: str
    call: str
    pid: int


def call_each_word(request):
    """The model. A task such as "look charge" has it call those tools in turn, and then answer."""
    words = request["messages"][1]["content"].split("\n")[0].split()
    step = len(request.results)
    return call(words[step]) if step < len(words) else "All is done."


class Cluster:
    def __init__(self, folder, model):
        self.folder = folder
        self.model = model
        self.model_flags = ["--model", "compatible:test", "--base-url", model.url]
        self.flags = [*self.model_flags, "--tools", EFFECTS]
        self.runtime = Runtime()
        self.journal = self.runtime.journal
        self._workers = []
        self._clients = []

    def workers(self, count, *flags, slots=20, env=None):
        started = []
        for _ in range(count):
            log = self.folder / f"worker-{len(self._workers)}.log"
            with log.open("w") as output:
                worker = subprocess.Popen(
                    [*COMMAND, "worker", "--slots", str(slots), *map(str, flags or self.flags)],
                    cwd=self.folder,
                    env=env,
                    stdout=output,
                    stderr=output,
                    preexec_fn=servers.ending_with_us(signal.SIGKILL),
                )
            worker.log = log.read_text
            self._workers.append(worker)
            started.append(worker)
        for worker in started:
            wait_until(lambda w=worker: "Ready" in w.log() or w.poll() is not None, 90)
            assert worker.poll() is None, worker.log()
        return started

    def spawn(self, *arguments):
        self._clients.append(spawn(*arguments))
        return self._clients[-1]

    async def submit(self, task, count=1):
        models = ModelOptions(model="compatible:test", base_url=self.model.url)
        job = AgentOptions(models=models, tools=[EFFECTS]).live().job(task)
        handles = [await self.runtime.start(job) for _ in range(count)]
        await asyncio.gather(*(handle.dispatched() for handle in handles))
        return handles

    def hold(self, *tools, on=None):
        """Calls of these tools take effect, and then last until they are no longer held."""
        (self.folder / (f"gate-{on.pid}" if on else "gate")).write_text(" ".join(tools))

    def effects(self, tool=None):
        file = self.folder / "effects"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        found = (Effect(*line.split()[:3], int(line.split()[3])) for line in lines)
        return [effect for effect in found if tool in (None, effect.tool)]

    async def until(self, condition, seconds=90):
        give_up = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < give_up, "it never happened"
            await asyncio.sleep(0.02)
        return found

    def close(self):
        for process in (*self._clients, *self._workers):
            process.kill()
            process.communicate()
        self.journal.close()
        for worker in self._workers:
            print(worker.log())
            assert servers.PASSWORD not in worker.log() and "Traceback" not in worker.log()


@pytest.fixture
def script():
    return call_each_word


@pytest.fixture
def cluster(tmp_path, monkeypatch, script):
    monkeypatch.setenv("UNTILDONE_DATABASE_URL", servers.postgres().new_database())
    monkeypatch.setenv("UNTILDONE_TEMPORAL_ADDRESS", servers.temporal().address)
    monkeypatch.setenv("EFFECTS", str(tmp_path))
    with ScriptedServer(script) as model:
        made = Cluster(tmp_path, model)
        yield made
        made.close()
