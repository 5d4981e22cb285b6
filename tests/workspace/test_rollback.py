import os
import random
import shutil
import subprocess

import pytest

from tests.support.needs import need
from tests.support.workspaces import Worked, contents, lay_out, shell, write
from untildone import Command, workspace
from untildone.core.errors import RunConflict, UntildoneError
from untildone.testing import call
from untildone.workspace import scan, store

FILES = {"a": "1\r\n2\r\n", "bin/run": b"\0\xff", "d/e/f": "f\n", "g": "no end", "ü ü": ""}


@pytest.fixture
def root(tmp_path):
    root = lay_out(tmp_path / "work", FILES)
    (root / "bin/run").chmod(0o750)
    (root / "empty").mkdir(0o700)
    (root / "link").symlink_to("d/e")
    return root


async def changed(worked):
    return {file.path: file.change for file in workspace.changed_files(await worked.state())}


async def test_undo_restores_bytes_modes_links_and_folders(root):
    before = contents(root)
    worked = await Worked(
        root,
        write("new/deep/file", "x"),
        call("edit_file", path="a", old="2", new="3"),
        shell(
            "chmod 600 bin/run; rmdir empty; rm link; mkdir link; rm -r d; ln -s bin d; rm g;"
            r"mkdir -p g/h new/__pycache__; touch g/h/i new/__pycache__/x; echo x > 'ü ü';"
            "chmod 500 bin g/h"
        ),
    )
    assert contents(root) != before
    assert "d/e/f" in workspace.undo(await worked.state())
    assert contents(root) == before
    assert workspace.undo(await worked.state()) == []


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 25))]
)
async def test_undo_takes_back_any_mix_of_changes(root, seed):
    chance = random.Random(seed)
    names = ["a", "g", "d", "d/e", "d/e/f", "bin", "link", "empty", "x", "x/y"]
    verbs = ["rm -rf {}", "mv {} {}", "mkdir -p {}", "echo $RANDOM >> {}", "chmod 751 {}"]
    verbs += ["ln -s {} {}", "ln {} {}", "cp -r {} {}"]

    def commands():
        return ";".join(chance.choice(verbs).format(*chance.sample(names, 2)) for _ in range(6))

    before = contents(root)
    steps = [
        step for _ in range(3) for step in (shell(commands()), write(chance.choice(names), "w"))
    ]
    worked = await Worked(root, *steps)
    assert worked.outcome.status == "answered"
    workspace.undo(await worked.state())
    assert contents(root) == before


async def test_changes_of_checks_children_and_the_users_tools_are_recorded(root):
    def scribble() -> None:
        (root / "by tool").touch()

    child = Worked(root, write("by child", "")).agent.as_tool("helper")
    calls = call("scribble"), call("helper", task="x")
    check = Command("mkdir __pycache__; touch 'by check' __pycache__/x")
    worked = await Worked(root, *calls, tools=[scribble, child], until=check)
    assert await changed(worked) == dict.fromkeys(["by check", "by child", "by tool"], "added")


async def test_what_the_user_changes_between_calls_is_not_the_runs(root):
    def meanwhile():
        lay_out(root, {"g": "mine", "new/mine": "mine"})

    worked = await Worked(root, shell("mkdir new; touch new/a"), meanwhile, shell("touch b"))
    assert workspace.undo(await worked.state()) == ["b", "new/a"]
    assert (root / "g").read_text() == (root / "new/mine").read_text() == "mine"


@pytest.mark.parametrize("when", ["after the run", "between two writes", "between two commands"])
async def test_undo_refuses_to_overwrite_the_users_change(root, when):
    def mine():
        (root / "g").write_text("mine")

    steps = {
        "after the run": [write("g", "1"), mine],
        "between two writes": [write("g", "1"), mine, write("g", "2")],
        "between two commands": [shell("echo 1 > g"), mine, shell("echo 2 >> g")],
    }
    state = await (await Worked(root, write("other", ""), *steps[when])).state()
    before = contents(root)
    with pytest.raises(RunConflict, match=r"changed these yourself: g\. "):
        workspace.undo(state)
    assert contents(root) == before
    assert workspace.undo(state, "skip") == ["other"] and contents(root)["g"] == before["g"]
    assert workspace.undo(state, "overwrite") == ["g"] and (root / "g").read_text() == "no end"


async def test_undo_never_writes_through_a_link_or_over_a_folder_of_the_users(root, tmp_path):
    state = await (await Worked(root, shell("rm d/e/f g; mkdir g"))).state()
    outside = lay_out(tmp_path / "outside", {})
    shutil.rmtree(root / "d")
    (root / "d").symlink_to(outside)
    (root / "g/mine").touch()
    with pytest.raises(RunConflict, match="d/e/f, g"):
        workspace.undo(state)
    workspace.undo(state, "overwrite")
    assert contents(outside) == {} and (root / "d/e/f").read_text() == "f\n"


async def test_ignored_file_is_saved_before_a_file_tool_overwrites_it(root):
    lay_out(root, {".gitignore": "*.log\nout/\n!keep.log", "out/x": "old", "keep.log": "old"})
    before = contents(root)
    worked = await Worked(root, write("out/x", "new"), shell("echo 2 | tee out/x keep.log y.log"))
    assert workspace.undo(await worked.state()) == ["keep.log", "out/x", "y.log"]
    assert contents(root) == before


async def test_changing_the_gitignore_neither_hides_a_change_nor_dooms_an_ignored_file(root):
    lay_out(root, {".gitignore": "secret", "secret": "mine"})
    before = contents(root)
    worked = await Worked(
        root, shell("rm .gitignore"), shell("echo '*' > .gitignore"), shell("rm g")
    )
    workspace.undo(await worked.state())
    assert contents(root) == before


async def test_ignored_file_that_was_renamed_is_set_aside_by_undo(root, home):
    lay_out(root, {".gitignore": "secret", "secret": "mine"})
    workspace.undo(await (await Worked(root, shell("mv secret plain"))).state())
    assert [p.read_text() for p in home.glob("snapshots/*/set-aside/*/plain")] == ["mine"]


async def test_change_that_a_child_takes_back_is_no_change(root):
    child = Worked(root, write("g", "no end")).agent.as_tool("helper")
    worked = await Worked(root, write("g", "1"), call("helper", task="x"), tools=["files", child])
    assert await changed(worked) == {}


async def test_git_can_apply_the_diff(root, tmp_path):
    need(shutil.which("git"), "git is not installed")
    twin = shutil.copytree(root, tmp_path / "twin", symlinks=True)
    command = "rm d/e/f; touch d/e/blank; echo more >> g; chmod +x g; ln -sfn a link"
    worked = await Worked(root, shell(command), write("a", "1\n3\n"), write("n/e w", "x"))
    patch = workspace.diff(await worked.state()).encode()
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=twin, check=True)
    assert contents(twin) == contents(root)


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such names")
async def test_names_that_are_no_utf8_reach_a_check_and_are_undone(root):
    (root / os.fsdecode(b"caf\xe9")).write_text("old")
    before = contents(root)
    worked = await Worked(
        root,
        shell(r"echo new | tee caf* $'two\nlines'"),
        until=lambda attempt: [f.path for f in attempt.files] == ["caf\ufffd", r"two\nlines"],
    )
    assert worked.outcome.status == "passed"
    workspace.undo(await worked.state())
    assert contents(root) == before


async def test_file_too_large_to_save_is_named_and_not_passed_over(root, monkeypatch):
    monkeypatch.setattr(store, "LARGEST_FILE", 5)
    worked = await Worked(root, shell("echo >> g; seq 9 > big"), until=Command("true"))
    assert worked.outcome.notes == ("The change to g cannot be undone: it was not saved.",)
    with pytest.raises(RunConflict, match="to be saved: g"):
        workspace.undo(await worked.state())
    assert workspace.undo(await worked.state(), "skip") == ["big"]


async def test_damaged_snapshot_is_reported_before_anything_is_touched(root, home):
    state = await (await Worked(root, write("a", "x"), write("new", ""))).state()
    before = contents(root)
    for file in home.glob("snapshots/*/objects/??/*"):
        file.chmod(0o600)
        file.write_bytes(b"")
    with pytest.raises(UntildoneError, match="damaged"):
        workspace.undo(state)
    assert contents(root) == before


async def test_forgetting_a_run_frees_what_only_it_needs(root, home):
    def objects():
        return len(list(home.glob("snapshots/*/objects/??/*")))

    first, second = await Worked(root, write("a", "x")), await Worked(root, write("g", "y"))
    assert objects() == 4
    workspace.forget(first.outcome.run)
    assert objects() == 2 and workspace.undo(await second.state()) == ["g"]
    assert not workspace.has_snapshot(await first.state())
    assert workspace.has_snapshot(await second.state())
    (kept,) = workspace.forget(second.outcome.run)
    assert (kept / "g").read_text() == "y" and os.listdir(kept.parents[1]) == ["set-aside"]


@pytest.mark.parametrize("limit", ["MOST_FILES", "MOST_BYTES"])
async def test_large_workspace_stops_commands_until_it_is_ignored(root, home, monkeypatch, limit):
    monkeypatch.setattr(scan, limit, {"MOST_FILES": 30, "MOST_BYTES": 10**6}[limit])
    lay_out(root, {f"data/{n}": "x" * 50_000 for n in range(40)})
    assert (await Worked(root)).outcome.status == "answered"
    assert not list(home.glob("snapshots/*/objects"))
    assert (await Worked(root, write("a", ""))).outcome.status == "answered"
    checked = await Worked(root, until=Command("true"))
    assert "such as data" in checked.outcome.detail and not checked.model.requests
    worked = await Worked(root, shell("touch ran"))
    assert worked.outcome.status == "failed" and not (root / "ran").exists()
    (root / ".gitignore").write_text("data")
    assert (await checked.agent.resume(checked.outcome.run)).status == "passed"


async def test_workspace_that_a_command_makes_too_large_can_still_be_undone(root, monkeypatch):
    monkeypatch.setattr(scan, "MOST_FILES", 30)
    before = contents(root)
    worked = await Worked(root, shell("mkdir many; touch many/{1..40}; rm a"))
    workspace.undo(await worked.state())
    assert contents(root) == before
