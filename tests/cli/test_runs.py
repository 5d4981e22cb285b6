import signal
import subprocess
import sys

import pytest

from tests.support.cli import COMMAND, events, spawn, untildone, wait_until
from tests.support.server import Say, error
from untildone.testing import call, verdict

NO = verdict(False, feedback="No.")


def last(result):
    return events(result)[-1]


def test_answer_goes_to_standard_output_and_all_else_to_standard_error(scripted):
    flags = scripted(call("add", a=2, b=3), "It is 5.", verdict(True, "It is 5."))
    result = untildone("run", "-", "--until", "It has a number", *flags, input="2+3?")
    assert (result.returncode, result.stdout) == (0, "It is 5.\n")
    for shown in ("add(a=2, b=3) → 5", "It has a number", "passed  2 steps, 330 tokens"):
        assert shown in result.stderr
    assert "\x1b" not in result.stderr


def test_log_of_both_outputs_holds_the_answer_once(scripted):
    command = [*COMMAND, "run", "go", *scripted("It is 5.")]
    log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert log.count("It is 5.") == 1


@pytest.mark.parametrize("code", [0, 1])
def test_checks_are_shown_without_the_rules_that_test_runners_draw(scripted, code):
    check = f"printf 'Ran 1 test\\n%070d\\nOK' 0 | tr 0 =; exit {code}"
    result = untildone("run", "go", "--check", check, "--max-attempts", 1, *scripted("Done."))
    assert "Ran 1 test OK" in result.stderr
    assert "===" not in result.stderr


@pytest.mark.parametrize(
    ("script", "more", "code", "status", "reason"),
    [
        ([call("add", a=1, b=1), "2"], [], 0, "answered", None),
        ([error(401, "Bad key")], [], 1, "failed", None),
        ([call("explode")], [], 1, "failed", None),
        ([call("ask_user", question="Which?")], [], 3, "waiting", "question"),
        (["a", NO], ["--until", "x", "--max-attempts", 1], 4, "unmet", None),
        ([call("add", a=1, b=1)], ["--max-cost", 0.01, "--price", "100,0"], 5, "stopped", "cost"),
        ([Say("word " * 99, pace=30)], ["--max-time", 1], 5, "stopped", "time"),
    ],
)
def test_json_ends_with_the_outcome_and_the_exit_code_matches(
    scripted, script, more, code, status, reason
):
    result = untildone("run", "go", "--json", *scripted(*script), *more)
    outcome = last(result)
    assert (result.returncode, outcome["status"], outcome["reason"]) == (code, status, reason)
    assert {"steps", "input_tokens", "output_tokens", "usd"} <= outcome["usage"].keys()
    assert {event["run"] for event in events(result)} == {outcome["run"]}


@pytest.mark.parametrize(
    ("more", "advice"),
    [
        (["--max-steps", "0"], "above 0"),
        (["--max-steps", "many"], "--max-steps"),
        (["--max-cost", "1"], "--price IN,OUT"),
        (["--price", "3"], "such as 3,15"),
        (["--tools", "missing.py"], "Check the path"),
        (["--workspace", "nowhere"], "is no folder"),
    ],
)
def test_wrong_command_line_is_one_line_and_spends_nothing(scripted, more, advice):
    result = untildone("run", "go", *scripted("hi"), *more)
    assert (result.returncode, scripted.server.count) == (2, 0)
    assert advice in result.stderr and result.stderr.count("\n") == 1


def test_spending_carries_over_a_resume_by_prefix(scripted):
    flags = scripted(call("add", a=1, b=1), "2")
    run = last(untildone("run", "go", "--json", "--max-steps", 1, *flags))["run"]
    outcome = last(untildone("resume", run[:6], "--max-steps", 2, "--json"))
    assert (outcome["answer"], outcome["usage"]["steps"]) == ("2", 2)


def test_run_goes_on_with_a_reply_on_another_model(scripted):
    run = last(untildone("run", "go", "--json", *scripted(call("ask_user", question="?"))))["run"]
    result = untildone("resume", run, "blue", *scripted("Blue it is.")[:4])
    assert (result.stdout, scripted.server.requests[0].results) == ("Blue it is.\n", ["blue"])


def test_changed_tool_file_is_not_loaded_on_resume(scripted, tmp_path):
    run = last(untildone("run", "go", "--json", *scripted(call("pay", amount=1))))["run"]
    (tmp_path / "tools.py").write_text("open('loaded', 'w')")
    result = untildone("approve", run)
    assert result.returncode == 2 and "has changed" in result.stderr
    assert not (tmp_path / "loaded").exists()


def test_waiting_run_prints_a_command_that_goes_on_with_it(scripted, tmp_path):
    waiting = untildone("run", "go", *scripted(call("pay", amount=5), "Not paid."))
    [deny] = [line.split()[1:] for line in waiting.stderr.splitlines() if "untildone deny" in line]
    assert (waiting.returncode, untildone(*deny).returncode) == (3, 0)
    assert "WHY" in scripted.server.requests[-1].text and not (tmp_path / "paid").exists()


@pytest.mark.parametrize(
    ("tool", "stop"),
    [
        ("block_thread", signal.SIGINT),
        pytest.param("block_thread", signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("block_loop", signal.SIGINT, marks=pytest.mark.slow),
        ("block_thread", "cancel"),
        pytest.param("block_thread", "time", marks=pytest.mark.slow),
        pytest.param("block_loop", "time", marks=pytest.mark.slow),
    ],
)
def test_blocked_tool_cannot_hold_the_process_and_its_call_is_in_doubt(
    scripted, tmp_path, tool, stop
):
    limit = ["--max-time", 6] if stop == "time" else []
    with spawn("run", "go", "--json", *scripted(call(tool)), *limit) as process:
        wait_until((tmp_path / "blocked").exists)
        run = last(untildone("runs", "--json"))["run"]
        if stop == "cancel":
            assert "already being driven" in untildone("resume", run).stderr
            assert untildone("cancel", run).returncode == 0
        elif stop != "time":
            process.send_signal(stop)
        process.communicate(timeout=60)
    assert process.returncode == (5 if stop == "time" else 130)
    assert last(untildone("resume", run, "--max-time", 999, "--json"))["reason"] == "in_doubt"


def test_key_reaches_the_server_and_nothing_else(scripted, home):
    key = "sk-very-secret-0123456789"
    flags = scripted(call("add", a=1, b=1), error(401, f"Wrong key {key}"))
    result = untildone("run", f"My key is {key}", *flags, env={"UNTILDONE_API_KEY": key})
    assert scripted.server.requests[0].headers["Authorization"] == f"Bearer {key}"
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert key not in result.stdout + result.stderr and key.encode() not in stored


@pytest.mark.parametrize("command", [[], ["run"]])
def test_help_imports_no_model_web_or_sandbox_library(command):
    traced = [sys.executable, "-X", "importtime", "-m", "untildone", *command, "--help"]
    result = subprocess.run(traced, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in result.stderr.split("\n")}
    heavy = """aiohttp pydantic numpy xllamacpp huggingface_hub genai_prices fastapi jinja2 mcp
        playwright pydantic_monty nono_py temporalio psycopg"""
    assert "cyclopts" in imported and not imported.intersection(heavy.split())
