"""A run in its own copy, and the ways in which its work reaches the user."""

import asyncio
import os
import shutil
import venv
from pathlib import Path

import pytest

from tests.support.needs import need
from tests.support.repositories import git, repository
from tests.support.workspaces import SANDBOXES, Worked, contents, lay_out, shell, use_sandbox, write
from untildone import Command, workspace
from untildone.core.errors import RunConflict, SetupError
from untildone.core.permissions import Permissions
from untildone.runtime import Runtime
from untildone.sandbox import run_command
from untildone.testing import call
from untildone.workspace import scan
from untildone.workspace.copies import make_copy

LINES = "".join(f"line {number}\n" for number in range(20))
FILES = {"a": LINES, "b": "b\n", "d/e": "e\n", ".gitignore": ".env\n*.log\n", ".env": "SECRET=1\n"}


@pytest.fixture(params=SANDBOXES)
def sandbox(request, monkeypatch):
    return use_sandbox(request.param, monkeypatch)


@pytest.fixture
def root(tmp_path):
    return lay_out(tmp_path / "work", FILES)


def edit(path, old, new):
    return call("edit_file", path=path, old=old, new=new)


async def isolated(root, *steps, **options):
    return await (await Worked(root, *steps, isolate=True, **options)).state()


async def test_work_stays_in_the_copy_until_it_is_applied_and_that_can_be_undone(root, sandbox):
    before = contents(root)
    steps = shell("cat .env > seen; rm -r d; chmod +x b; ln -s b link"), write("n/ew", "x")
    state = await isolated(root, *steps)
    assert contents(root) == before and workspace.is_unapplied(state)
    assert f"untildone apply {state.run}" in state.outcome.notes[-1]
    assert "+SECRET=1\n" in workspace.diff(state) and workspace.undo(state) == []

    assert workspace.apply(state) == ["b", "d/e", "link", "n/ew", "seen"]
    assert (applied := contents(root)) == contents(state.copy.workspace)
    assert workspace.apply(state) == [] and not workspace.is_unapplied(state)
    workspace.undo(state)
    assert contents(root) == before and workspace.is_unapplied(state)
    workspace.redo(state)
    assert contents(root) == applied and not workspace.is_unapplied(state)


async def test_apply_merges_both_sides_edits_whatever_the_encoding(root):
    old = LINES.replace("\n", " é\r\n").encode("latin-1")
    state = await isolated(lay_out(root, {"a": old}), edit("a", "line 2", "theirs"))
    mine = old.replace(b"line 15", b"mine")
    lay_out(root, {"a": mine})
    workspace.apply(state)
    assert (root / "a").read_bytes() == mine.replace(b"line 2", b"theirs")
    workspace.undo(state)
    assert (root / "a").read_bytes() == mine


@pytest.mark.parametrize(
    ("worker", "user", "named"),
    [
        ("echo 1 > b", "echo 2 > b", "b"),
        ("rm b", "echo 2 > b", "b"),
        ("echo 1 > b", "rm b", "b"),
        ("echo 1 > new", "echo 2 > new", "new"),
        ("mkdir new; touch new/x", "touch new", "new, new/x"),
        ("rm -r d; touch d", "touch d/mine", "d"),
        ("touch d/x", "rm -r d; ln -s .. d", "d/x"),
    ],
)
async def test_conflict_is_named_and_nothing_is_applied(root, worker, user, named):
    state = await isolated(root, shell(f"{worker}; touch other"))
    await (await asyncio.create_subprocess_shell(user, cwd=root)).wait()
    before = contents(root)
    with pytest.raises(RunConflict, match=rf"too: {named}\. "):
        workspace.apply(state)
    assert contents(root) == before


async def test_ignored_file_that_both_wrote_is_no_conflict_and_stays_the_users(root):
    state = await isolated(root, shell("echo theirs | tee test.log b"))
    (root / "test.log").write_text("mine")
    assert workspace.apply(state) == ["b"] and (root / "test.log").read_text() == "mine"


async def test_resumed_run_keeps_its_copy_and_a_second_apply_brings_what_is_new(root):
    steps = edit("a", "line 2\n", "one\n"), "done", edit("a", "one\n", "two\n")
    worked = await Worked(root, *steps, isolate=True)
    workspace.apply(await worked.state())
    await worked.agent.resume(worked.outcome.run, "more")
    assert workspace.is_unapplied(await worked.state())
    workspace.apply(await worked.state())
    assert (root / "a").read_text() == LINES.replace("line 2\n", "two\n")
    workspace.undo(await worked.state())
    assert (root / "a").read_text() == LINES


@pytest.mark.parametrize("then", ["nothing", "a check", "a write"])
async def test_what_the_user_changes_in_the_copy_is_applied_too(root, then):
    check = {"until": Command("grep fixed b")} if then == "a check" else {}
    worked = await Worked(root, "done", write("b", "fixed\n"), isolate=True, **check)
    lay_out(Path((await worked.state()).copy.workspace), {"b": "fixed by me\n", "mine": "mine"})
    if then != "nothing":
        await worked.agent.resume(worked.outcome.run, "I fixed it in the copy")
    state = await worked.state()
    assert workspace.is_unapplied(state) and workspace.apply(state) == ["b", "mine"]
    assert contents(root) == contents(state.copy.workspace)


async def test_copy_that_was_removed_by_hand_deletes_nothing_of_the_users(root):
    state = await isolated(root, write("b", "new"))
    shutil.rmtree(state.copy.workspace)
    assert workspace.apply(state) == ["b"]


async def test_run_in_place_has_nothing_to_apply(root):
    with pytest.raises(SetupError, match="--isolate"):
        workspace.apply(await (await Worked(root, write("b", ""))).state())


async def test_child_has_its_own_copy_of_its_parents_and_forgetting_removes_both(root, home):
    child = Worked(root, shell("cat b > seen"), isolate=True).agent.as_tool("helper")
    steps = write("b", "parent's"), call("helper", task="x")
    parent = await isolated(root, *steps, tools=["files", child])
    (summary,) = await Runtime().journal.runs(parent=parent.run)
    state = await Runtime().state(summary.run)
    assert [file.path for file in workspace.changed_files(state)] == ["seen"]
    assert workspace.apply(state) == ["seen"] and not (root / "seen").exists()
    assert workspace.apply(parent) == ["b", "seen"] and (root / "seen").read_text() == "parent's"
    workspace.forget(parent.run)
    assert os.listdir(home / "copies") == []


async def test_branch_gets_what_passed_and_the_users_files_index_and_head_stay(root):
    lay_out(repository(root, {}), {"b": "uncommitted\n", "staged": ""})
    git(root, "add", "staged")
    before = git(root, "status", "--porcelain", "--branch")
    steps = shell("echo 1 > 'n w'; rm d/e; chmod +x a; touch x.log; echo > .env")
    state = await isolated(root, steps, branch="fix", until=Command("test -x a"))
    assert state.outcome.notes == (
        "The work is on the branch fix.",
        "Its first commit holds what you had not committed: b, staged.",
    )
    assert git(root, "status", "--porcelain", "--branch") == before
    assert (
        git(root, "show", "--name-status", "--format=%s", "fix") == "go\n\nM\ta\nD\td/e\nA\tn w\n"
    )
    assert git(root, "diff", "--name-only", "main", "fix~") == "b\nstaged\n"
    assert workspace.commit_to_branch(state, "fix") == git(root, "rev-parse", "fix").strip()
    assert not workspace.is_unapplied(state)


async def test_branch_of_a_folder_in_a_repository_and_none_without_a_pass(root):
    repository(root, {})
    await isolated(root / "d", write("e", "new"), branch="inner")
    assert git(root, "diff", "--name-only", "main", "inner") == "d/e\n"
    unmet = await isolated(root, write("b", ""), branch="unmet", until=Command("false"))
    assert "did not pass" in unmet.outcome.notes[0] and "unmet" not in git(root, "branch")


@pytest.mark.parametrize(
    ("name", "why"), [("main", "already"), ("a..b", "no name"), ("-x", "no name")]
)
async def test_branch_that_cannot_be_made_costs_nothing(root, name, why):
    assert "no git repository" in (await Worked(root, branch="fix")).outcome.detail
    worked = await Worked(repository(root, {}), branch=name)
    assert why in worked.outcome.detail and not worked.model.requests


def with_venv(root, place, how):
    """A project whose package is installed as editable, as pip's two ways do it."""
    lay_out(root, {"src/pkg/__init__.py": "VALUE = 'user'\n"})
    venv.create(place, symlinks=True)
    (site,) = place.glob("lib/*/site-packages")
    finder = f"""
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        place = {{'pkg': '{root}/src/pkg'}}.get(name)
        return place and importlib.util.spec_from_file_location(name, place + '/__init__.py')
sys.meta_path.append(Finder)
"""
    files = {
        "__editable__.pkg.pth": "import __editable___pkg_finder",
        "__editable___pkg_finder.py": finder,
    }
    lay_out(
        site, {"dependency.py": "", **(files if how == "finder" else {"_pkg.pth": f"{root}/src"})}
    )
    script = f"#!{place}/bin/python\nimport dependency, pkg\nassert pkg.VALUE == 'worker'\n"
    lay_out(place, {"bin/check": script}).joinpath("bin/check").chmod(0o755)
    return site


@pytest.mark.parametrize(
    "sandbox", [*SANDBOXES, pytest.param("none", marks=pytest.mark.slow)], indirect=True
)
@pytest.mark.parametrize(
    ("how", "where"), [("path", ".venv"), ("finder", ".venv"), ("finder", "../venv")]
)
async def test_editable_install_leads_to_the_workers_code(root, sandbox, how, where, monkeypatch):
    place = Path(os.path.normpath(root / where))
    with_venv(root, place, how)
    monkeypatch.setenv("PATH", f"{place}/bin:{os.environ['PATH']}")
    check = Command("check" + " && .venv/bin/check" * (where == ".venv"))
    change = write("src/pkg/__init__.py", "VALUE = 'worker'\n")
    assert (await isolated(root, change, until=check)).outcome.status == "passed"
    lay_out(root, {"src/pkg/__init__.py": "VALUE = 'worker'\n"})
    broken = write("src/pkg/__init__.py", "VALUE = 'broken'\n")
    assert (await isolated(root, broken, until=check)).outcome.status == "unmet"


async def test_linked_package_in_node_modules_is_the_workers(root, sandbox):
    need(shutil.which("node"), "node is not installed")
    lay_out(root, {"lib/index.js": "exports.v = 1", "node_modules/dep/index.js": "exports.v = 2"})
    (root / "node_modules/@us").mkdir()
    (root / "node_modules/@us/lib").symlink_to("../../lib")
    check = Command("""node -e 'process.exit(require("dep").v - require("@us/lib").v)'""")
    state = await isolated(root, write("lib/index.js", "exports.v = 2"), until=check)
    assert state.outcome.status == "passed"


async def test_shared_folders_stay_the_users_as_they_are(root, sandbox, monkeypatch):
    monkeypatch.setattr(scan, "MOST_IGNORED_FILES", 2)
    lay_out(
        root,
        {
            ".gitignore": "data",
            "node_modules/x/y": "dep\n",
            **{f"data/{n}": "row\n" for n in "123"},
        },
    )
    before = contents(root)
    change = shell("echo new | tee node_modules/x/y data/1; rm -rf node_modules/x data/2")
    check = Command("cat node_modules/x/y data/1 data/2 | tr -d '\\n' | grep -x deprowrow")
    worked = await Worked(root, change, write("node_modules/z", ""), isolate=True, until=check)
    assert worked.outcome.status == "passed" and "is shared" in worked.results[-1]
    assert workspace.apply(await worked.state()) == [] and contents(root) == before


async def test_copy_of_a_copy_in_the_data_folder_runs_its_own_code(root, home, sandbox):
    with_venv(repository(root, {".gitignore": ".venv"}), root / ".venv", "path")
    first = make_copy(Permissions(str(root)), home / "copies/one")
    lay_out(Path(first.workspace), {"src/pkg/__init__.py": "VALUE = 'worker'\n"})
    second = make_copy(first, home / "copies/two")
    shutil.rmtree(first.workspace)
    ran = await run_command(".venv/bin/check && git status --short", second, timeout=60)
    assert (ran.code, ran.output) == (0, "?? src/\n")


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("where", ["hidden", "../beside/hidden"])
async def test_private_folder_is_out_of_reach(root, home, sandbox, isolate, where):
    hidden = lay_out(Path(os.path.normpath(root / where)), {"test": "the answer"})
    tries = shell(f"cat {hidden}/test {where}/test; echo x > {where}/test; mkdir -p {where}/x")
    worked = Worked(
        root,
        tries,
        call("read_file", path=f"{where}/test"),
        isolate=isolate,
        allow_read=[root.parent],
    )
    worked.agent._live = worked.agent._live.permitting(private=(str(hidden),))
    state = await (await worked).state()
    assert not any("the answer" in result for result in worked.results)
    assert not any("hidden" in file.path for file in workspace.changed_files(state))
    workspace.apply(state) if isolate else workspace.undo(state)
    assert os.listdir(hidden) == ["test"] and (hidden / "test").read_text() == "the answer"
    assert not any(b"the answer" in p.read_bytes() for p in home.glob("copies/**/test"))


def layout(kind, main):
    """Another workspace whose git data lies in, or is borrowed from, this repository."""
    other = main.parent / "other"
    match kind:
        case "plain":
            return main
        case "folder":
            (main / "b").write_text("changed outside")
            return main / "d"
        case "worktree":
            git(main, "worktree", "add", "-q", other)
        case "folder of a worktree":
            git(main, "worktree", "add", "-q", other)
            return other / "d"
        case "separate":
            git(main, "clone", "-q", "--separate-git-dir", main.parent / "data", main, other)
        case "borrowing":
            git(main, "clone", "-q", "--shared", main, other)
        case "submodule":
            git(repository(other, {"x": ""}), "submodule", "add", "-q", main, "inner")
            return other / "inner"
    return other


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(
    "kind",
    ["plain", "folder", "worktree"]
    + [
        pytest.param(k, marks=pytest.mark.slow)
        for k in ("folder of a worktree", "separate", "borrowing", "submodule")
    ],
)
async def test_git_reads_but_cannot_write_in_every_layout(root, sandbox, kind, isolate):
    folder = layout(kind, repository(root, {"d/f": "f\n"}))
    name = "f" if "folder" in kind else "d/f"
    steps = [
        write(name, "new\n"),
        shell("git status --short 2>/dev/null"),
        shell("git diff"),
        shell("git log --format=%s"),
        shell("git -c user.name=W -c user.email=w@example.com commit -qam Second"),
    ]
    worked = await Worked(folder, *steps, isolate=isolate, until=Command("git diff --check"))
    _, status, diff, log, _ = worked.results
    assert set(status.splitlines()) - {" M ../b"} == {f" M {name}"}
    assert "-f\n+new" in diff and "First commit" in log and worked.outcome.status == "passed"
    assert "Second" not in git(folder, "log", "--all")


async def test_three_runs_work_at_once_while_the_user_edits_and_switches_branch(root):
    repository(root, {})
    arrived, switched = asyncio.Semaphore(0), asyncio.Event()

    async def wait() -> None:
        arrived.release()
        await switched.wait()

    def work(number):
        steps = call("wait"), shell(f"sed -i 's/line {number}$/run/' a; git status -sb")
        return asyncio.ensure_future(Worked(root, *steps, tools=["shell", wait], isolate=True))

    runs = [work(number) for number in (2, 10, 18)]
    for _ in runs:
        await arrived.acquire()
    git(root, "switch", "-qc", "other")
    git(lay_out(root, {"b": "committed"}), "commit", "-qam", "Mine")
    lay_out(root, {"a": (mine := LINES.replace("line 18", "mine")), "new": "mine"})
    switched.set()
    first, second, third = await asyncio.gather(*runs)

    assert first.results[-1] == "## main\n M a" and (root / "a").read_text() == mine
    assert workspace.apply(await first.state()) == workspace.apply(await second.state()) == ["a"]
    with pytest.raises(RunConflict, match="too: a"):
        workspace.apply(await third.state())
    assert (root / "a").read_text() == mine.replace("line 2\n", "run\n").replace("line 10", "run")
    assert git(root, "status", "-sb") == "## other\n M a\n?? new\n"


async def test_second_run_in_the_same_folder_is_told_of_the_first(root):
    working, over = asyncio.Event(), asyncio.Event()

    async def wait() -> None:
        working.set()
        await over.wait()

    first = asyncio.ensure_future(Worked(root, call("wait"), tools=["files", wait]))
    await working.wait()
    second, apart = await Worked(root), await Worked(root, isolate=True)
    over.set()
    assert second.outcome.notes[0].startswith(f"Run {(await first).outcome.run} works in this")
    assert apart.outcome.notes == (await Worked(root)).outcome.notes == ()


async def test_home_folder_as_the_workspace_gets_a_warning_before_any_request(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    seen = [
        event.type + getattr(event, "label", "") async for event in Worked(root).agent.stream("go")
    ]
    warning = next(place for place, text in enumerate(seen) if "all of your files" in text)
    assert warning < seen.index("replied")


def test_seatbelt_rules_spell_a_path_in_utf8_and_leave_a_copy_open():
    from untildone.sandbox.grants import Grants
    from untildone.sandbox.nono import seatbelt_rules

    copy = Path("/données/copy")
    *_, frozen, private = seatbelt_rules(
        Grants(copy, [], [copy], [copy.parent], [copy / 'a"b'], [], False)
    )
    assert frozen.endswith('(subpath "/données/copy/a\\"b"))')
    assert '(subpath "/données") (require-not (subpath "/données/copy"))' in private
