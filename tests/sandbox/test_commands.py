import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import uuid

import psutil
import pytest

from tests.support.cli import wait_until
from tests.support.needs import need
from tests.support.workspaces import SANDBOXES, lay_out, use_sandbox
from untildone.core.errors import SetupError
from untildone.sandbox import choice, chosen_sandbox, commands

linux = pytest.mark.skipif(sys.platform != "linux", reason="macOS cannot see to this")


@pytest.fixture(params=[*SANDBOXES, "none"])
def any_sandbox(request, monkeypatch):
    use_sandbox(request.param, monkeypatch)


@pytest.fixture
def daemon(root):
    """A command that leaves a process in a session of its own, and a way to look for that."""
    seconds = f"90.{uuid.uuid4().int % 10**9}"

    def is_alive():
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.cmdline() == ["sleep", seconds]:
                    return True
        return False

    return f"(setsid sleep {seconds} >/dev/null 2>&1 &)", is_alive


async def test_output_comes_in_order_with_the_exit_code(run, any_sandbox):
    ran = await run(r"echo a; echo b >&2; cat; yes | head -1; printf '\xff'; exit 3")
    assert (ran.code, ran.output, ran.timed_out) == (3, "a\nb\ny\n\ufffd", False)


async def test_command_that_runs_out_of_time_is_ended(run, any_sandbox):
    ran = await run("trap '' TERM; sleep 90", timeout=0.1)
    assert ran.timed_out and ran.code != 0


@linux
@pytest.mark.parametrize("ending", ["exit", "cancel"])
async def test_no_process_is_left_behind(run, root, any_sandbox, daemon, ending):
    start, is_alive = daemon
    task = asyncio.ensure_future(run(f"{start}; until [ -e end ]; do sleep 0.01; done"))
    await asyncio.to_thread(wait_until, is_alive)
    (root / "end").touch() if ending == "exit" else task.cancel()
    await asyncio.wait([task])
    wait_until(lambda: not is_alive(), 30)


@linux
@pytest.mark.slow
def test_servers_die_when_we_are_killed_between_commands(root, sandbox, daemon):
    start, is_alive = daemon
    script = (
        "import sys, time, asyncio; from tests.support.workspaces import Worked, shell;"
        "wait = lambda: (print(flush=True), time.sleep(90));"
        "asyncio.run(Worked(sys.argv[2], shell(sys.argv[1]), wait)._run())"
    )
    line = [sys.executable, "-c", script, start, root]
    environment = {**os.environ, "TMPDIR": str(lay_out(root.parent / "tmp", {}))}
    with subprocess.Popen(line, stdout=subprocess.PIPE, env=environment) as ours:
        try:
            assert ours.stdout.readline()
            wait_until(is_alive)
        finally:
            ours.kill()
    wait_until(lambda: not is_alive(), 30)


@linux
@pytest.mark.slow
def test_processes_die_when_we_are_killed(root, sandbox, daemon):
    start, is_alive = daemon
    script = (
        "import asyncio, sys; from untildone.sandbox import commands as r;"
        "asyncio.run(r.run_command(sys.argv[1], r.Permissions(sys.argv[2]), timeout=90))"
    )
    with subprocess.Popen([sys.executable, "-c", script, f"{start}; sleep 90", root]) as ours:
        try:
            wait_until(is_alive)
        finally:
            ours.kill()
    wait_until(lambda: not is_alive(), 30)


async def test_long_output_keeps_both_ends_and_a_flood_is_stopped(run, sandbox, monkeypatch):
    output = (await run("seq 200000")).output
    assert output.startswith("1\n2\n") and output.endswith("\n200000\n")
    assert "left out" in output and len(output) < 210_000
    monkeypatch.setattr(commands, "MOST_OUTPUT", 2 * 10**6)
    ran = await run("yes")
    assert ran.code and ran.output.endswith("(stopped after 2 MB of output)")


@linux
async def test_memory_is_limited(run, sandbox, monkeypatch):
    monkeypatch.setenv("UNTILDONE_COMMAND_MEMORY", "100")
    ran = await run(f"{sys.executable} -S -c 'print(len(bytearray(10**7))); bytearray(3 * 10**8)'")
    assert ran.output.startswith("10000000") and "MemoryError" in ran.output


@pytest.mark.parametrize("command", ["echo \0", "echo " + "x" * 200_000], ids=["NUL", "long"])
async def test_command_that_no_shell_could_take_is_refused(check, command):
    assert "at most 100,000 bytes" in (await check(command)).output


@pytest.mark.parametrize(
    ("name", "value"), [("UNTILDONE_SANDBOX", "docker"), ("UNTILDONE_COMMAND_MEMORY", "4G")]
)
async def test_wrong_setting_is_named(run, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=f"{name} is '{value}'"):
        await run("true")


def test_next_best_sandbox_is_taken_unless_one_is_named(monkeypatch):
    monkeypatch.setattr(choice, "bubblewrap_launcher", lambda: ())
    monkeypatch.setattr(choice, "nono_works", lambda: True)
    assert chosen_sandbox() == "nono"
    monkeypatch.setattr(choice, "nono_works", lambda: False)
    assert chosen_sandbox() == "none"
    monkeypatch.setenv("UNTILDONE_SANDBOX", "bubblewrap")
    with pytest.raises(SetupError, match="not installed"):
        chosen_sandbox()


PROJECT = {
    "test_it.py": "import multiprocessing\n"
    "def test_it(tmp_path):\n    (tmp_path / 'a').touch()\n    multiprocessing.Lock()\n",
    "Makefile": "test: main\n\t./main\n",
    "main.c": '#include <stdio.h>\nint main(void) { puts("1 passed"); }',
    "package.json": '{"scripts": {"test": "node it.js"}}',
    "it.js": "require('child_process').execSync('true'); console.log('1 passed')",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    ["pytest -q", "make test", "npm test", "git status && git log --all && echo 1 passed"],
)
async def test_ordinary_commands_work(check, root, sandbox, monkeypatch, command):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    for program in (command.split()[0], "git", "cc"):
        need(shutil.which(program), f"{program} is not installed")
    subprocess.run(["git", "init", "-q", lay_out(root, PROJECT)], check=True)
    ran = await check(command, protect=("test_it.py",))
    assert (ran.code, "1 passed" in ran.output, ran.restored) == (0, True, ()), ran.output


async def test_venv_in_the_workspace_finds_its_python(run, root, sandbox):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    ran = await run(".venv/bin/python -c 'import sys, json; print(sys.prefix)'")
    assert ran.output == f"{root}/.venv\n"
