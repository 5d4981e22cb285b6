"""`untildone serve` as a process."""

import signal
import socket

import pytest

from tests.support import servers
from tests.support.cli import spawn, untildone, wait_until
from tests.support.server import Raw, ScriptedServer
from tests.web.serving import in_a_process
from untildone.testing import call

pytestmark = pytest.mark.slow

TOOL = '''
import pathlib, time

from untildone import tool


@tool
def pay(amount: int) -> str:
    """Pay an amount."""
    with pathlib.Path("paid").open("a") as file:
        file.write(f"{amount}\\n")
    time.sleep(600)
'''


def flags(model, tools="none"):
    return ["--model", "compatible:test", "--base-url", model.url, "--tools", tools]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_run_goes_on_by_itself_after_a_restart_and_a_stopped_one_does_not(ending):
    with ScriptedServer([Raw(then="hang"), Raw(then="hang"), "Done."]) as model:
        with in_a_process(*flags(model)) as api:
            stopped = api.start("Stop me")
            wait_until(lambda: model.count == 1)
            api.post(f"/api/runs/{stopped}/cancel")
            keyed = {"json": {"task": "Do it"}, "headers": {"Idempotency-Key": "k"}}
            run = api.post("/api/runs", **keyed).json()["run"]
            listener = api.events(run)
            next(listener)
            wait_until(lambda: model.count == 2)
            api.process.send_signal(ending)
            assert api.process.wait(60) == (-ending if ending == signal.SIGKILL else 0)
            assert api.process.stderr.read() == ""
        with in_a_process(*flags(model)) as api:
            assert api.rested(run)["answer"] == "Done."
            assert api.post("/api/runs", **keyed).json()["run"] == run
            assert api.rested(stopped)["status"] == "interrupted"


def test_a_call_that_a_kill_cut_off_waits_in_doubt_and_is_explained(tmp_path):
    (tmp_path / "bank.py").write_text(TOOL)
    paid = tmp_path / "paid"
    with ScriptedServer([call("pay", amount=5), "I could not tell."]) as model:
        with in_a_process(*flags(model, "bank.py"), cwd=tmp_path) as api:
            run = api.start("Pay")
            wait_until(lambda: paid.exists() and paid.read_text())
        with in_a_process(*flags(model, "bank.py"), cwd=tmp_path) as api:
            assert api.rested(run)["reason"] == "in_doubt"
            assert "running it again does it twice" in api.get(f"/runs/{run}").text
            api.post(f"/api/runs/{run}/decide", json={"allow": False})
            assert api.rested(run)["status"] == "answered"
    assert paid.read_text() == "5\n"


def test_a_crashed_run_of_the_terminals_waits_until_someone_resumes_it():
    with ScriptedServer([Raw(then="hang"), "Done."]) as model:
        with spawn("run", "Do it", *flags(model)) as terminal:
            wait_until(lambda: model.count)
            terminal.kill()
        with in_a_process(*flags(model)) as api:
            (listed,) = api.get("/api/runs").json()["runs"]
            assert "Its process is gone" in api.get(f"/runs/{listed['run']}").text
            api.post(f"/api/runs/{listed['run']}/message", json={})
            assert api.rested(listed["run"])["answer"] == "Done."


def test_without_a_token_of_its_own_it_prints_a_random_one_and_listens_on_loopback():
    with (
        ScriptedServer([]) as model,
        in_a_process(*flags(model), token="") as first,
        in_a_process(*flags(model), token="") as second,
    ):
        assert first.url.startswith("http://127.0.0.1:")
        assert first.get("/api/runs").status_code == 200
        assert first.get("/api/runs", headers=second.headers).status_code == 401


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = untildone("serve", "--port", taken.getsockname()[1], "--tools", "none")
    assert result.returncode == 2
    assert "Choose another --port" in result.stderr


@pytest.mark.xdist_group("cluster")
@pytest.mark.timeout(240)
def test_on_a_cluster_the_workers_do_the_runs_that_the_server_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("UNTILDONE_DATABASE_URL", servers.postgres().new_database())
    monkeypatch.setenv("UNTILDONE_TEMPORAL_ADDRESS", servers.temporal().address)
    with ScriptedServer([call("ask_user", question="Which?"), "Red."]) as model:
        with in_a_process(*flags(model), cwd=tmp_path) as api:
            run = api.start()
            api.process.terminate()
            assert (api.process.wait(60), api.process.stderr.read()) == (0, "")
        with (
            in_a_process(*flags(model), cwd=tmp_path) as api,
            spawn("worker", *flags(model), cwd=tmp_path) as worker,
        ):
            try:
                assert list(api.events(run))[-1][1]["detail"] == "Which?"
                api.post(f"/api/runs/{run}/message", json={"message": "The red one"})
                assert api.rested(run)["answer"] == "Red."
                assert "The red one" in api.get(f"/runs/{run}").text
                assert api.get("/api/runs/a%00b").status_code == 404
            finally:
                worker.kill()
