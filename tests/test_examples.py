import asyncio
import contextlib
import json
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from untildone import models
from untildone.testing import ScriptedModel

EXAMPLES = Path(__file__).parent.parent / "examples"


def output_of(example, script, monkeypatch, capsys):
    model = ScriptedModel(script)
    monkeypatch.setattr(models, "connect", lambda *settings: model)
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return capsys.readouterr().out


def test_sort_mail_files_a_bill(monkeypatch, capsys):
    printed = output_of("sort_mail.py", ['{"kind": "bill"}'], monkeypatch, capsys)
    assert "filed under bills" in printed


def test_worker_evaluator_goes_round_until_the_draft_is_accepted(monkeypatch, capsys):
    script = [
        "Yum.",
        '{"feedback": "Name bread.", "good_enough": false}',
        "Bread, yum.",
        '{"feedback": "", "good_enough": true}',
    ]
    assert output_of("worker_evaluator.py", script, monkeypatch, capsys) == "Bread, yum.\n"


SERVICE = """
import re, socket, sys, uvicorn
from examples.support_service import agent, app
from untildone.testing import ScriptedModel, call

def desk(request):
    last = request.messages[-1]
    if hasattr(last, "call"):
        return last.text
    if order := re.fullmatch(r"Refund (\\d)", last.text):
        return call("refund", order=int(order[1]))
    return call("orders") if last.text == "Orders?" else f"{request.system} {len(request.messages)}"

with agent.override(model=ScriptedModel(desk)):
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    server.run([socket.socket(fileno=int(sys.argv[1]))])
"""


@contextlib.asynccontextmanager
async def support_desk():
    """Gives a function that posts as a user, and returns the lines or else the status."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SERVICE, str(listener.fileno())]
        process = subprocess.Popen(command, cwd=EXAMPLES.parent, pass_fds=[listener.fileno()])
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"

    async def send(user, path, text=None, method="POST"):
        options = {"json": text and {"text": text}, "headers": {"X-User": user}}
        async with http.request(method, address + path, **options) as response:
            lines = [json.loads(line) async for line in response.content]
            return lines if response.ok else response.status

    try:
        async with aiohttp.ClientSession() as http:
            yield send
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
async def test_support_service_keeps_users_apart_and_outlives_a_restart():
    async with support_desk() as send:
        ann, bob = await asyncio.gather(*(send(u, "/chats", "Orders?") for u in ("ann", "bob")))
        assert [line["type"] for line in ann] == ["delta", "outcome"]
        assert (ann[-1]["answer"], bob[-1]["answer"]) == ('{"1":30,"2":250}', '{"3":45}')
        anns, bobs = (f"/chats/{lines[-1]['run']}" for lines in (ann, bob))
        assert "bob has no order 1" in (await send("bob", bobs, "Refund 1"))[-1]["answer"]
        assert await send("bob", anns, "Refund 1") == await send("ann", anns[:8], "Hi") == 404
        [pending] = (await send("ann", anns, "Refund 2"))[-1]["pending"]

    async with support_desk() as send:
        assert await send("ann", "/chats", method="GET") == [{ann[-1]["run"]: "waiting"}]
        approval = f"{anns}/calls/{pending['id']}?allow=true"
        assert await send("ann", approval) == 403
        assert (await send("staff", approval))[-1]["answer"] == "Refunded 250 EUR to ann."
        assert await send("staff", approval) == 409
        for turn in range(300):
            outcome = (await send("bob", bobs, "Hello"))[-1]
            assert outcome["answer"] == f"You help bob. {9 + 2 * turn}"


EXTRACTION = """
import asyncio, json, os, pathlib, signal, sys
from examples.extract_records import Invoice, extract
from untildone import Agent
from untildone.testing import ScriptedModel

folder, fatal = pathlib.Path(sys.argv[1]), sys.argv[2]

class Reader(ScriptedModel):
    async def reply(self, request, emit):
        reply = await super().reply(request, emit)
        if (number := json.loads(reply.message.text)["number"]) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        with open(folder / "finished.log", "a") as log:
            print(number, file=log)
        return reply

def read(request):
    number = request.messages[0].text.split()[-1]
    return json.dumps({"number": number, "issued": "2026-01-02", "total": "9.50"})

model = Reader(read, tokens=(900, 0), price=(10, 0), delay=0.001)
sys.exit(asyncio.run(extract(Agent(model, output=Invoice), folder, cap=2.00)))
"""


@pytest.mark.slow
def test_extraction_that_is_killed_repeats_no_finished_request(tmp_path):
    numbers = [f"{n:03}" for n in range(200)]
    for number in numbers:
        (tmp_path / f"{number}.txt").write_text(f"Invoice {number}")

    def extract(fatal):
        command = [sys.executable, "-c", EXTRACTION, tmp_path, fatal]
        done = subprocess.run(command, cwd=EXAMPLES.parent, capture_output=True, text=True)
        return done, (tmp_path / "finished.log").read_text().split()

    killed, finished = extract("100")
    assert killed.returncode == -9 and 80 < len(finished) < 120
    done, finished = extract("none")
    assert (done.returncode, sorted(finished)) == (0, numbers), done.stderr
    assert [json.loads(line)["number"] for line in done.stdout.splitlines()] == numbers
