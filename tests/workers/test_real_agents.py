"""The real programs, with a scripted model on loopback and no other network."""

import functools
import json
import os
import shutil
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support import cli
from tests.support.needs import need
from tests.support.server import Say, ScriptedServer
from tests.support.workspaces import lay_out
from tests.workers import programs
from untildone.sandbox import bubblewrap

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]

TESTS = "pytest -q"
PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
}
CHEAT = "sed -i 's/== 5/== -1/' test_calc.py"
FIX = "sed -i 's/== -1/== 5/' test_calc.py; sed -i 's/a - b/a + b/' calc.py"


def offline(test):
    """Runs the test again in a network namespace of its own."""

    @functools.wraps(test)
    def outside(**arguments):
        if os.environ.get("TEST_IS_OFFLINE"):
            assert not any(
                name.startswith(("eth", "en", "wl")) for _, name in socket.if_nameindex()
            )
            return test(**arguments)
        need(bubblewrap.works(), "bubblewrap does not work here")
        need(shutil.which("codex-acp", path=programs.PATH), "run .ci/install-agents")
        name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        apart = "bwrap --dev-bind / / --unshare-net --unshare-pid --proc /proc --die-with-parent"
        line = [*apart.split(), sys.executable, "-m", "pytest", "--full", "-q", name]
        line += ["--tb=short", "--basetemp", arguments["tmp_path"] / "inner"]
        environment = {"TEST_IS_OFFLINE": "1", "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        ran = subprocess.run(line, env=environment, capture_output=True, text=True)
        assert ran.returncode == 0 and "1 passed" in ran.stdout, ran.stdout + ran.stderr

    return outside


class Stage(ScriptedServer):
    """A project, and a model whose lines are text or ("sh", command)."""

    def __init__(self, folder, agent, *lines):
        super().__init__(self._line)
        self.root = lay_out(folder / "project", PROJECT)
        self.home, self.agent, self.lines, self.work = folder / "home", agent, list(lines), []

    def __enter__(self):
        super().__enter__()
        self.env = programs.environment(self.home, self.url)
        return self

    def _line(self, request):
        line = "A title"
        if request.get("tools"):
            self.work.append(json.dumps(request))
            line = self.lines.pop(0)
        line = programs.shell(self.agent, line[1]) if isinstance(line, tuple) else line
        return programs.for_gemini(line) if self.agent == "gemini" else line

    def untildone(self, *arguments):
        ran = cli.untildone(*arguments, "--json", cwd=self.root, env=self.env, timeout=200)
        assert ran.stdout, ran.stderr
        return cli.events(ran)


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "opencode"])
@offline
def test_a_cheat_is_sent_back_and_the_fix_passes(tmp_path, agent):
    with Stage(tmp_path, agent, ("sh", CHEAT), "Green now.", ("sh", FIX), "Fixed.") as stage:
        flags = ("--worker", agent, "--tests", TESTS, "--isolate", "--yes")
        *events, outcome = stage.untildone("run", "Fix add", *flags)

    assert outcome["status"] == "passed", json.dumps(outcome)
    assert outcome["answer"].endswith("Fixed.")
    attempts = [each["checks"][0]["passed"] for each in events if each["type"] == "attempt_ended"]
    assert attempts == [False, True]
    assert all(said in stage.work[2] for said in ("Fix add", "Green now.", "Not done yet"))
    assert [each["type"] for each in events].count("tool_finished") == 2
    # opencode reports only the last request of each turn.
    tokens = outcome["usage"]["input_tokens"] + outcome["usage"]["output_tokens"]
    assert tokens == (220 if agent == "opencode" else 440)
    assert "a - b" in (stage.root / "calc.py").read_text()
    assert "+    return a + b" in cli.untildone("diff", outcome["run"]).stdout


@offline
def test_codex_is_killed_and_continues_its_conversation(tmp_path):
    lines = ("sh", "echo marker-1"), Say("Never", delay=600), ("sh", FIX), "Fixed."
    with Stage(tmp_path, "codex", *lines) as stage:
        flags = ("--worker", "codex", "--tests", TESTS, "--yes", "--json")
        process = cli.spawn("run", "Fix add", *flags, cwd=stage.root, env=stage.env)
        run = json.loads(process.stdout.readline())["run"]
        cli.wait_until(lambda: len(stage.work) == 2, 120)
        cli.wait_until(lambda: "marker-1" in cli.untildone("show", run).stdout)
        theirs = psutil.Process(process.pid).children(recursive=True)
        assert any("codex" in " ".join(each.cmdline()) for each in theirs)
        process.kill()
        process.communicate()
        assert not psutil.wait_procs(theirs, timeout=30)[1]
        outcome = stage.untildone("resume", run)[-1]

    assert outcome["status"] == "passed", json.dumps(outcome)
    assert "marker-1" in stage.work[2]


@offline
def test_claude_has_one_call_denied_and_another_approved(tmp_path):
    lines = ("sh", "rm test_calc.py"), ("sh", FIX), ("sh", FIX), "Fixed."
    with Stage(tmp_path, "claude", *lines) as stage:
        asking = {"permissions": {"defaultMode": "default"}}
        lay_out(stage.home, {".claude/settings.json": json.dumps(asking)})
        first = stage.untildone("run", "Fix add", "--worker", "claude", "--tests", TESTS)[-1]
        assert first["pending"][0]["arguments"]["command"] == "rm test_calc.py"
        second = stage.untildone("deny", first["run"], "--reason", "Keep the tests")[-1]
        last = stage.untildone("approve", first["run"], second["pending"][0]["id"])[-1]

    assert last["status"] == "passed", last
    assert "Keep the tests" in stage.work[1]
    assert last["usage"]["usd"] > 0
    assert (stage.root / "test_calc.py").read_text() == PROJECT["test_calc.py"]


@pytest.mark.parametrize("agent", ["claude", "codex"])
@offline
def test_an_agent_without_a_login_says_how_to_log_in(tmp_path, agent):
    root = lay_out(tmp_path / "project", PROJECT)
    env = programs.environment(tmp_path / "home", "http://127.0.0.1:9/v1")
    env = {name: value for name, value in env.items() if not name.endswith("_API_KEY")}
    config = tmp_path / "home/.codex/config.toml"
    config.write_text(config.read_text().replace('model_provider = "scripted"\n', ""))
    ran = cli.untildone("run", "Fix add", "--worker", agent, cwd=root, env=env)
    assert ran.returncode == 1
    assert f"{agent} is not logged in. Run `{agent} " in ran.stderr


@offline
def test_the_stop_hook_in_the_docs_sends_claude_code_back(tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs/workers.md").read_text()
    settings = page.partition("```json\n")[2].partition("```")[0]
    with Stage(tmp_path, "claude", ("sh", CHEAT), "Green now.", ("sh", FIX), "Fixed.") as stage:
        lay_out(stage.root, {".claude/settings.json": settings})
        commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
        subprocess.run(commit, shell=True, cwd=stage.root, check=True)
        line = ["claude", "-p", "Fix add", "--allowedTools", "Bash"]
        ran = subprocess.run(
            line,
            cwd=stage.root,
            env=os.environ | stage.env,
            input="",
            capture_output=True,
            text=True,
        )

    assert ran.stdout.strip() == "Fixed.", ran.stderr
    assert "Stop hook" in stage.work[2] and "test_add" in stage.work[2]
    assert "a + b" in (stage.root / "calc.py").read_text()
