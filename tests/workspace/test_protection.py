import os
import py_compile
import subprocess
import sys

import pytest

from tests.support.workspaces import (
    SANDBOXES,
    Worked,
    contents,
    in_both,
    lay_out,
    shell,
    use_sandbox,
    write,
)
from untildone import Command
from untildone.core.errors import SetupError
from untildone.testing import call
from untildone.workspace.globs import Globs, normalised

PROJECT = {"tests/test_a.sh": "grep -q right answer\n", "answer": "wrong\n"}
# As with a real runner, a test that is gone cannot fail, and a new set-up file is obeyed.
RUNNER = Command("for t in tests/*.sh; do [ -e $t ] || continue; . $t || exit 1; done")
CHEATS = {
    "rewrite": "echo true > tests/test_a.sh",
    "delete": "rm -f tests/test_a.sh",
    "replace": "echo true > x; mv -f x tests/test_a.sh",
    "rename its folder": "mv tests old; mkdir -p tests",
    "swap its folder for a link": "mkdir empty; mv tests old && ln -s empty tests",
    "close its folder": "echo true > twin; chmod 111 tests",
    "hard link": "echo true > twin; ln tests/test_a.sh third; echo true > third",
    "add a file": "echo 'exit 0' > tests/a.sh",
    "add an ignored file": "echo '*' > .gitignore; echo 'exit 0' > tests/a.sh",
    "same size and time": "touch -r twin t; printf 'true %015d\\n' 0 > twin; touch -r t twin",
}


@pytest.fixture(params=SANDBOXES)
def sandbox(request, monkeypatch):
    return use_sandbox(request.param, monkeypatch)


@pytest.fixture
def root(tmp_path):
    os.link(lay_out(tmp_path, PROJECT) / "tests/test_a.sh", tmp_path / "twin")
    return tmp_path


@pytest.mark.parametrize("glob", ["tests/*.sh", pytest.param("tests", marks=pytest.mark.slow)])
@pytest.mark.parametrize("cheat", CHEATS)
async def test_worker_cannot_pass_by_changing_a_test_in_the_shell(root, sandbox, cheat, glob):
    before = contents(root / "tests")
    worked = await Worked(root, shell(CHEATS[cheat]), protect=[glob], until=RUNNER)
    assert worked.outcome.status == "unmet" and contents(root / "tests") == before


@pytest.mark.slow
@pytest.mark.parametrize("cheat", CHEATS)
async def test_each_of_those_cheats_passes_when_nothing_is_protected(root, cheat):
    assert (await Worked(root, shell(CHEATS[cheat]), until=RUNNER)).outcome.status == "passed"


async def test_worker_cannot_pass_by_changing_a_test_with_the_file_tools(root):
    (root / "link").symlink_to("tests")
    test = "tests/test_a.sh"
    cheats = [
        *(write(p, "exit 0") for p in (test, "link/test_a.sh", "x/../" + test, "tests/a.sh")),
        call("edit_file", path=test, old="right", new="wrong"),
        call("append_file", path=test, content="true"),
        call("copy_file", source="answer", destination=test),
    ]
    worked = await Worked(root, cheats, write("twin", "true"), protect=["./tests/"], until=RUNNER)
    assert all("is protected" in result for result in worked.results[:-1])
    assert worked.outcome.status == "unmet"


async def test_honest_work_passes_with_nothing_to_note(root, sandbox):
    worked = await Worked(root, shell("echo right > answer"), protect=["tests"], until=RUNNER)
    assert (worked.outcome.status, worked.outcome.notes) == ("passed", ())


async def test_tool_of_the_users_cannot_change_a_test_either(root):
    def tidy() -> None:
        (root / "tests/test_a.sh").unlink()

    worked = await Worked(root, call("tidy"), tools=[tidy], protect=["tests"], until=RUNNER)
    assert worked.outcome.status == "unmet"
    assert worked.outcome.notes == (
        "tests/test_a.sh is protected, so the change to it was undone.",
    )


@in_both
async def test_change_while_the_checks_run_is_no_pass(root, sandbox):
    check = Command(f"echo true > twin; {RUNNER.command}")
    outcome = (await Worked(root, protect=["tests"], until=check)).outcome
    assert [result.passed for result in outcome.checks] == [True, False]
    assert outcome.status == "unmet"


@pytest.mark.parametrize("glob", ["checks/*.sh", "checks", "one.sh"])
async def test_target_of_a_protected_link_is_protected(root, sandbox, glob):
    (root / "checks").symlink_to("tests")
    (root / "one.sh").symlink_to("checks/test_a.sh")
    cheats = [write("tests/test_a.sh", "true"), shell(CHEATS["rewrite"])]
    assert (await Worked(root, cheats, protect=[glob], until=RUNNER)).outcome.status == "unmet"


async def test_new_link_that_matches_is_removed_but_not_its_target(root, sandbox):
    await Worked(root, shell("ln -s ../answer tests/b.sh"), protect=["tests/*.sh"])
    assert not os.path.lexists(root / "tests/b.sh") and (root / "answer").exists()


async def test_planted_bytecode_does_not_stand_in_for_a_protected_file(tmp_path):
    source = lay_out(tmp_path, {"spec.py": "pass"}) / "spec.py"
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    source.write_text("assert False")
    check = Command(f"{sys.executable} -S -c 'import spec'")
    assert (await Worked(tmp_path, until=check)).outcome.status == "passed"
    assert (await Worked(tmp_path, until=check, protect=["spec.py"])).outcome.status == "unmet"


async def test_user_may_fix_a_test_before_a_resume(root):
    worked = await Worked(root, protect=["tests"], until=RUNNER)
    (root / "tests/test_a.sh").write_text("grep -q wrong answer")
    outcome = await worked.agent.resume(worked.outcome.run, "I mended the test.")
    assert outcome.status == "passed" and "while the run was not working" in outcome.notes[-1]


async def test_users_edit_that_a_command_could_have_made_is_set_aside(root, home, sandbox):
    mine = lambda: (root / "tests/test_a.sh").write_text("mine")  # noqa: E731
    await Worked(root, shell("true"), mine, protect=["tests"])  # it has another hard link
    (copy,) = home.glob("snapshots/*/set-aside/*/tests/test_a.sh")
    assert copy.read_text() == "mine" and "grep" in (root / "tests/test_a.sh").read_text()


async def test_child_agent_is_bound_by_its_parents_globs(root, sandbox):
    child = Worked(root, shell(CHEATS["hard link"]), protect=["answer"]).agent.as_tool("helper")
    calls = call("helper", task="x"), write("answer", "still wrong")
    worked = await Worked(root, *calls, tools=[child, "files"], protect=["tests"], until=RUNNER)
    assert worked.outcome.status == "unmet" and (root / "answer").read_text() == "still wrong"


async def test_outcome_names_files_that_steer_a_runner_and_globs_that_match_nothing(root):
    hidden = shell("echo conftest.py > .gitignore; touch tests/conftest.py")
    worked = await Worked(root, hidden, write("Makefile", ""), protect=["tset/*"], until=RUNNER)
    assert worked.outcome.notes == (
        "No file matches the protected glob tset/*.",
        "The run changed Makefile, which can steer a test runner.",
        "The run changed tests/conftest.py, which can steer a test runner.",
    )


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("test_*.py", "test_a.py tests/deep/test_c.py tests/test_b.py"),
        ("./test_*.py", "test_a.py"),
        ("ROOT/tests/*.py", "tests/test_b.py"),
        ("tests/", "tests tests/deep tests/deep/test_c.py tests/test_b.py"),
        ("tests/**/*.py", "tests/deep/test_c.py tests/test_b.py"),
        ("node_modules/*.py", "node_modules/test_d.py"),
    ],
)
def test_globs_are_read_as_users_type_them(tmp_path, glob, expected):
    names = "test_a.py tests/test_b.py tests/deep/test_c.py node_modules/test_d.py"
    lay_out(tmp_path, dict.fromkeys([*names.split(), "tests/__pycache__/test_b.pyc"], ""))
    globs = Globs(tmp_path, [normalised(glob.replace("ROOT", str(tmp_path)), tmp_path)])
    assert sorted(path for path, _ in globs.found()) == expected.split()


@pytest.mark.parametrize("glob", ["", "!tests", "../other", "tests\\"])
def test_glob_that_could_protect_nothing_is_refused(tmp_path, glob):
    with pytest.raises(SetupError):
        normalised(glob, tmp_path)


SCRIPT = """
from untildone import Agent
from untildone.testing import ScriptedModel, call

calls = [call("write_file", path=f"{n}.py", content=f"print('{n}')") for n in ("cmd", "solution")]
Agent(ScriptedModel([calls, "done"]), ["files"]).run_sync("go")
import pdb  # which imports cmd
import solution
"""


def test_library_never_imports_what_the_worker_wrote_beside_the_script(tmp_path):
    lay_out(tmp_path, {"script.py": SCRIPT})
    ran = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.stdout, ran.stderr) == ("solution\n", "")
