import asyncio

import pytest

from tests.support.cli import untildone
from tests.support.workspaces import Worked, lay_out, write
from untildone.cli.changes import apply, diff, redo, undo
from untildone.cli.history import delete
from untildone.core.errors import RunConflict
from untildone.runtime import Runtime
from untildone.testing import call


def work(root, *steps, **options):
    async def run():
        return (await Worked(root, *steps, **options)).outcome.run

    return asyncio.run(run())


def test_diff_gives_a_pipe_the_exact_bytes(tmp_path, capsys):
    run = work(lay_out(tmp_path, {"a": "1\r\n"}), write("a", "2\n"), write("b", "\x1b[2J\n"))
    diff(run[:8])
    shown = capsys.readouterr().out
    assert "-1\r\n+2\r\n" in shown and "+\x1b[2J\n" in shown
    diff(run, names=True)
    assert capsys.readouterr().out == "changed a\nadded   b\n"


@pytest.mark.slow
def test_undo_refuses_over_the_users_change_until_it_is_forced(tmp_path):
    run = work(lay_out(tmp_path, {"a": "old"}), write("a", "new"))
    (tmp_path / "a").write_text("mine")
    refused = untildone("undo", run)
    assert refused.returncode == 1 and "--force" in refused.stderr
    assert (tmp_path / "a").read_text() == "mine"
    assert untildone("undo", run, "--force").stdout == "Undid the change to a\n"
    assert (tmp_path / "a").read_text() == "old"


def test_run_that_changed_nothing_says_so(tmp_path, capsys):
    run = work(tmp_path)
    assert diff(run) == undo(run) == 0
    printed = capsys.readouterr()
    assert "no changes to show" in printed.err and "no changes to undo" in printed.out


def test_run_at_work_and_a_child_alone_cannot_be_undone(tmp_path):
    helper = Worked(tmp_path, write("a", "")).agent.as_tool("helper")
    run = work(tmp_path, call("helper", task="x"), tools=[helper])
    (child,) = asyncio.run(Runtime().journal.runs(parent=run))
    with pytest.raises(RunConflict, match=f"untildone undo {run}$"):
        undo(child.run)
    with Runtime().dispatcher.lock(run), pytest.raises(RunConflict, match="being driven"):
        undo(run)
    assert (tmp_path / "a").exists()


def test_apply_undo_of_one_path_and_redo_say_what_they_did(tmp_path, capsys, monkeypatch):
    root = lay_out(tmp_path, {"d/a": "old"})
    run = work(root, write("d/a", "new"), write("d/b", ""), isolate=True)
    monkeypatch.chdir(root / "d")
    assert apply(run) == undo(run, "b") == redo(run) == 0
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [
        "Applied the change to d/a",
        "Applied the change to d/b",
        "Removed d/b",
        "Redid the change to d/b",
    ]
    assert f"untildone redo {run}" in printed.err


def test_delete_keeps_a_copy_that_was_never_applied_unless_forced(tmp_path, home):
    run = work(tmp_path, write("a", "new"), isolate=True)
    with pytest.raises(RunConflict, match="never applied"):
        delete(run)
    delete(older_than=0)
    assert list(home.glob("copies/*/*/*/a"))
    delete(run, force=True)
    assert not list(home.glob("copies/*"))
