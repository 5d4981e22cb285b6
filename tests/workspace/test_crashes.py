"""A real process is killed while it changes the workspace."""

import subprocess
import sys

import pytest

from tests.support.cli import wait_until
from tests.support.workspaces import Worked, contents, lay_out, use_sandbox
from untildone import Command, workspace
from untildone.core.errors import RunConflict
from untildone.runtime import Runtime

PRELUDE = """
import os, sys
from untildone import Agent, Command
from untildone.testing import ScriptedModel, call

def work(*calls, **options):
    Agent(ScriptedModel([*calls, "done"]), ["files", "shell"], **options).run_sync("go")
"""
DIES_AT_A_RENAME = """
rename, left = os.replace, int(sys.argv[1])

def replace(*paths, **folders):
    global left
    if (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
    rename(*paths, **folders)

os.replace = replace
work(call("write_file", path="a", content="1"), call("write_file", path="a", content="2"),
     call("shell", command="rm b; touch c"))
"""


@pytest.fixture
def root(tmp_path):
    return lay_out(tmp_path, {"a": "old", "b": "old", "test": "false"})


async def latest():
    (summary,) = await Runtime().journal.runs(limit=1)
    return await Runtime().state(summary.run)


def killed_in(root, home, command, options=""):
    script = f"{PRELUDE}\nwork(call('shell', command='{command}; touch up; sleep 90'), {options})"
    with subprocess.Popen([sys.executable, "-c", script], cwd=root) as process:
        try:
            wait_until((root / "up").exists)
        finally:
            process.kill()
    (window,) = home.glob("snapshots/*/runs/*/windows/*")
    wait_until(lambda: window.stat().st_mtime_ns >= (root / "up").stat().st_ctime_ns)
    return window


async def test_command_that_was_cut_short_is_undone_but_not_the_users_later_work(root, home):
    window = killed_in(root, home, "echo new > a")

    def is_later():
        (root / "b").write_text("mine")
        return (root / "b").stat().st_ctime_ns > window.stat().st_mtime_ns

    wait_until(is_later)
    with pytest.raises(RunConflict, match=r"yourself: b\. "):
        workspace.undo(await latest())
    assert workspace.undo(await latest(), "skip") == ["a", "up"]
    assert (root / "a").read_text() == "old" and (root / "b").read_text() == "mine"


@pytest.mark.slow
async def test_crash_does_not_make_a_changed_test_the_new_truth(root, home, monkeypatch):
    use_sandbox("nono", monkeypatch)
    killed_in(root, home, "echo true > test", "protect=['test'], until=Command('sh test')")
    assert (root / "test").read_text() == "true\n"
    agent = Worked(root, protect=["test"], until=Command("sh test")).agent
    waiting = await agent.resume((await latest()).run)
    assert (await agent.deny(waiting.run)).status != "passed"
    assert (root / "test").read_text() == "false"


@pytest.mark.slow
async def test_kill_before_any_write_of_ours_leaves_all_to_be_undone(
    root, home, tmp_path_factory, monkeypatch
):
    before = contents(root)
    for point in range(100):
        monkeypatch.setenv("UNTILDONE_HOME", str(tmp_path_factory.mktemp("home")))
        script = [sys.executable, "-c", PRELUDE + DIES_AT_A_RENAME, str(point)]
        code = subprocess.run(script, cwd=root).returncode
        assert (root / "a").read_text() in ("old", "1", "2")
        workspace.undo(await latest(), "overwrite")
        assert contents(root) == before, point
        if code == 0:
            break
        assert code == -9
    assert 10 < point < 99


DIES_IN_A_WRITE = """
rename = os.replace

def replace(old, new, **folders):
    if new == "b":
        os.kill(os.getpid(), 9)
    rename(old, new, **folders)

os.replace = replace
work(call("write_file", path="a", content="1"), call("write_file", path="b", content="2"), **%r)
"""


@pytest.mark.slow
async def test_half_written_file_of_a_killed_run_is_removed_by_the_next_run(root):
    assert (
        subprocess.run([sys.executable, "-c", PRELUDE + DIES_IN_A_WRITE % {}], cwd=root).returncode
        == -9
    )
    assert list(root.glob(".untildone-partial-*"))
    await Worked(root)
    assert not list(root.glob(".untildone-partial-*"))


@pytest.mark.slow
async def test_killed_run_continues_in_its_copy(root):
    script = PRELUDE + DIES_IN_A_WRITE % {"isolate": True}
    assert subprocess.run([sys.executable, "-c", script], cwd=root).returncode == -9
    assert (await Worked(root).agent.resume((await latest()).run)).status == "answered"
    assert (root / "a").read_text() == "old" and workspace.apply(await latest()) == ["a", "b"]
