import io
import os

import pexpect
import pytest

from tests.support.cli import COMMAND, events, untildone, wait_until
from tests.support.server import Say
from untildone.testing import call, verdict

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m[bold red]x[/] \u202e"


def terminal(*args, **env):
    env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"} | env
    child = pexpect.spawn(COMMAND[0], [*COMMAND[1:], *args], env=env, encoding="utf-8", timeout=60)
    child.logfile_read = io.StringIO()
    return child


def answer(child, *exchanges):
    for prompt, typed in exchanges:
        child.expect_exact(prompt)
        child.send(typed)


def exit_code(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def test_model_and_tool_text_cannot_steer_the_terminal(scripted):
    flags = scripted(call(HOSTILE, a=HOSTILE), Say(HOSTILE, thought=HOSTILE), verdict(True, "x"))
    child = terminal("run", "go", "--until", HOSTILE, *flags, NO_COLOR="1")
    exit_code(child)
    screen = child.logfile_read.getvalue()
    assert "[bold red]x[/]" in screen
    for code in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e", "\x1b[31m", "\x1b[32m"):
        assert code not in screen


def test_person_denies_with_a_reason_and_then_allows_for_good(scripted, tmp_path):
    child = terminal("run", "go", *scripted(*(call("pay", amount=n) for n in (9, 1, 2)), "ok"))
    answer(child, ("Allow?", "n\r"), ("Why?", "too dear\r"), ("amount=1", ""), ("Allow?", "a\r"))
    assert (exit_code(child), (tmp_path / "paid").read_text()) == (0, "1 2 ")
    assert "too dear" in scripted.server.requests[1].results[0]


@pytest.mark.parametrize("key", ["\x03", "\x04"])
def test_leaving_the_prompt_approves_nothing(scripted, tmp_path, key):
    child = terminal("run", "go", *scripted(call("pay", amount=1)))
    answer(child, ("Allow?", key))
    assert exit_code(child) == 3 and not (tmp_path / "paid").exists()


def test_edit_is_shown_as_a_diff_before_approval(scripted, tmp_path):
    (tmp_path / "a.txt").write_text("old line\n")
    flags = scripted(call("write_file", path="a.txt", content="new line\n"), "ok")
    child = terminal("run", "go", *flags, "--tools", "files", "--ask", "write_file")
    answer(child, ("-old line", ""), ("+new line", ""), ("Allow?", "y\r"))
    assert (exit_code(child), (tmp_path / "a.txt").read_text()) == (0, "new line\n")


def test_ctrl_c_stops_the_turn_and_the_chat_goes_on(scripted):
    asks = verdict(False, feedback="Which colour?", needs_user=True)
    flags = scripted(Say("never", delay=600), "Hm.", asks, "Blue.", verdict(True, "Blue."))
    child = terminal("chat", *flags)
    answer(child, ("Type a task", ""), (">", "first line\x1b\rsecond line\r"))
    wait_until(lambda: scripted.server.count)
    child.sendintr()
    answer(
        child,
        ("tokens", ""),
        (">", "/until It names a colour\r"),
        ("Done means", ""),
        (">", "Pick one\r"),
        ("Which colour?", ""),
        ("Your reply", "blue\r"),
        ("tokens", ""),
        (">", "/exit\r"),
    )
    assert exit_code(child) == 0
    assert scripted.server.requests[0]["messages"][-1]["content"] == "first line\nsecond line"
    assert [run["status"] for run in events(untildone("runs", "--json"))] == ["passed"]


def test_chat_reads_a_pipe_and_remembers_earlier_turns(scripted):
    result = untildone(
        "chat", *scripted("Hi Ada.", "Ada.", "Who?"), input="I am Ada\nMe?\n/new\nMe?"
    )
    assert result.stdout == "Hi Ada.\nAda.\nWho?\n"
    assert ["Ada" in request.text for request in scripted.server.requests] == [True, True, False]
