"""No request gets more than the server was started with."""

import asyncio

import pytest

from tests.web.serving import Held, HoldingModel, on_a_thread
from untildone import Budget, Command
from untildone.agents.live import LiveAgent, as_tools
from untildone.checks import Judge
from untildone.core.permissions import Permissions
from untildone.core.settings import ModelSettings
from untildone.runtime import Runtime
from untildone.testing import ScriptedModel, call, verdict


def from_the_terminal(tools=(), address=None, **parts):
    """The id of a run, started elsewhere, that waits for a reply."""
    model = ScriptedModel([call("ask_user", question="Which?")])
    model.settings = ModelSettings("scripted", base_url=address)
    job = LiveAgent(model, tools=as_tools(["ask_user", *tools]), **parts).job("Choose")

    async def run():
        return await (await Runtime().start(job)).outcome()

    outcome = asyncio.run(run())
    assert outcome.status == "waiting", outcome.detail
    return outcome.run


def test_a_request_has_no_field_for_tools_workspace_commands_or_model(serve):
    api = serve()
    for field in ("tools", "workspace", "check", "model", "base_url", "yes"):
        response = api.post("/api/runs", json={"task": "a", field: "b"})
        assert response.status_code == 422
        assert f"{field}: No such field" in response.json()["detail"]
    command = {"task": "a", "until": [{"kind": "command", "name": "true"}]}
    assert api.post("/api/runs", json=command).status_code == 422


def test_a_budget_can_be_lower_than_the_servers_and_never_higher(serve):
    api = serve(["No.", verdict(False), "Yes.", verdict(True, "Yes.")], budget=Budget(steps=2))
    assert api.post("/api/runs", json={"task": "a", "budget": {"steps": 3}}).status_code == 403
    run = api.start(until="Yes", budget={"steps": 1})
    assert api.rested(run)["reason"] == "steps"
    assert api.post(f"/api/runs/{run}/message", json={"budget": {"steps": 3}}).status_code == 403
    api.post(f"/api/runs/{run}/message", json={"budget": {"steps": 2}})
    assert api.rested(run)["status"] == "passed"


def test_a_request_cannot_drop_the_servers_checks(serve):
    api = serve(["a", verdict(True, "a"), "b", verdict(True, "b")], checks=(Judge("Polite"),))
    api.rested(run := api.start())
    api.post(f"/api/runs/{run}/message", json={"message": "Again", "until": []})
    assert [check["name"] for check in api.rested(run)["checks"]] == ["Polite"]


def test_a_run_from_the_terminal_that_fits_goes_on_without_gaining_a_tool(serve, send):
    run = from_the_terminal()
    api = serve(["Red."], ["ask_user", send])
    api.post(f"/api/runs/{run}/message", json={"message": "The red one"})
    assert api.rested(run)["answer"] == "Red."
    assert [tool.name for tool in api.model.requests[0].tools] == ["ask_user"]


def other_tool() -> str:
    """A tool that the server lacks."""
    return ""


WIDER = {
    "tools": lambda here: {"tools": [other_tool]},
    "model": lambda here: {"address": "http://model.invalid/v1"},
    "budget": lambda here: {"budget": Budget(steps=101)},
    "checks": lambda here: {"checks": (Command("true"),), "permissions": Permissions(str(here))},
    "workspace": lambda here: {"permissions": Permissions(str(here / "other"))},
    "permissions approve_all": lambda here: {"permissions": Permissions(approve_all=True)},
    "permissions network": lambda here: {"permissions": Permissions(network=True)},
    "permissions writable": lambda here: {"permissions": Permissions(writable=(str(here),))},
    "permissions environment": lambda here: {"permissions": Permissions(environment=("HOME",))},
}


@pytest.mark.parametrize("part", WIDER)
def test_a_wider_run_from_the_terminal_is_not_resumed(serve, tmp_path, part):
    (tmp_path / "other").mkdir()
    run = from_the_terminal(**WIDER[part](tmp_path))
    api = serve(["Red."], ["ask_user"], workspace=tmp_path)
    response = api.post(f"/api/runs/{run}/message", json={"message": "The red one"})
    assert response.status_code == 403
    assert f"this run's {part.split()[0]}. Use: untildone resume {run}" in response.text
    assert api.post(f"/api/runs/{run}/tell", json={"message": "Hurry"}).status_code == 403
    assert (api.rested(run)["status"], api.model.requests) == ("waiting", [])


def test_a_run_that_would_skip_an_approval_of_the_servers_is_not_resumed(serve):
    run = from_the_terminal()
    api = serve(["Red."], ["ask_user"], permissions=Permissions(ask=("ask_user",)))
    assert api.post(f"/api/runs/{run}/message", json={"message": "a"}).status_code == 403


def test_a_call_of_a_wider_run_is_not_approved(serve, send, sent):
    wide = serve([call("send", text="hi")], [send])
    wide.rested(run := wide.start())
    assert serve().post(f"/api/runs/{run}/decide", json={"allow": True}).status_code == 403
    assert sent == []


def test_a_run_of_an_earlier_server_moves_to_this_ones_model_only_when_asked(serve):
    earlier = HoldingModel([held := Held("Thinking")])
    earlier.settings = ModelSettings("scripted", base_url="http://model.invalid/v1")
    with on_a_thread(LiveAgent(earlier)) as api:
        run = api.start()
        assert held.reached.wait(60)
    api = serve(["Done."])
    assert "Its process is gone" in api.get(f"/runs/{run}").text
    api.post(f"/api/runs/{run}/message", json={})
    assert (api.rested(run)["answer"], len(earlier.requests)) == ("Done.", 1)
