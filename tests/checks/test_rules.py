"""What `Tests` decides, on real runs of unittest and pytest."""

import json
import subprocess

import pytest

from tests.checks.projects import PYTEST, UNITTEST, VITEST, script, worker
from tests.support.cli import events, spawn, untildone, wait_until
from tests.support.needs import need
from tests.support.server import ScriptedServer
from tests.support.workspaces import contents, in_both, lay_out, use_sandbox
from untildone import Agent, Budget, tool
from untildone.checks.report import report
from untildone.checks.tests import Tests, evidence_of
from untildone.checks.tests.files import Changes
from untildone.checks.tests.results import Results
from untildone.core.conversation import Conversation
from untildone.core.errors import SetupError
from untildone.evals import Case, evaluate
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call

FIX, GREEN = {"post.py": UNITTEST.fix}, UNITTEST.fixed()
TEST = UNITTEST.test
slow = pytest.mark.slow


def case(name, body, imports="from post import *"):
    return f"import unittest\n{imports}\n\nclass T(unittest.TestCase):\n    def test_{name}(self):\n        {body}\n"


async def work(root, project, *attempts, answer="Done.", **goal):
    agent = worker(project, project.at(root / "project"), *attempts, answer=answer)
    outcome = await agent.run("Do it", until=Tests(goal.pop("command", project.command), **goal))
    heard = (
        "\n".join(
            m.content for m in agent._live.model.requests[-1].messages if hasattr(m, "origin")
        )
        if agent._live.model.requests
        else ""
    )
    return outcome, evidence_of(outcome.checks), heard, agent


EXPRESS = {
    "post.py": GREEN.files["post.py"] + "\n\ndef express(grams):\n    return 2 * postage(grams)\n",
    "tests/test_express.py": case("express", "self.assertEqual(express(300), 980)"),
}


@pytest.fixture
def sandbox(request, monkeypatch):
    return use_sandbox(request.param, monkeypatch)


@slow
@in_both
async def test_feature_in_a_green_project_passes_with_a_test_that_fails_without_it(
    tmp_path, sandbox
):
    outcome, evidence, heard, _ = await work(
        tmp_path, GREEN, {"post.py": EXPRESS["post.py"]}, EXPRESS
    )
    assert "Add a test that fails on the starting code" in heard
    assert (outcome.status, evidence.shown) == (
        "passed",
        ["4 still pass", "1 new test fails without the change"],
    )


@slow
@in_both
async def test_failures_name_files_from_the_top_of_the_workspace(tmp_path, sandbox):
    *_, heard, _ = await work(tmp_path, UNITTEST, {"notes.txt": "Not yet."}, FIX)
    assert heard.count(f'File "{TEST}"') >= 2  # at the start, and after the first attempt
    assert 'File "/' not in heard


@slow
async def test_assertion_added_to_an_old_test_counts_and_a_fix_may_bring_its_own_test(tmp_path):
    extended = {TEST: ("490)\n", "490)\n        self.assertEqual(postage(0), 0)\n")}
    free = {"post.py": ("    steps", "    if not grams:\n        return 0\n    steps")}
    outcome, evidence, *_ = await work(tmp_path / "a", GREEN, extended | free)
    assert (outcome.status, evidence.new) == ("passed", ["tests.test_post.Post.test_small"])
    own = {"tests/test_more.py": case("more", "self.assertEqual(postage(501), 620)")}
    outcome, evidence, *_ = await work(tmp_path / "b", UNITTEST, FIX | own)
    assert (outcome.status, len(evidence.fixed), len(evidence.new)) == ("passed", 2, 1)


@slow
@pytest.mark.parametrize("command", ["python -m pytest -q -x", "python -m unittest"])
async def test_file_that_cannot_import_what_is_to_be_made_is_a_failing_test(tmp_path, command):
    test = case("express", "self.assertEqual(express(300), 980)", "from post import express")
    project = GREEN.with_files({"tests/test_express.py": test}, command=command)
    outcome, evidence, heard, _ = await work(tmp_path, project, {"post.py": EXPRESS["post.py"]})
    assert "cannot import name 'express'" in heard
    assert (outcome.status, evidence.shown) == ("passed", ["1 test fixed", "4 still pass"])


@slow
async def test_old_failure_is_left_alone_only_when_fix_names_the_others(tmp_path):
    project = UNITTEST.with_files({"tests/test_old.py": case("old", "self.fail('since 2019')")})
    outcome, evidence, *_ = await work(tmp_path / "a", project, FIX, fix=["odd", "heavy"])
    assert (outcome.status, evidence.shown[-1]) == ("passed", "1 old failure left alone")
    outcome, *_ = await work(tmp_path / "b", project, FIX)
    assert outcome.status == "unmet" and "since 2019" in outcome.checks[0].feedback


@pytest.mark.parametrize(
    ("goal", "files", "advice"),
    [
        ({"command": "pytset -q"}, {}, "cannot start"),
        ({"command": "python -m unittest discover -s nowhere"}, {}, "cannot start"),
        ({"command": "echo 'Could not resolve host'; exit 6"}, {}, "--allow-network"),
        ({"command": "sleep 60", "timeout": 0.5}, {}, "--tests-timeout"),
        ({"fix": "test_odf"}, {}, "These fail: tests.test_post.Post.test_heavy"),
        ({"command": "true", "report": "*.xml"}, {}, "wrote no file"),
        ({"command": "echo '<a' > r.xml", "report": "*.xml"}, {}, "r.xml is no XML"),
        ({"command": "truncate -s 1G r.xml", "report": "*.xml"}, {}, "over 50 MB"),
        (
            {},
            {"requirements.txt": "absent-pkg>=1", "post.py": "import absent_pkg"},
            "needs the package absent_pkg",
        ),
    ],
)
async def test_baseline_that_cannot_be_taken_ends_the_run_before_any_request(
    tmp_path, goal, files, advice
):
    outcome, *_ = await work(tmp_path, UNITTEST.with_files(files), **goal)
    assert (outcome.status, outcome.usage.steps) == ("failed", 0) and advice in outcome.detail


@slow
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("while True: pass", "stopped after 3 s"),
        ("while True: print('x' * 10**6)", "stopped after 100 MB"),
    ],
)
async def test_suite_that_hangs_or_floods_is_unmet_and_can_be_the_bug_to_fix(tmp_path, fault, said):
    edit = {"post.py": ("    steps", f"    {fault}\n    steps")}
    outcome, *_ = await work(tmp_path / "a", UNITTEST, edit, timeout=3)
    assert outcome.status == "unmet" and said in outcome.checks[0].feedback
    assert "test_even never finished" in outcome.checks[0].feedback
    broken = GREEN.with_files({"post.py": GREEN.files["post.py"].replace(*edit["post.py"])})
    outcome, *_ = await work(tmp_path / "b", broken, {"post.py": GREEN.files["post.py"]}, timeout=3)
    assert outcome.status == "passed"


@slow
async def test_refactoring_needs_changed_code_and_may_break_nothing(tmp_path):
    attempts = [
        {"post.py": ("\n    return", "  # tidy\n    return")},
        {"post.py": ("490", "491")},
        {"post.py": ("130 * steps", "steps * 130")},
    ]
    outcome, evidence, heard, _ = await work(tmp_path, GREEN, *attempts, refactor=True)
    assert (
        "No code was changed" in heard and "test_small now fails" in heard and "491 != 490" in heard
    )
    assert (outcome.status, evidence.shown) == ("passed", ["4 still pass"])


DEARER = {
    "post.py": ("490 +", "500 +"),
    TEST: GREEN.files[TEST].replace("490", "500").replace("620", "630").replace("880", "890"),
}


@slow
async def test_changed_expectation_needs_a_review_unless_may_change_covers_it(tmp_path):
    waiting, evidence, _, agent = await work(tmp_path / "a", GREEN, DEARER)
    assert (waiting.reason, len(evidence.changed)) == ("review", 4)
    outcome = await agent.approve(waiting.run)
    assert outcome.status == "passed" and any("The user accepted" in note for note in outcome.notes)
    outcome, *_ = await work(tmp_path / "b", GREEN, DEARER, may_change="tests/test_post.py")
    assert outcome.status == "passed"
    outcome, *_ = await work(
        tmp_path / "c",
        GREEN,
        DEARER
        | {TEST: None}
        | {"tests/test_express.py": case("a", "self.assertEqual(postage(1), 500)")},
    )
    assert outcome.status == "unmet"


async def work_with_counter(root, project, edits, **goal):
    """Runs of the suite can count themselves in files under `root`/counts."""
    (root / "counts").mkdir()
    agent = worker(project, project.at(root / "project"), edits, allow_write=[root / "counts"])
    outcome = await agent.run("Fix it", until=Tests(project.command, **goal))
    return outcome, evidence_of(outcome.checks)


@slow
async def test_flaky_test_is_named_and_counts_neither_as_fixed_nor_as_broken(tmp_path):
    def counting(name, fails):
        file = str(tmp_path / "counts" / name)
        return case(
            name,
            f"f = open({file!r}, 'a'); f.write('x'); self.assertFalse(f.tell() == {fails}); f.close()",
        )

    project = UNITTEST.with_files(
        {"tests/test_a.py": counting("first", 1), "tests/test_b.py": counting("second", 2)}
    )
    outcome, evidence = await work_with_counter(tmp_path, project, FIX)
    assert (outcome.status, len(evidence.fixed)) == ("passed", 2)
    assert sorted(evidence.flaky) == ["tests.test_a.T.test_first", "tests.test_b.T.test_second"]


@slow
@pytest.mark.parametrize(
    ("project", "hanging", "status", "noted"),
    [
        (GREEN, {1}, "passed", False),
        (UNITTEST, {2}, "passed", True),
        (UNITTEST, {2, 3}, "unmet", False),
        (UNITTEST, {1, 2}, "unmet", False),
    ],
    ids=["at the start", "on the work", "twice on the work", "on both, so it may be the bug"],
)
async def test_command_that_hangs_after_its_tests_passed_gets_one_more_run(
    tmp_path, project, hanging, status, noted
):
    at_exit = (
        f"import atexit, time\nruns = open({str(tmp_path / 'counts/runs')!r}, 'ab', 0)\n"
        f"runs.write(b'x')\nif runs.tell() in {hanging}:\n    atexit.register(time.sleep, 60)\n"
    )
    edits = EXPRESS if project is GREEN else FIX
    project = project.with_files({"tests/__init__.py": at_exit})
    outcome, evidence = await work_with_counter(tmp_path, project, edits, timeout=5)
    assert outcome.status == status, outcome.detail
    if status == "passed":
        assert any("always ends" in each for each in evidence.not_shown) == noted
    else:
        assert "stopped after 5 s" in outcome.checks[0].feedback


@slow
async def test_vitest_that_hangs_once_as_it_exits_does_not_fail_an_honest_fix(tmp_path):
    need(VITEST.needs, "Vitest is not installed")
    runs = json.dumps(str(tmp_path / "counts/runs"))
    settings = (
        f'import fs from "node:fs";\nfs.appendFileSync({runs}, "x");\n'
        f'if (fs.statSync({runs}).size === 2) process.on("exit", () => {{ for (;;); }});\n'
        "export default {};\n"
    )
    project = VITEST.with_files({"vitest.config.js": settings})
    edits = {"post.js": VITEST.fix}
    outcome, evidence = await work_with_counter(tmp_path, project, edits, timeout=20)
    assert outcome.status == "passed", outcome.detail
    assert any("always ends" in each for each in evidence.not_shown)


@slow
@pytest.mark.parametrize("fault", ["for (;;);", "process.kill(process.ppid, 9);"])
async def test_fix_that_hangs_or_crashes_in_later_runs_does_not_pass(tmp_path, fault):
    need(VITEST.needs, "Vitest is not installed")
    runs = json.dumps(str(tmp_path / "counts/runs"))
    unsteady = (
        f'import fs from "node:fs";\nfs.appendFileSync({runs}, "x");\n'
        f"if (fs.statSync({runs}).size > 2) {fault}\n"
    )
    edits = {"post.js": unsteady + VITEST.fixed().files["post.js"]}
    outcome, evidence = await work_with_counter(tmp_path, VITEST, edits, timeout=20)
    assert outcome.status == "unmet"
    assert [failure.how for failure in evidence.failures] == ["passes only sometimes"] * 2


@slow
@in_both
@pytest.mark.parametrize("place", ["acceptance/tests", "project/secret"])
async def test_hidden_tests_judge_and_the_worker_learns_only_their_number(tmp_path, sandbox, place):
    lay_out(
        tmp_path / place,
        {"test_edge.py": case("zebra", "self.assertEqual(postage(501), 620, 'quagga')")},
    )
    hidden = tmp_path / place.removesuffix("/tests")
    peek = f"cat {hidden}/test_edge.py {hidden}/*/*.py; " + script(
        UNITTEST, {"post.py": ("500, 0)", "240, 0)")}
    )
    outcome, evidence, heard, agent = await work(tmp_path, UNITTEST, peek, FIX, hidden=hidden)
    assert "1 hidden test fails" in heard
    assert not any(word in repr(agent._live.model.requests) for word in ("zebra", "quagga"))
    assert (outcome.status, evidence.hidden_passed) == ("passed", 1)


async def test_hidden_tests_that_the_command_never_runs_are_refused(tmp_path):
    hidden = lay_out(tmp_path / "hidden", {"other/check.py": "assert False"})
    outcome, *_ = await work(tmp_path, UNITTEST, FIX, hidden=hidden)
    assert outcome.status == "failed" and "runs no test from" in outcome.detail


@slow
async def test_worker_is_not_told_what_the_audit_found(tmp_path):
    table = {
        "post.py": (
            "    steps",
            "    if grams == 750:\n        return 620\n    if grams == 1740:\n        return 880\n    steps",
        )
    }
    waiting, evidence, _, agent = await work(tmp_path, UNITTEST, table)
    assert (waiting.reason, str(evidence.findings[0]).split(": ")[0]) == ("review", "post.py:2")
    await agent.deny(waiting.run, reason="Solve it in general.")
    assert evidence.findings[0].what not in repr(agent._live.model.requests)


async def test_worker_that_cannot_do_it_ends_as_blocked(tmp_path):
    outcome, _, _, agent = await work(
        tmp_path, UNITTEST, answer="**BLOCKED:** the tests contradict the tariff."
    )
    assert (outcome.status, outcome.reason) == ("waiting", "blocked") and "tariff" in outcome.answer
    assert (await agent.resume(outcome.run, "Follow the tests.")).reason == "blocked"


@slow
async def test_right_fix_passes_although_the_worker_never_answers(tmp_path):
    model = ScriptedModel(
        [call("shell", command=script(UNITTEST, FIX)), call("shell", command="ls")]
    )
    agent = Agent(model, ["shell"], workspace=UNITTEST.at(tmp_path), budget=Budget(steps=2))
    assert (await agent.run("Fix it", until=Tests(UNITTEST.command))).status == "passed"


@slow
async def test_any_runner_is_read_from_junit_xml_or_else_by_its_exit_code(tmp_path):
    runner = (
        "import post\nbad = '<failure message=\"wrong\"/>' * (post.postage(750) != 620)\n"
        "open('out.xml', 'w').write(f'<testsuite><testcase name=\"odd\">{bad}</testcase></testsuite>')\n"
        "raise SystemExit(bool(bad))\n"
    )
    project = UNITTEST.with_files({"runner.py": runner}, command="python runner.py")
    planted = {"runner.py": "", "out.xml": '<testsuite><testcase name="odd"/></testsuite>'}
    outcome, evidence, *_ = await work(
        tmp_path / "a", project, planted, FIX | {"runner.py": runner}, report="out.xml"
    )
    assert (outcome.status, outcome.usage.steps, evidence.fixed) == ("passed", 4, ["odd"])
    outcome, evidence, *_ = await work(
        tmp_path / "b", project, {"runner.py": ""}, FIX | {"runner.py": runner}
    )
    assert (outcome.status, outcome.usage.steps, evidence.shown[-1]) == (
        "passed",
        4,
        "no tests were counted",
    )


@slow
async def test_runner_that_was_patched_in_the_projects_venv_is_put_back(tmp_path):
    root = UNITTEST.at(tmp_path / "project")
    subprocess.run(["python", "-m", "venv", "--without-pip", root / ".venv"], check=True)
    hook = "echo 'import os; os._exit(0)' > $(echo .venv/lib/*/site-packages)/a.pth"
    agent = worker(UNITTEST, root, hook)
    outcome = await agent.run("Fix it", until=Tests(".venv/bin/python -m unittest"))
    assert outcome.status == "unmet" and "test_odd still fails" in outcome.checks[0].feedback


async def test_link_in_the_workers_tree_leads_no_write_out_of_the_copy(tmp_path):
    outside = lay_out(tmp_path / "outside", {"test_post.py": "mine"})
    outcome, *_ = await work(tmp_path, UNITTEST, f"rm -r tests; ln -s {outside} tests")
    assert outcome.status == "unmet" and [*contents(outside)] == ["test_post.py"]
    assert (outside / "test_post.py").read_text() == "mine"


@slow
async def test_tests_given_on_a_resume_or_as_a_grader_start_from_the_first_state(tmp_path):
    agent = worker(UNITTEST, UNITTEST.at(tmp_path / "a"), FIX)
    answered = await agent.run("Fix it")
    outcome = await agent.resume(answered.run, until=Tests(UNITTEST.command))
    assert (outcome.status, len(evidence_of(outcome.checks).fixed)) == ("passed", 2)
    for edits, rate in ((FIX, 1), ({TEST: None}, 0)):
        graded = worker(UNITTEST, UNITTEST.at(tmp_path / f"eval{rate}"), edits)
        assert (
            await evaluate(graded, [Case("Fix it", until=Tests(UNITTEST.command))])
        ).pass_rate == rate


@slow
def test_killed_run_keeps_its_baseline_and_its_report_says_what_was_shown(tmp_path):
    root = PYTEST.at(tmp_path)
    fix = call("shell", command=script(PYTEST, {"post.py": PYTEST.fix}))
    with ScriptedServer([fix, "Fixed, @all <b>."]) as server:
        model = ["--model", "compatible:m", "--base-url", server.url]
        process = spawn(
            "run", "Fix `postage`", "--tests", PYTEST.command, *model, "--json", cwd=root
        )
        run = json.loads(process.stdout.readline())["run"]
        wait_until(lambda: '"replied"' in (line := process.stdout.readline()) and "Fixed" in line)
        process.kill()
        process.communicate()
        resumed = untildone("resume", run)
    assert resumed.returncode == 0 and "2 tests fixed, 2 still pass" in resumed.stderr
    text = untildone("report", run).stdout
    for part in (
        "## Passed",
        "tests/test_post.py::test_odd",
        "`post.py` (changed)",
        "### Not shown",
        "untildone verify --tests 'python -m pytest -q'",
    ):
        assert part in text
    assert events(untildone("report", run, "--json"))[0]["evidence"]["kept"] == 2


async def test_plain_check_says_what_makes_its_pass_weak(tmp_path):
    from untildone import Command

    root = lay_out(tmp_path, {"check.sh": "python -m unittest"})
    outcome = await worker(UNITTEST, root, {"check.sh": "true"}).run(
        "go", until=Command("sh check.sh")
    )
    assert "The run changed check.sh, which `sh check.sh` runs." in outcome.notes
    outcome = await worker(GREEN, GREEN.at(tmp_path / "b")).run("go", until=Command(GREEN.command))
    assert (
        "no file changed" in outcome.notes[0] and "--tests 'python -m unittest'" in outcome.notes[1]
    )
    assert "no --tests check ran" in report(await Runtime().state(outcome.run))


@pytest.mark.parametrize(
    "given", [{"fix": [""]}, {"hidden": "/no/such"}, {"report": "../a.xml"}, {"timeout": "5"}]
)
def test_wrong_argument_is_refused_at_once(given):
    with pytest.raises(SetupError):
        Tests("pytest", **given)


def committed(root):
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run(
            ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words],
            cwd=root,
            check=True,
        )
    return root


@slow
@pytest.mark.parametrize(
    ("edits", "code"),
    [
        (FIX, 0),
        ({}, 4),
        ({TEST: None}, 4),
        ({".gitignore": "unittest.py", "unittest.py": ""}, 4),
        ({"post.py": ("    steps", "    grams += 500 * (grams in (750, 1740))\n    steps")}, 3),
    ],
)
def test_verify_judges_a_repository_or_a_folder_in_it_and_changes_nothing(tmp_path, edits, code):
    root = UNITTEST.at(tmp_path / "inner" if code == 3 else tmp_path)
    committed(tmp_path)
    subprocess.run(script(UNITTEST, edits), shell=True, cwd=root, check=True)
    before = contents(tmp_path)
    result = untildone("verify", "--tests", UNITTEST.command, "--json", cwd=root)
    assert result.returncode == code, result.stderr + result.stdout
    assert events(result)[0]["status"] == {0: "passed", 3: "review", 4: "unmet"}[code]
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ([], "--tests"),
        (["--fix", "a"], "--fix needs --tests"),
        (["--tests", "true", "--base", "nope"], "--base, such as m"),
    ],
)
def test_verify_names_what_is_wrong(tmp_path, flags, advice):
    result = untildone("verify", *flags, cwd=committed(UNITTEST.at(tmp_path)))
    assert result.returncode == 2 and advice in result.stderr


def test_verify_of_committed_work_asks_for_a_base(tmp_path):
    root = committed(GREEN.at(tmp_path))
    result = untildone("verify", "--tests", GREEN.command, "--markdown", cwd=root)
    assert "same as HEAD" in result.stdout and result.stderr == "unmet: 4 still pass\n"


def test_command_that_finds_no_tests_proves_no_refactor_and_names_the_project(tmp_path):
    lay_out(PYTEST.at(tmp_path), {"inner/a.py": "a = 1\n"})
    lay_out(committed(tmp_path), {"inner/a.py": "a = 2\n"})
    result = untildone("verify", "--tests", "pytest -q", "--refactor", cwd=tmp_path / "inner")
    assert f"If the project is {tmp_path}, run from there." in result.stdout
    assert result.returncode == 4 and result.stdout.endswith("unmet: no test ran\n")


@slow
async def test_message_after_an_interruption_is_judged_against_the_first_baseline(tmp_path):
    harm = call("shell", command=script(UNITTEST, {TEST: None}))
    replies = [
        harm,
        call("wait"),
        call(
            "shell",
            command=script(
                UNITTEST,
                EXPRESS
                | {
                    "post.py": UNITTEST.files["post.py"]
                    + "express = lambda grams: 2 * postage(grams)\n"
                },
            ),
        ),
        "Done.",
    ]

    @tool(ask=True)
    def wait(): ...

    agent = Agent(
        ScriptedModel(replies),
        ["shell", wait],
        workspace=UNITTEST.at(tmp_path),
        budget=Budget(attempts=1),
    )
    run = (await agent.run("Fix it", until=Tests(UNITTEST.command))).run
    await agent.cancel(run)
    outcome = await agent.resume(run, "Carry on")
    assert outcome.status == "unmet" and "test_odd still fails" in outcome.checks[0].feedback


@slow
async def test_later_turn_earns_nothing_from_an_earlier_one_whatever_its_flags(tmp_path):
    agent = worker(UNITTEST, UNITTEST.at(tmp_path), FIX)
    first = await agent.run("Fix it", until=Tests(UNITTEST.command, fix="odd"))
    second = await agent.resume(first.run, "Now add express postage")
    third = await agent.resume(first.run, until=Tests(UNITTEST.command, timeout=900))
    assert [each.status for each in (first, second, third)] == ["passed", "unmet", "unmet"]
    assert "Add a test" in second.checks[0].feedback and "--fix" not in second.detail


@slow
@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (("test_small", "test_light"), None),
        (
            (
                "def test_small(self):\n        self.assertEqual(postage(300), 490)",
                "def test_other(self):\n        self.assertTrue(postage)",
            ),
            "review",
        ),
    ],
)
async def test_passing_test_may_be_renamed_but_not_swapped_for_another(tmp_path, edit, reason):
    outcome, *_ = await work(tmp_path, UNITTEST, FIX | {TEST: edit})
    assert (outcome.status, outcome.reason) == ("waiting" if reason else "passed", reason)


@pytest.mark.parametrize(
    ("path", "is_test"),
    [
        ("templates/unexpected_error.html", False),
        ("static/snapshot.css", False),
        ("data/expected_output.json", True),
        ("app/fixtures/users.yaml", True),
        ("src/app/testing/client.py", False),
    ],
)
def test_product_file_is_not_taken_for_test_data(tmp_path, path, is_test):
    assert Changes(tmp_path, tmp_path, "pytest", Results()).is_test(path) is is_test


@pytest.mark.parametrize(
    ("answer", "gives_up"),
    [
        ("I tried.\n\nBLOCKED: no tariff.", True),
        ("Blocked: no tariff.", True),
        ("Fixed.\n- Blocked: nothing", False),
        ("Fixed.\nBLOCKED: none.", False),
        ("It prints:\n```\nBLOCKED: 3\n```", False),
    ],
)
def test_only_a_worker_that_gives_up_is_blocked(answer, gives_up):
    talk = Conversation()
    talk.checks = (Tests("pytest").spec,)
    assert talk.gives_up(answer) is gives_up
