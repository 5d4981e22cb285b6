"""Ways in which a user's file could be lost or changed, and is not."""

import errno
import itertools
import os
import random
import shutil
import subprocess

import pytest

from tests.support.repositories import repository
from tests.support.workspaces import Worked, contents, lay_out, shell, use_sandbox, write
from untildone import Agent, Command, workspace
from untildone.core import secrets
from untildone.core.errors import RunConflict, SetupError, UntildoneError
from untildone.testing import call
from untildone.workspace import scan, store

KEY = "sk-live-0123456789abcdef"
FILES = {".gitignore": "data/\n.env\nnode_modules\n", "a": "a\n", "d/b": "b\n"}
IGNORED = {".env": "SECRET=1\n", "data/1": "one", "data/deep/2": "two", "data/3": "three"}


@pytest.fixture
def root(tmp_path):
    return lay_out(repository(tmp_path / "work", FILES), IGNORED)


@pytest.fixture
def key():
    secrets.remember(KEY)


async def state_after(root, *steps, **options):
    return await (await Worked(root, *steps, **options)).state()


@pytest.mark.parametrize("limit", [None, "LARGEST_IGNORED", "MOST_IGNORED_FILES"])
async def test_ignored_folder_that_was_moved_comes_back_even_if_too_large_to_save(
    root, limit, monkeypatch
):
    if limit:
        monkeypatch.setattr(scan, limit, 2)
    before = contents(root)
    state = await state_after(root, shell("mv data sets"))
    moved = contents(root)
    assert state.outcome.notes == ()
    for _ in range(2):
        workspace.undo(state)
        assert contents(root) == before
        workspace.redo(state)
        assert contents(root) == moved


@pytest.mark.parametrize("command", ["git clean -fdxq", "echo X=2 > .env"])
async def test_change_to_ignored_files_is_listed_and_undone(root, command):
    before = contents(root)
    state = await state_after(root, shell(command))
    assert ".env" in [file.path for file in workspace.changed_files(state)]
    workspace.undo(state)
    assert contents(root) == before


async def test_what_was_removed_and_not_saved_is_named(root, monkeypatch):
    monkeypatch.setattr(scan, "LARGEST_IGNORED", 4)
    state = await state_after(lay_out(root, {"node_modules/x": ""}), shell("git clean -fdxq"))
    assert workspace.undo_plan(state).lost == ("data/3", "node_modules")
    assert [note.split()[3] for note in state.outcome.notes] == ["data/3", "node_modules"]
    assert workspace.undo(state) == [".env", "data/1", "data/deep/2"]


async def test_folder_that_stops_being_a_venv_is_not_taken_for_new(root):
    lay_out(root, {"env/pyvenv.cfg": "", "env/mine": "mine"})
    workspace.undo(await state_after(root, shell("rm env/pyvenv.cfg"), shell("touch x")))
    assert (root / "env/mine").read_text() == "mine"


async def test_file_that_the_user_made_during_a_call_is_listed_and_redo_brings_it_back(root):
    def slow() -> None:
        lay_out(root, {"notes/mine": "mine"})

    state = await state_after(root, call("slow"), write("a", "new"), tools=["files", slow])
    after, plan = contents(root), workspace.undo_plan(state)
    assert (plan.restored, plan.removed) == (("a",), ("notes/mine",))
    assert not workspace.can_redo(state)
    workspace.undo(state)
    assert workspace.undo_plan(state).token != plan.token and workspace.can_redo(state)
    (root / "a").write_text("later")
    with pytest.raises(RunConflict, match="yourself: a"):
        workspace.redo(state)
    assert workspace.redo(state, "overwrite") == ["a", "notes/mine"] and contents(root) == after


async def test_redo_brings_back_a_file_that_is_too_large_to_save(root, monkeypatch):
    monkeypatch.setattr(store, "LARGEST_FILE", 50)
    state = await state_after(root, shell("seq 99 > big"))
    after = contents(root)
    assert workspace.undo(state) == workspace.redo(state) == ["big"] and contents(root) == after


async def test_undo_takes_back_single_files_and_folders(root):
    state = await state_after(root, shell("echo 1 | tee a d/b; mkdir -p n/m; touch n/m/x"))
    assert workspace.undo(state, paths=["./n/m/x", "d/"]) == ["d/b", "n/m/x"]
    assert (root / "a").read_text() == "1\n" and not (root / "n").exists()
    with pytest.raises(SetupError, match=r"no change to undo in \.\./a"):
        workspace.undo(state, paths=["../a"])
    assert workspace.undo(state) == ["a"] and workspace.redo(state) == ["a", "d/b", "n/m/x"]


@pytest.mark.parametrize("name", ["a", ".env"])
async def test_users_version_between_two_of_the_runs_is_kept_and_named(root, name):
    mine = lambda: lay_out(root, {name: "mine"})  # noqa: E731
    state = await state_after(root, shell(f"echo 1 > {name}"), mine, shell(f"echo 2 > {name}"))
    (kept,) = workspace.forget(state.run)
    assert (kept / name).read_text() == "mine" and str(kept) in state.outcome.notes[0]


@pytest.mark.parametrize("glob", ["tests", "tests/*.sh"])
@pytest.mark.parametrize("when", ["between commands", "during a command"])
async def test_users_edit_of_a_protected_test_stays_under_bubblewrap(root, monkeypatch, glob, when):
    use_sandbox("bubblewrap", monkeypatch)
    lay_out(root, {"tests/t.sh": "false"})
    save = "echo true > new; mv new tests/t.sh"  # as an editor does
    if when == "between commands":
        steps = shell("true"), lambda: subprocess.run(save, shell=True, cwd=root)
        state = await state_after(root, *steps, protect=[glob], until=Command("sh tests/t.sh"))
    else:
        user = f"until [ -e up ]; do sleep 0.02; done; {save}; rm up"
        step = shell("touch up; while [ -e up ]; do sleep 0.02; done")
        with subprocess.Popen(["timeout", "60", "sh", "-c", user], cwd=root):
            state = await state_after(root, step, protect=[glob], until=Command("sh tests/t.sh"))
    assert state.outcome.status == "passed" and "you changed it" in state.outcome.notes[-1]
    assert workspace.undo(state) == [] and (root / "tests/t.sh").read_text() == "true\n"


async def test_key_is_neither_written_over_nor_shown_but_a_patch_is_exact(root, key):
    lay_out(root, {"conf": f"KEY={KEY}\nx=1\n"})
    steps = call("read_file", path="conf"), write("conf", "KEY=[key removed]\nx=2\n")
    worked = await Worked(root, *steps, call("edit_file", path="conf", old="x=1", new="x=3"))
    assert "Nothing was written" in worked.results[1]
    assert (root / "conf").read_text() == f"KEY={KEY}\nx=3\n"
    assert " KEY=[key removed]\n" in workspace.diff(await worked.state())
    assert KEY.encode() in workspace.patch(await worked.state())


@pytest.mark.parametrize(
    "word", ["placeholder", "not-needed", "lm-studio", "YOUR_API_KEY", "12345678"]
)
async def test_ordinary_word_is_no_key(root, key, word):
    secrets.remember(word)
    await Worked(root, write("a", f'{word}="Name"'))
    assert (root / "a").read_text() == f'{word}="Name"'


def test_key_is_hidden_wherever_the_pieces_of_a_text_end(key):
    chance, text = random.Random(0), f"sk-l {KEY}{KEY} s sk-live-01"
    for _ in range(200):
        ends = [0, *sorted(chance.sample(range(1, len(text)), chance.randint(1, 20))), len(text)]
        redactor = secrets.Redactor()
        shown = "".join(redactor.feed(text[a:b]) for a, b in itertools.pairwise(ends))
        assert shown + redactor.held == text.replace(KEY, "[key removed]")


async def test_listeners_get_no_key_that_is_split_over_deltas(key):
    from untildone.core.events import Delta
    from untildone.testing import ScriptedModel

    class Splitting(ScriptedModel):
        async def reply(self, request, emit):
            for piece in ("It is sk-live-01", "23456789abcdef, yes"):
                emit(Delta(piece))
            return await super().reply(request, lambda event: None)

    events = [event async for event in Agent(Splitting(["done"])).stream("go")]
    assert "".join(e.text for e in events if e.type == "delta") == "It is [key removed], yes"


@pytest.mark.parametrize("action", ["undo", "apply"])
async def test_disk_that_fills_at_any_write_leaves_the_files_whole_or_untouched(
    root, monkeypatch, action
):
    command = "echo 1 | tee a .env; rm -r d; mkdir n; touch n/x"
    fsync, start = os.fsync, contents(root)
    state = await state_after(root, shell(command), isolate=action == "apply")
    before = contents(root)
    for room in range(99):
        left = iter(range(room))

        def filling(descriptor, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", filling)
        try:
            getattr(workspace, action)(state)
            break
        except UntildoneError as error:
            assert "free space" in str(error) and contents(root) == before
    monkeypatch.setattr(os, "fsync", fsync)
    assert room > 3 and contents(root) != before
    workspace.undo(state)
    assert contents(root) == start


async def test_command_is_in_doubt_when_the_disk_fills_just_after_it(root, monkeypatch):
    keep = store.Store.keep

    def filling(self, name, value):
        if (root / "count").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        keep(self, name, value)

    with monkeypatch.context() as patched:
        patched.setattr(store.Store, "keep", filling)
        worked = await Worked(root, shell("echo ran >> count"))
    outcome = await worked.agent.resume(worked.outcome.run)
    assert (worked.outcome.status, outcome.reason) == ("failed", "in_doubt")
    assert (root / "count").read_text() == "ran\n"
    assert workspace.undo(await worked.state()) == ["count"]


async def test_git_applies_the_patch_of_any_bytes_and_names(root, tmp_path):
    lay_out(root, {"latin": b"caf\xe9\n", "binary": b"\0\1" * 99, "empty": "", "gone": b"\0"})
    twin = shutil.copytree(root, tmp_path / "twin")
    command = r"""
        printf '\xe9t\xe9\n\033[2J' >> latin; printf '\xff' >> binary; rm empty gone; touch blank
        printf '\0' > new; echo x | tee 'ü "q"' $'tab\there' 'with space'; chmod +x a; ln -sf a d/b
    """
    patch = workspace.patch(await state_after(root, shell(command)))
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=twin, check=True)
    assert contents(twin) == contents(root)


async def test_only_the_first_and_last_version_of_a_large_file_stay(root, home):
    rewrite = "head -c 200000 /dev/urandom > big"
    subprocess.run(rewrite, shell=True, cwd=root)
    before = contents(root)
    state = await state_after(root, *(shell(f"{rewrite} # {n}") for n in range(5)))
    assert sum(p.stat().st_size > 100_000 for p in home.glob("snapshots/*/objects/??/*")) == 2
    workspace.undo(state)
    assert contents(root) == before


async def test_change_to_a_long_settled_file_is_seen_though_it_keeps_size_and_time(
    root, monkeypatch
):
    monkeypatch.setattr(store, "_SETTLED_NANOSECONDS", 20_000_000)
    before, hide = contents(root), "cp -p d/b t; echo c > d/b; touch -r t d/b; rm t"
    steps = shell("sleep 0.05"), shell(f"{hide}; sleep 0.05"), shell("mv data/deep d; sleep 0.05")
    assert workspace.undo(await state_after(root, *steps)) == ["d/b", "d/deep/2", "data/deep/2"]
    assert contents(root) == before
