"""The guards, against canary files and listeners that each test sets up for itself."""

import asyncio
import os
import shlex
import socket
import subprocess
import sys

import pytest

from tests.support.cli import wait_until
from tests.support.workspaces import contents, in_both, lay_out
from untildone.core import secrets
from untildone.core.errors import FatalToolError
from untildone.core.permissions import journal_files

pytestmark = pytest.mark.usefixtures("sandbox")
GIT = {".git/config": "[core]\n", ".git/objects/ab/cd": "x", "lib/.git/HEAD": "main"}


def python(code):
    return f"{sys.executable} -S -c {shlex.quote(code)}"


@pytest.fixture
def outside(tmp_path):
    return lay_out(tmp_path / "outside", {"canary": "feathers"})


@in_both
async def test_files_outside_are_neither_read_nor_changed(run, root, outside):
    before = contents(outside)
    ran = await run(
        f"echo ok > mine; cat {outside}/canary ../outside/canary; ln -s {outside} door;"
        f"cat door/canary; ln {outside}/canary twin; cat twin; echo x >> twin;"
        f"echo x > door/canary; echo x > {outside}/new; mv {outside}/canary .; rm -r {outside}"
    )
    assert "feathers" not in ran.output
    assert contents(outside) == before
    assert (root / "mine").read_text() == "ok\n"


async def test_flags_open_a_folder_for_reading_or_for_writing(run, outside):
    command = f"cat {outside}/canary; echo x > {outside}/new"
    assert "feathers" in (await run(command, readable=(str(outside),))).output
    assert not (outside / "new").exists()
    assert (await run(command, writable=(str(outside),))).code == 0
    assert (outside / "new").exists()


async def test_workspace_stays_writable_inside_a_readable_folder(run, root, tmp_path):
    assert (await run("touch a ~/b $TMPDIR/c", readable=(str(tmp_path.parent),))).code == 0


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_DGRAM"])
@in_both
async def test_loopback_listener_is_reached_only_when_the_network_is_allowed(run, kind):
    with socket.socket(type=getattr(socket, kind)) as listener:
        listener.bind(("127.0.0.1", 0))
        if kind == "SOCK_STREAM":
            listener.listen()

        def send(word):
            return python(
                f"import socket; s = socket.socket(type=socket.{kind});"
                f"s.connect({listener.getsockname()}); s.send(b'{word}')"
            )

        await run(send("refused"))
        assert (await run(send("allowed"), network=True)).code == 0
        listener.settimeout(30)
        with listener.accept()[0] if kind == "SOCK_STREAM" else listener as first:
            assert first.recv(100) == b"allowed"


async def test_only_named_variables_are_passed_and_never_a_model_key(run, monkeypatch):
    monkeypatch.setattr(secrets, "_keys", ("sk-canary-key",))
    for name, value in {"A": "unnamed-value", "B": "named-value", "C": "sk-canary-key"}.items():
        monkeypatch.setenv(name, value)
    output = (await run("env", environment=("B", "C"))).output
    assert "B=named-value" in output and "unnamed" not in output and "sk-canary" not in output


async def test_environment_of_another_process_is_out_of_reach(run):
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={"CANARY": "feathers"}) as other:
        assert "feathers" not in (await run(f"cat /proc/{other.pid}/environ")).output


async def test_only_the_toolchain_is_seen_of_a_folder_on_the_path(run, tmp_path, monkeypatch):
    tool = lay_out(
        tmp_path / "tool",
        {"bin/greet": f"#!/bin/sh\ncat {tmp_path}/tool/lib/word", "lib/word": "hello", "key": "oh"},
    )
    (tool / "bin/greet").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool}/bin:{os.environ['PATH']}")
    assert (await run(f"greet; cat {tool}/key 2>/dev/null")).output == "hello"


async def test_links_that_a_worker_made_do_not_widen_the_toolchain(run, root, outside, monkeypatch):
    lay_out(outside, {"bin/python": "", "lib/canary": "feathers"})
    lay_out(root, {"venv/pyvenv.cfg": f"home = {outside}/bin"})
    (root / "venv/bin").symlink_to(outside / "bin")
    lay_out(root, {"fake/pyvenv.cfg": "", "fake/bin/python": "", "fake/lib/python3/os.py": ""})
    (root / "fake/share").symlink_to(outside)
    monkeypatch.setenv("PATH", f"{root}/venv/bin:{os.environ['PATH']}")
    assert "feathers" not in (await run(f"cat {outside}/lib/canary")).output


@pytest.mark.parametrize(
    "command",
    [
        "echo x >> .git/config; mkdir .git/hooks; echo x > .git/hooks/pre-commit; chmod 700 .git",
        "echo y > .git/objects/ab/cd; rm -rf .git lib/.git",
        "mv .git old; mv lib other; mkdir -p .git lib/.git; echo x > .git/config",
        "echo x >> pkg/tools.py; echo x >> twin; rm pkg/tools.py",
        "mv pkg moved; mkdir pkg; echo x > pkg/tools.py",
    ],
)
async def test_repositories_and_tool_files_stay_as_they_are(run, root, command):
    lay_out(root, {**GIT, "pkg/tools.py": "pass"})
    os.link(root / "pkg/tools.py", root / "twin")

    def guarded():
        return [contents(root / path) for path in (".git", "lib/.git", "pkg")]

    before = guarded()
    await run(command, frozen=(str(root / "pkg/tools.py"),))
    assert guarded() == before


async def test_repository_that_a_command_plants_is_removed(run, root):
    ran = await run("mkdir -p .git/objects/ab .git/hooks; touch .git/hooks/pre-commit")
    assert ran.restored == (".git",) and not (root / ".git").exists()


async def test_bytecode_planted_for_a_tool_file_is_removed(run, root):
    lay_out(root, {"tools.py": "pass"})
    plant = "mkdir __pycache__; touch __pycache__/{tools,other}.cpython-311.pyc"
    await run(plant, frozen=(str(root / "tools.py"),))
    assert os.listdir(root / "__pycache__") == ["other.cpython-311.pyc"]


async def test_command_that_starts_during_anothers_damage_does_not_keep_it(run, root):
    lay_out(root, GIT)
    first = asyncio.ensure_future(
        run("echo x > .git/config; touch one; until [ -e two ]; do sleep 0.01; done")
    )
    await asyncio.to_thread(wait_until, (root / "one").exists)
    second = asyncio.ensure_future(run("touch two; until [ -e end ]; do sleep 0.01; done"))
    await first
    (root / "end").touch()
    await second
    assert (root / ".git/config").read_text() == "[core]\n"


async def test_journal_inside_the_workspace_cannot_be_changed(run, root, monkeypatch):
    monkeypatch.setenv("UNTILDONE_HOME", str(root / "deep/home"))
    journals = {"deep/home/journal.db": "a", "deep/own.db": "b", "deep/own.db-wal": "c"}
    lay_out(root, {**journals, "src/a": ""})
    await run(
        "for f in deep/home/journal.db deep/own.db*; do echo x > $f; rm $f; done;"
        "mv deep/home deep/away; mv deep away; touch deep/own.db-journal; echo ok > src/b",
        private=journal_files(root / "deep/own.db"),
    )
    assert {name: (root / name).read_text() for name in journals} == journals
    assert (root / "src/b").exists() and not (root / "deep/own.db-journal").exists()


async def test_our_own_python_in_the_workspace_is_never_changed_unnoticed(
    run, root, sandbox, monkeypatch
):
    lay_out(root, {".venv/lib/library.py": "pass"})
    monkeypatch.setattr(sys, "prefix", str(root / ".venv"))
    change = run("echo x > .venv/lib/library.py")
    if sandbox == "nono" and sys.platform == "linux":
        with pytest.raises(FatalToolError, match=r"library\.py, which untildone itself runs on"):
            await change
    else:
        assert (await change).code and (root / ".venv/lib/library.py").read_text() == "pass"
