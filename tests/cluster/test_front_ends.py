"""The web API, workflows, evals and selection, with workers doing the work."""

import json
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.support.cli import events, untildone
from untildone.testing import call

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]
SHOP = Path(__file__).with_name("shop.py")
WRITES_A_NOTE = [call("write_file", path="note.txt", content="hi"), "Done."]


@pytest.mark.parametrize("script", [WRITES_A_NOTE])
async def test_run_outlives_the_server_that_began_it_and_another_approves_and_undoes_it(
    cluster, tmp_path_factory
):
    workspace = tmp_path_factory.mktemp("shared")
    flags = [*cluster.model_flags, "--workspace", workspace, "--ask", "write_file"]

    def serve():
        server = cluster.spawn("serve", "--port", 0, *flags, "--check", "grep hi note.txt")
        link, token = server.stdout.readline().split()[1].split("?token=")
        headers = {"Authorization": f"Bearer {token}"}
        return server, aiohttp.ClientSession(link, headers=headers, raise_for_status=True)

    async def read(request):
        async with request as response:
            return await response.text()

    async def at_rest():
        await read(api.get(f"{run}/events"))
        return json.loads(await read(api.get(run)))

    first, api = serve()
    async with api:
        begun = json.loads(await read(api.post("/api/runs", json={"task": "go"})))
    run = f"/api/runs/{begun['run']}"
    first.kill()
    cluster.workers(1, *cluster.model_flags)
    async with serve()[1] as api:
        assert (await at_rest())["reason"] == "approval"
        await read(api.post(f"{run}/decide", json={"allow": True}))
        assert (await at_rest())["status"] == "passed"
        assert await read(api.get(f"{run}/files/note.txt")) == "hi"
        await read(api.post(f"{run}/undo"))
    assert not (workspace / "note.txt").exists()


def test_workflow_with_parallel_nodes_is_approved_and_answered_from_the_command_line(cluster):
    [worker] = cluster.workers(1, "--agent", SHOP, slots=1)
    began = subprocess.run([sys.executable, SHOP, "return"], capture_output=True, text=True)
    assert began.returncode == 0, began.stderr
    run, reason = began.stdout.split()
    assert reason == "approval"
    assert events(untildone("approve", run, "--json"))[-1]["reason"] == "question"
    assert json.loads(untildone("resume", run, "Too small").stdout) == {
        "paid_in": worker.pid,
        "clerk": str(worker.pid),
        "why": "Too small",
    }


def writes_a_note(request):
    return WRITES_A_NOTE[len(request.results)]


@pytest.mark.parametrize("script", [writes_a_note])
def test_each_trial_gets_a_copy_of_the_shared_workspace(cluster, tmp_path_factory):
    workspace, cases = tmp_path_factory.mktemp("shared"), cluster.folder / "cases.jsonl"
    (workspace / "given.txt").write_text("hi")
    cases.write_text('{"task": "go", "check": "cmp given.txt note.txt"}\n' * 2)
    cluster.workers(1, *cluster.model_flags)
    flags = ["--workspace", workspace, "--tools", "files", "--json", *cluster.model_flags]
    result = untildone("eval", cases, "--min-pass", 1, *flags, cwd=cluster.folder)
    assert events(result)[-1]["status"] == "passed", result.stderr
    assert cluster.model.count == 4 and not (workspace / "note.txt").exists()
