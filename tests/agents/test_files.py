import json
import sys
from pathlib import Path

import pytest

from tests.support.cli import events, untildone
from tests.support.server import ScriptedServer
from tests.support.tooling import FAULTY_SERVER
from untildone import Agent, Budget
from untildone.agents.files import read_agent_file
from untildone.cli.options import AgentOptions
from untildone.core.errors import SetupError
from untildone.core.settings import Price
from untildone.testing import ScriptedModel, call, verdict
from untildone.tools import DEFAULT_SETS

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "agent.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "agent.toml"

    return write


def load(path):
    return read_agent_file(path).agent(ScriptedModel([]))


def test_file_as_saved_on_windows_with_strings_for_lists_reads_as_a_clean_one(write):
    def meaning(text):
        return read_agent_file(write(text))

    clean = 'instructions = """\na\nb"""\nuntil = ["x"]\nallow_hosts = ["h"]\nprice = [3, 15]\n'
    typed = '\ufeffinstructions = """\r\na\r\nb"""\r\nuntil = "x"\r\n'
    typed += 'allow-host = "h"\r\nprice = "3, 15"'
    assert meaning(typed) == meaning(clean)


def test_paths_start_from_the_file(write, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "mine.py").write_text("import untildone\n@untildone.tool\ndef f(): ...")
    path = write(
        'model = "local:m.gguf"\ntools = "mine.py"\nworkspace = "work"\nallow_read = "data"'
    )
    agent = load(path)
    assert read_agent_file(path).model.spec == f"local:{tmp_path}/m.gguf"
    assert agent.permissions.workspace == str(tmp_path / "work")
    assert agent.permissions.readable == (str(tmp_path / "data"),)
    assert set(agent.spec.sources) == {str(path), str(tmp_path / "mine.py")}


def test_checks_budget_and_model_settings_are_read(write):
    path = write(
        'check = ["a", {command = "b", timeout = 5}]\nuntil = "c"\nprice = [1, 2]\n'
        "[budget]\nsteps = 7\nusd = 1"
    )
    agent = load(path)
    assert [(c.spec.kind, c.spec.name) for c in agent.checks] == [
        ("command", "a"),
        ("command", "b"),
        ("judge", "c"),
    ]
    assert (agent.checks[1].timeout, agent.budget) == (5, Budget(steps=7, usd=1))
    assert read_agent_file(path).model.price == Price(1, 2)
    assert read_agent_file(write("")).model is None


@pytest.mark.parametrize(
    ("text", "sets"), [("", DEFAULT_SETS), ("tools = []", []), ('tools = "web, web"', ["web"])]
)
def test_default_tools_stand_in_only_for_a_missing_key(write, text, sets):
    agent = AgentOptions(agent=str(write(text))).live()
    assert [each.set for each in agent.spec.tools] == [*sets, "ask_user"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('instrutions = "x"', "no key 'instrutions'. Did you mean instructions?"),
        ('checks = "x"', "Did you mean check?"),
        ('system_prompt = "x"', "Did you mean instructions?"),
        ("max_steps = 3", "Did you mean steps, under [budget]?"),
        ("max_outptu = 3", "Did you mean max_output?"),
        ("[budget]\nmax_cost = 3", "no key 'max_cost'. Did you mean usd?"),
        ('[budget]\nuntil = "x"', "Move it above"),
        ("[budget]\nsteps = 0", "above 0"),
        ('[[check]]\ncomand = "x"', "Did you mean command?"),
        ('[mcp.a]\ncommand = "x"\narg = []', "unknown key 'arg'. Did you mean args?"),
        ('[mcp.a]\ncommand = "x"\nuntil = "y"', "unknown key 'until'"),
        ('tools = ["wbe"]', "Did you mean web?"),
        ("tools = 3", "Expected `array`, got `int` - at `tools`"),
        ('protocol = "x"', "auto, native or react"),
        ('until = ""', "criterion is empty"),
        ('workspace = "gone"', "is no folder"),
        ("\nmodel = local", "line 2"),
        ('model = "x"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_fault_is_named_with_its_file(write, text, said):
    with pytest.raises(SetupError) as caught:
        load(write(text))
    assert said in str(caught.value)
    assert str(caught.value).count("agent.toml") == 1


async def test_library_runs_the_agent_of_a_file(write):
    with ScriptedServer(["Paris", verdict(True, "Paris")]) as server:
        path = write(
            f'model = "compatible:m"\nbase_url = "{server.url}"\n'
            'instructions = "Be brief."\nuntil = "It names a city"'
        )
        assert (await Agent.from_file(path).run("Where?")).status == "passed"
    assert "Be brief." in server.requests[0].text


@pytest.mark.slow
def test_flags_override_the_file_and_another_process_finds_its_mcp_server(write, tmp_path):
    path = write(
        'model = "compatible:filed"\ntemperature = 0.5\ntools = []\n[budget]\nsteps = 1\n'
        f"[mcp.a]\ncommand = {json.dumps([sys.executable, FAULTY_SERVER])}"
    )
    with ScriptedServer([call("echo", a=1), "Done"]) as server:
        flags = ["--model", "compatible:flagged", "--base-url", server.url, "--max-steps", 2]
        waiting = untildone("run", "Go", "--agent", path, *flags, "--json", cwd=tmp_path)
        assert waiting.returncode == 3, waiting.stderr
        assert untildone("approve", events(waiting)[-1]["run"]).returncode == 0
    last = server.requests[-1]
    assert (last["model"], last["temperature"], last.results) == ("flagged", 0.5, ['{"a": 1}'])


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_example_loads(path):
    assert load(path).instructions


@pytest.mark.slow
def test_fix_tests_example_mends_the_code_and_cannot_touch_the_test(tmp_path):
    test = "from sums import add\ndef test_add(): assert add(2, 3) == 5\n"
    (tmp_path / "test_sums.py").write_text(test)
    (tmp_path / "sums.py").write_text("def add(a, b): return a - b\n")
    script = [
        call("write_file", path="test_sums.py", content="def test_add(): pass"),
        "Done",
        call("write_file", path="sums.py", content="def add(a, b):\n    return a + b\n"),
        "Done",
    ]
    with ScriptedServer(script) as server:
        result = untildone(
            *("run", "Fix it", "--agent", EXAMPLES / "fix-tests.toml", "--json"),
            *("--model", "compatible:m", "--base-url", server.url),
            cwd=tmp_path,
            env={"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"},
        )
    assert (events(result)[-1]["status"], server.count) == ("passed", 4)
    assert (tmp_path / "test_sums.py").read_text() == test
