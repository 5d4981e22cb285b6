"""The command line and the library, unchanged, with workers doing the work."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.support import servers
from tests.support.cli import events, untildone, wait_until
from tests.support.server import Say
from untildone.testing import call

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]
SHOP = Path(__file__).with_name("shop.py")


def read_until(stream, text):
    return next(line for line in stream if text in line)


def test_detached_run_waits_for_approval_without_a_slot_and_is_approved_from_anywhere(cluster):
    [worker] = cluster.workers(1, slots=1)
    run = untildone("run", "refund", "--detach", *cluster.flags).stdout.strip()
    waiting = events(untildone("show", run, "--follow", "--json"))[-1]
    assert waiting["reason"] == "approval"

    other = untildone("run", "look", *cluster.flags)
    assert (other.returncode, other.stdout) == (0, "All is done.\n")
    elsewhere = {"UNTILDONE_HOME": str(cluster.folder / "elsewhere")}
    assert untildone("approve", run, env=elsewhere).returncode == 0
    assert [(e.tool, e.pid) for e in cluster.effects()] == [
        ("look", worker.pid),
        ("refund", worker.pid),
    ]


@pytest.mark.parametrize("script", [[Say("One two three four five six.", pace=0.2)]])
def test_deltas_reach_run_show_and_serve_while_the_reply_is_written(cluster):
    client = cluster.spawn("run", "go", "--json", *cluster.flags)
    server = cluster.spawn("serve", "--port", 0, *cluster.flags)
    run = json.loads(client.stdout.readline())["run"]
    shown = cluster.spawn("show", run, "--follow", "--json")
    shown.stdout.readline()
    link, token = server.stdout.readline().split()[1].split("?token=")
    request = Request(f"{link}api/runs/{run}/events", headers={"Authorization": f"Bearer {token}"})
    with build_opener(ProxyHandler({})).open(request) as stream:
        served = (line[5:] for line in stream if line.startswith(b"data:"))
        next(served)
        assert "untildone worker" in read_until(client.stderr, "No worker")
        cluster.workers(1)
        for lines in (client.stdout, shown.stdout, served):
            heard = list(map(json.loads, lines))
            deltas = [event["text"] for event in heard if event["type"] == "delta"]
            assert len(deltas) > 1 and "".join(deltas) == heard[-1]["answer"]
    assert client.wait() == shown.wait() == 0


def test_run_is_cancelled_with_or_without_a_worker_and_then_resumed(cluster):
    client = cluster.spawn("run", "look look", "--json", *cluster.flags)
    run = json.loads(client.stdout.readline())["run"]
    assert "interrupted" in untildone("cancel", run).stdout
    assert client.wait() == 130

    cluster.hold("look")
    cluster.workers(1)
    client = cluster.spawn("resume", run, "--json")
    read_until(client.stdout, "tool_started")
    client.send_signal(signal.SIGINT)
    assert client.wait() == 130
    wait_until(lambda: "interrupted" in untildone("runs").stdout)
    cluster.hold()
    assert untildone("resume", run).stdout == "All is done.\n"


def test_run_that_no_worker_can_serve_says_why_and_waits_for_one_that_can(cluster):
    cluster.workers(1, *cluster.model_flags, "--tools", "none")
    client = cluster.spawn("run", "look", *cluster.flags)
    assert "effects.py" in read_until(client.stderr, "No worker can serve")
    [able] = cluster.workers(1)
    assert client.wait() == 0
    assert [effect.pid for effect in cluster.effects()] == [able.pid]


@pytest.mark.parametrize("script", [[call("write_file", path="note.txt", content="hi"), "Done."]])
def test_file_tools_and_commands_work_in_a_shared_workspace(cluster, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("shared")
    cluster.workers(1, *cluster.model_flags)
    result = untildone(
        "run", "go", "--check", "grep hi note.txt", "--json", *cluster.model_flags, cwd=workspace
    )
    outcome = events(result)[-1]
    assert outcome["status"] == "passed"
    changes = untildone("diff", outcome["run"]).stdout
    assert "+hi" in changes and ".untildone" not in changes


def test_library_agents_workflows_and_evals_need_no_change_and_only_one_slot(cluster):
    [worker] = cluster.workers(1, "--agent", SHOP, slots=1)

    def printed(part):
        ran = subprocess.run([sys.executable, SHOP, part], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    assert printed("agent") == f"passed {worker.pid}"
    assert printed("workflow") == f"{worker.pid} {worker.pid}"
    assert printed("eval") == "0.5"


def test_one_budget_holds_for_trials_on_two_workers(cluster):
    workers = cluster.workers(2, *cluster.flags, "--verbose", slots=2)
    cases = cluster.folder / "cases.jsonl"
    cases.write_text('{"task": "look look", "expect": "done"}\n' * 12)
    limits = ["--max-tokens", 2_000, "--concurrency", 8]
    result = untildone("eval", cases, "--json", *limits, *cluster.flags, cwd=cluster.folder)
    assert result.returncode == 5, result.stderr
    assert cluster.model.count == 19  # of 110 tokens each, so only the last one crosses the limit
    assert {effect.pid for effect in cluster.effects()} == {worker.pid for worker in workers}


def test_namespace_keeps_workers_apart(cluster):
    other = {"UNTILDONE_TEMPORAL_NAMESPACE": "other"}
    cluster.workers(1)
    [there] = cluster.workers(1, env={**os.environ, **other})
    assert untildone("run", "look look", *cluster.flags, env=other).returncode == 0
    assert {effect.pid for effect in cluster.effects()} == {there.pid}

    missing = untildone("worker", *cluster.flags, env={"UNTILDONE_TEMPORAL_NAMESPACE": "absent"})
    assert missing.returncode == 1 and "absent" in missing.stderr
    assert "Traceback" not in missing.stderr


@pytest.fixture
def trial_folder():
    """The user postgres cannot enter pytest's own folders."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield folder


def test_trial_script_starts_both_servers_and_stops_them_again(trial_folder):
    servers.find("initdb"), servers.find("temporal")
    ports = {name: str(servers.free_port()) for name in ("POSTGRES_PORT", "TEMPORAL_PORT")}
    script = subprocess.Popen(
        [Path(__file__).parents[2] / "scripts/cluster", trial_folder],
        env={**os.environ, **ports},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=servers.ending_with_us(signal.SIGTERM),
    )
    try:
        exports = [script.stdout.readline().removeprefix("export ").strip() for _ in range(2)]
        settings = dict(line.split("=", 1) for line in exports)
        flags = [
            "--model",
            "compatible:test",
            "--base-url",
            "http://127.0.0.1:9",
            "--tools",
            "none",
        ]
        run = untildone("run", "go", "--detach", *flags, env=settings).stdout.strip()
        assert run and run in untildone("runs", env=settings).stdout
    finally:
        script.terminate()
        assert script.wait() == 0
    assert not any(servers.is_listening(int(port)) for port in ports.values())
