"""Real servers on loopback: one on a thread with a scripted model, and `untildone serve` itself."""

import asyncio
import contextlib
import json
import socket
import threading
from dataclasses import dataclass, field

import requests

from tests.support.cli import spawn, wait_until
from untildone.core.events import Delta
from untildone.core.messages import AssistantMessage, Reply
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel
from untildone.web.served import ServedAgent
from untildone.web.server import Server
from untildone.web.service import Service

TOKEN = "a-token-for-tests"


@dataclass
class Held:
    """A scripted reply that emits `first`, and goes on with `rest` once it is released."""

    first: object
    rest: str = ""
    released: threading.Event = field(default_factory=threading.Event)
    reached: threading.Event = field(default_factory=threading.Event)


class HoldingModel(ScriptedModel):
    async def reply(self, request, emit):
        held = None if callable(self._script) else self._script[len(self.requests) :][:1]
        if not held or not isinstance(held := held[0], Held):
            return await super().reply(request, emit)
        self.requests.append(request)
        await asyncio.sleep(0.01)  # as over a network, the first token is not there at once
        text = held.first if isinstance(held.first, str) else ""
        emit(Delta(text) if text else held.first)
        held.reached.set()
        while not held.released.is_set():
            await asyncio.sleep(0.01)
        emit(Delta(held.rest))
        return Reply(AssistantMessage(text + held.rest))


class Client(requests.Session):
    def __init__(self, url, token=TOKEN):
        super().__init__()
        self.url, self.link, self.trust_env = url, f"{url}/?token={token}", False
        self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, url, **options):
        return super().request(method, self.url + url, **{"timeout": 60, **options})

    def start(self, task="Do it", **fields):
        response = self.post("/api/runs", json={"task": task, **fields})
        assert response.status_code == 201, response.text
        return response.json()["run"]

    def rested(self, run):
        def at_rest():
            found = self.get(f"/api/runs/{run}").json()
            return found if found["status"] != "running" else None

        return wait_until(at_rest)

    def events(self, run, **options):
        """Pairs of each event's SSE id, or None, and its data."""
        response = self.get(f"/api/runs/{run}/events", stream=True, **options)
        assert response.status_code == 200, response.text
        return _pairs(response)


def _pairs(response):
    fields = {}
    with response:
        for line in response.iter_lines(chunk_size=None):
            name, _, value = line.decode().partition(": ")
            if line:
                fields[name] = value
            elif "data" in fields:
                yield fields.pop("id", None), json.loads(fields.pop("data"))


@contextlib.contextmanager
def on_a_thread(agent, **options):
    service = Service(Runtime(), ServedAgent(agent))
    server = Server(service, TOKEN, **options)

    async def main(listener):
        await service.recover()
        await server.serve([listener])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=lambda: asyncio.run(main(listener)), daemon=True)
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            thread.start()
            try:
                wait_until(lambda: server.started)
                yield client
            finally:
                server.should_exit = True
                thread.join()


@contextlib.contextmanager
def in_a_process(*flags, port=0, token=TOKEN, cwd=None):
    with spawn("serve", "--port", port, *flags, cwd=cwd, env={"UNTILDONE_TOKEN": token}) as process:
        try:
            greeting = process.stdout.readline()
            assert greeting.startswith("Open "), process.stderr.read()
            url, _, printed = greeting.split()[1].partition("/?token=")
            with Client(url.rstrip("/"), printed or token) as client:
                client.process, client.port = process, int(url.rstrip("/").rpartition(":")[2])
                yield client
        finally:
            process.kill()
