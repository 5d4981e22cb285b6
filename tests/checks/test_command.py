import pytest

from untildone import Agent, Budget, Command, Judge
from untildone.core.errors import SetupError
from untildone.testing import ScriptedModel, call, verdict

SLOW_WRITER = "python -c 'import itertools\nfor n in itertools.count(): print(n)'"


@pytest.mark.parametrize(
    ("command", "passes"),
    [
        ("false | tail -5", False),
        ("false 2>&1 | tee log | tail -n 5 # the end", False),
        ("cd . && false|cat && echo fine", False),
        ("(echo a; sleep 0.2; echo b; exit 1) | head -1", False),
        ("true; (false |& tail)", False),
        ("false | tail > 'a|b' 2>&1", False),
        ("true | tail -5", True),
        ("false | tail || true", True),
        ("false | tail; true", True),
        ("false | wc -l | cat", True),
        ("(echo a; exit 1) | grep -q a", True),
        ("(echo a; exit 1) | cat | grep -q a", True),
        ("echo b | grep -q a", False),
        ("yes | head -1", True),
        (f"{SLOW_WRITER} | head -1 | cat", True),
        ("test -z $(false | tail -1)", True),
        ("test 'a | tail' = \"a | tail\"", True),
        ("echo a | head --no-such-flag", False),
        ("cat <<END | grep -qx 'a | tail'\na | tail\nEND", True),
    ],
)
async def test_stages_that_only_show_output_hide_no_failure(tmp_path, command, passes):
    agent = Agent(ScriptedModel(["Done."]), workspace=tmp_path, budget=Budget(attempts=1))
    outcome = await agent.run("go", until=Command(command))
    assert outcome.status == ("passed" if passes else "unmet"), outcome.checks


@pytest.mark.parametrize("timeout", ["5", 0, -1, None, float("nan"), True])
def test_timeout_that_is_no_number_of_seconds_is_refused_at_once(timeout):
    with pytest.raises(SetupError, match="number of seconds"):
        Command("true", timeout=timeout)


@pytest.mark.parametrize("kind", [Command, Judge])
async def test_subclass_is_resumed_as_itself_or_refused(tmp_path, kind):
    class Strict(kind):
        async def check(self, attempt):
            raise LookupError("the subclass ran")

    def agent(*script):
        return Agent(ScriptedModel(script), ["ask_user"], workspace=tmp_path)

    first = agent(call("ask_user", question="Which?"), "Done.")
    run = (await first.run("go", until=Strict("true"))).run
    with pytest.raises(SetupError, match="cannot find"):
        await agent("Done.", verdict(True, "Done.")).resume(run, "That")
    assert "the subclass ran" in (await first.resume(run, "That")).detail
