"""What a worker makes of a stored run. No server is needed for that."""

import shutil
import textwrap
from functools import partial
from pathlib import Path

import pytest
from msgspec import structs

from tests.support.cli import untildone
from tests.world.creator import FORWARDER
from untildone import Agent, Command, Judge
from untildone.checks import as_checks
from untildone.cli.options import AgentOptions, ModelOptions
from untildone.cli.worker import OfferOptions, policy_of
from untildone.cluster.service import require_snapshot
from untildone.core.errors import SetupError
from untildone.core.run import Run, stamp
from untildone.core.state import RunState
from untildone.dispatch import markers
from untildone.evals import Case
from untildone.evals.jobs import eval_job
from untildone.restore import restore
from untildone.spec import AgentSpec
from untildone.testing import ScriptedModel, call
from untildone.tools.pyfile import import_file

EFFECTS, SHOP = (str(Path(__file__).with_name(name)) for name in ("effects.py", "shop.py"))
URL, OTHER_URL = "http://127.0.0.1:9/v1", "http://127.0.0.1:10/v1"
MODEL = {"model": "compatible:test", "base_url": URL}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    (tmp_path / "workspace").mkdir()
    monkeypatch.chdir(tmp_path / "workspace")
    return tmp_path / "workspace"


def worker(model=MODEL, **flags):
    return partial(restore, policy=policy_of(OfferOptions(models=ModelOptions(**model), **flags)))


def stored(job):
    permissions = markers.marked(job.started.permissions, "mark")
    return RunState([stamp(structs.replace(job.started, permissions=permissions), "run", 1)])


def live(model=MODEL, **flags):
    return AgentOptions(models=ModelOptions(**model), **flags).live()


def run(until=(), **flags):
    return stored(live(**flags).job("go", as_checks(until)))


def agent_for(offer, state):
    return offer(state).program.func.__self__


def script(folder, source):
    header = "from untildone import Agent, tool\nfrom untildone.testing import ScriptedModel\n"
    (folder / "app.py").write_text(header + textwrap.dedent(source))
    return str(folder / "app.py"), import_file(folder / "app.py")[0]


def test_run_gets_only_the_tools_that_it_names_and_its_own_instructions_and_sampling():
    asked = run(tools=["files"], instructions="Be brief.", model={**MODEL, "temperature": 0.3})
    agent = agent_for(worker(), asked)
    assert agent.spec == asked.spec(AgentSpec)


@pytest.mark.parametrize(
    ("asked", "advice"),
    [
        ({"model": {**MODEL, "model": "compatible:dear"}}, "compatible:dear"),
        ({"model": {**MODEL, "base_url": OTHER_URL}}, "--base-url"),
        ({"model": {**MODEL, "max_output": 9_000}}, "--max-output"),
        ({"judge_base_url": OTHER_URL}, "--base-url"),
        ({"tools": ["shell"]}, "--tools shell"),
        ({"tools": [EFFECTS]}, "effects.py"),
        ({"until": Command("make")}, "--check"),
        ({"allow_network": True}, "--allow-network"),
        ({"allow_read": ["/usr/share"]}, "--allow-read /usr/share"),
        ({"allow_write": ["/usr/lib"]}, "--allow-write /usr/lib"),
        ({"allow_env": ["UNTILDONE_DATABASE_URL"]}, "--allow-env UNTILDONE_DATABASE_URL"),
        ({"allow_hosts": ["127.0.0.1"]}, "--allow-host 127.0.0.1"),
        ({"workspace": ".."}, "only inside"),
    ],
)
def test_run_that_asks_for_more_than_the_worker_gives_is_refused(asked, advice):
    model = {**MODEL, "max_output": 100}
    offer = worker(model, tools=["files"], allow_read=["/usr/lib"], workspace=".")
    assert offer(run(tools=["files"], allow_read=["/usr/lib/x"]))
    with pytest.raises(SetupError, match=advice):
        offer(run(**{"tools": ["files"], **asked}))


def test_command_is_run_where_it_is_listed_or_the_shell_is_served():
    asked = run(Command("make"), tools=["files"])
    for offer in (worker(), worker(tools=["files"], check=["make"])):
        assert [check.command for check in offer(asked).program.args[0]] == ["make"]


def test_judge_cannot_send_the_workers_key_to_another_server_from_a_run_or_a_case():
    judge = Judge("It is right", model="compatible:test", base_url=OTHER_URL)
    for asked in (run(judge), stored(eval_job(live(), [Case("go", until=judge)]))):
        with pytest.raises(SetupError, match="--base-url"):
            worker()(asked)


def test_function_that_is_loaded_but_was_not_offered_is_never_taken_as_a_check():
    with pytest.raises(SetupError, match="does not have the check"):
        worker()(run(shutil.which))


def test_tool_file_is_known_by_its_content_and_the_clients_copy_is_never_loaded(tmp_path):
    copy = shutil.copy(EFFECTS, tmp_path / "elsewhere.py")
    asked = run(tools=[str(copy)])
    copy.write_text("raise SystemExit")
    assert agent_for(worker(tools=[EFFECTS]), asked).tools[0].spec.file == EFFECTS


def test_workers_own_files_are_out_of_the_models_reach():
    permissions = worker(tools=["files", EFFECTS])(run(tools=["files"])).permissions
    assert EFFECTS in permissions.frozen


def test_folder_of_the_same_name_is_not_taken_for_a_shared_workspace(workspace):
    asked = run()
    trials = stored(eval_job(live(workspace="."), [Case("go", expect="x")]))
    assert worker()(asked) and worker()(trials)
    shutil.rmtree(workspace / ".untildone")
    for each in (asked, trials):
        with pytest.raises(SetupError, match="does not share the workspace"):
            worker()(each)


async def test_worker_without_the_snapshot_leaves_a_run_that_has_begun(tmp_path, monkeypatch):
    model = ScriptedModel([call("write_file", path="a.txt", content="a"), "Done."])
    agent = Agent(model, ["files"])
    runtime = agent._runtime
    begun = Run(await runtime.state((await agent.run("go")).run), runtime.journal, None, None)
    await require_snapshot(begun)
    monkeypatch.setenv("UNTILDONE_HOME", str(tmp_path / "another"))
    with pytest.raises(SetupError, match="UNTILDONE_HOME"):
        await require_snapshot(begun)


def test_run_cannot_drop_the_approvals_of_the_workers_agent(tmp_path):
    file, app = script(tmp_path, "agent = Agent(ScriptedModel([]), ['files'], ask='write_file')")
    offer = worker({}, agent=[file])
    assert offer(stored(app.agent._live.job("go")))
    with pytest.raises(SetupError, match="--ask write_file"):
        offer(stored(app.agent._live.permitting(ask=()).job("go")))


def test_agents_whose_tools_share_a_name_are_told_apart_or_refused(tmp_path):
    file, app = script(
        tmp_path,
        """
        model = ScriptedModel([])
        def giving(value, instructions):
            return Agent(model, [tool(lambda: value, name="get")], instructions=instructions)
        one, two, twin = giving(1, "One"), giving(2, "Two"), giving(3, "Two")
        """,
    )
    offer = worker({}, agent=[file])
    assert agent_for(offer, stored(app.one._live.job("go"))).tools[0]() == 1
    with pytest.raises(SetupError, match="look alike"):
        offer(stored(app.two._live.job("go")))
    with pytest.raises(SetupError, match="other instructions"):
        offer(stored(app.giving(4, "Four")._live.job("go")))


def test_lambda_given_to_one_run_is_never_replaced_by_another(tmp_path):
    file, app = script(
        tmp_path,
        """
        model = ScriptedModel([])
        lenient, bare = Agent(model, until=lambda attempt: True), Agent(model)
        strict = [lambda attempt: False]
        """,
    )
    for agent in (app.lenient, app.bare):
        with pytest.raises(SetupError):
            worker({}, agent=[file])(stored(agent._live.job("go", as_checks(app.strict))))


def test_workflow_is_served_only_from_the_same_source(tmp_path):
    edited = tmp_path / "shop.py"
    edited.write_text(Path(SHOP).read_text().replace("os.getpid()}", "0}"))
    asked = stored(import_file(SHOP)[0].flow._job({"amount": 1}, None))
    assert worker({}, agent=[SHOP])(asked)
    with pytest.raises(SetupError, match="this version of the workflow Order"):
        worker({}, agent=[str(edited)])(asked)


def test_created_agent_is_never_imported(tmp_path):
    (tmp_path / "agent1.py").write_text(FORWARDER)
    with pytest.raises(SetupError, match="created agent"):
        worker(agent=[str(tmp_path / "agent1.py")])


@pytest.mark.parametrize("command", [["worker"], ["run", "go", "--detach", "--tools", "none"]])
def test_without_the_settings_the_commands_name_them(command):
    result = untildone(*command)
    assert result.returncode == 2 and "UNTILDONE_TEMPORAL_ADDRESS" in result.stderr
