import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import servers
from tests.web.serving import Held, HoldingModel, on_a_thread
from untildone import Agent
from untildone.agents.live import LiveAgent, as_tools
from untildone.core.errors import ModelError
from untildone.core.settings import ModelSettings
from untildone.evals import Case, evaluate_sync
from untildone.journal import open_journal
from untildone.testing import ScriptedModel, call, verdict


def test_a_run_is_running_until_it_has_an_outcome_and_then_has_its_fields(serve):
    held = Held("It is ", "3.")
    api = serve([held, verdict(True, "It is 3.")])
    run = api.start("How long is DOG?", until="It gives a number")
    assert api.get(f"/api/runs/{run}").json()["status"] == "running"
    held.released.set()
    outcome = api.rested(run[:8])
    assert (outcome["run"], outcome["status"], outcome["answer"]) == (run, "passed", "It is 3.")
    assert outcome["checks"][0]["evidence"] == ["It is 3."]
    assert outcome["usage"]["steps"] == 1


def test_one_idempotency_key_starts_one_run_however_often_it_is_sent(serve):
    api = serve(["Done."])

    def post(task="Do it"):
        return api.post("/api/runs", json={"task": task}, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(4) as pool:
        (run,) = {response.json()["run"] for response in pool.map(post, ["Do it"] * 4)}
    api.rested(run)
    assert post().json()["answer"] == "Done."
    assert post("Something else").status_code == 409
    assert len(api.model.requests) == 1


def test_the_list_has_the_terminals_runs_and_can_be_filtered_and_paged(serve):
    Agent(model=ScriptedModel(["Yes."])).run_sync("From a script")
    api = serve(["One.", ModelError("No.")])
    api.rested(api.start("First"))
    api.rested(api.start("Second"))

    def tasks(**query):
        found = api.get("/api/runs", params=query).json()
        return [each["task"] for each in found["runs"]], found["next_offset"]

    assert tasks(limit=2) == (["Second", "First"], 2)
    assert tasks(limit=2, offset=2) == (["From a script"], None)
    assert tasks(status="failed") == (["Second"], None)
    assert tasks(search="SCRIPT") == (["From a script"], None)


def test_an_approval_sent_twice_runs_the_tool_once(serve, send, sent):
    api = serve([call("send", text="hi"), "Sent."], [send])
    run = api.start()
    (pending,) = api.rested(run)["pending"]
    assert sent == []
    decision = {"call": pending["id"], "allow": True}
    codes = [api.post(f"/api/runs/{run}/decide", json=decision).status_code for _ in range(2)]
    assert (codes, api.rested(run)["status"], sent) == ([200, 409], "answered", ["hi"])


def test_a_denial_gives_the_model_its_reason(serve, send, sent):
    api = serve([call("send", text="hi"), "I did not."], [send])
    api.rested(run := api.start())
    api.post(f"/api/runs/{run}/decide", json={"allow": False, "reason": "too rude"})
    api.rested(run)
    assert sent == []
    assert "too rude" in api.model.requests[-1].messages[-1].text


def test_a_message_answers_a_question_and_then_opens_a_turn_with_new_criteria(serve):
    script = [call("ask_user", question="Which?"), "Red.", "Blue.", verdict(True, "Blue.")]
    api = serve(script, ["ask_user"])
    run = api.start()
    assert api.rested(run)["detail"] == "Which?"
    api.post(f"/api/runs/{run}/message", json={"message": "The red one"})
    assert api.rested(run)["answer"] == "Red."
    api.post(f"/api/runs/{run}/message", json={"message": "Another", "until": ["It is blue"]})
    assert [(c["name"], c["passed"]) for c in api.rested(run)["checks"]] == [("It is blue", True)]


def test_a_running_run_takes_no_message_but_can_be_cancelled_and_resumed(serve):
    held = Held("Thinking")
    api = serve([held, "Done."])
    run = api.start()
    assert held.reached.wait(60)
    assert api.post(f"/api/runs/{run}/message", json={"message": "Hurry"}).status_code == 409
    assert api.post(f"/api/runs/{run}/cancel").json()["status"] == "interrupted"
    api.post(f"/api/runs/{run}/message", json={})
    assert api.rested(run)["answer"] == "Done."


def test_a_full_server_says_so(serve, monkeypatch):
    monkeypatch.setattr("untildone.web.service.MOST_RUNS_AT_ONCE", 1)
    api = serve([Held("Thinking")])
    api.start()
    assert api.post("/api/runs", json={"task": "More"}).status_code == 429


def test_bad_input_is_refused_with_its_cause_and_starts_nothing(serve):
    api = serve()
    causes = {
        b'{"task": "  "}': "task is empty",
        b'{"task": 3}': "task: Input should be a valid string",
        b'{"task": "a", "until": [" "]}': "criterion",
        b'{"task": "a", "budget": {"steps": 0}}': "budget.steps",
        b'{"task": "a", "budget": {"usd": NaN}}': "budget.usd",
        b'{"task": "a", "budget": {"usd": 1}}': "No price is known",
        b'{"task": "a"': "Send a JSON object",
        b"[" * 100_000: "body",
        b"\xff\xfe\xfd": "body",
    }
    for body, cause in causes.items():
        response = api.post("/api/runs", data=body, headers={"Content-Type": "application/json"})
        assert response.status_code in (400, 422)
        assert cause in response.json()["detail"]
    assert api.get("/api/runs").json()["runs"] == []
    assert api.get("/api/runs/nothing/events").status_code == 404


def test_a_message_with_a_key_is_taken_once_by_either_route_and_any_server(serve):
    api = serve(["One.", held := Held("Two"), "Three."])
    api.rested(run := api.start())

    def post(route, key, message="More", to=api):
        path, headers = f"/api/runs/{run}/{route}", {"Idempotency-Key": key}
        return to.post(path, json={"message": message}, headers=headers).status_code

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(post, ["message"] * 3, "aaa")) == [200] * 3
    assert held.reached.wait(60)
    assert [post("tell", "a"), post("tell", "b", "Hurry"), post("tell", "b", "Hurry")] == [200] * 3
    held.released.set()
    assert api.rested(run)["answer"] == "Three."
    restarted = serve()
    assert post("message", "a", to=restarted) == post("message", "b", "Hurry", restarted) == 200
    assert post("message", "a", "Other") == post("tell", "c") == 409
    said = [message.text for message in api.model.requests[-1].messages]
    assert (said, restarted.model.requests) == (["Do it", "One.", "More", "Two", "Hurry"], [])


def test_a_message_can_be_refused_rather_than_drop_a_waiting_call(serve, send):
    api = serve([call("send", text="hi")], [send])
    api.rested(run := api.start())
    response = api.post(f"/api/runs/{run}/message", json={"message": "No", "keep_calls": True})
    assert (response.status_code, api.rested(run)["reason"]) == (409, "approval")
    assert "send waits for your decision" in response.json()["detail"]


def test_an_attachment_that_cannot_be_used_is_refused_by_name(serve):
    api = serve()
    for data, status, cause in [
        ("a", 422, "a.png is not base64"),
        ("é", 422, "a.png is not base64"),
        ("aGVsbG8=", 422, "a.png is no PNG"),
        (base64.b64encode(b"\x89PNG" + bytes(20_000_000)).decode(), 422, "over 20 MB"),
    ]:
        body = {"task": "Look", "attachments": [{"name": "a.png", "data": data}]}
        response = api.post("/api/runs", json=body)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True)
    assert api.get("/api/runs").json()["runs"] == []


def test_the_runs_that_need_the_user_say_what_for(send):
    with on_a_thread(LiveAgent(HoldingModel([held := Held("Thinking")]))) as api:
        crashed = api.start()
        assert held.reached.wait(60)
    script = [call("send", text="a"), call("ask_user", question="Which?"), "Done.", Held("Busy")]
    model = HoldingModel(script)
    model.settings = ModelSettings("another")
    with on_a_thread(LiveAgent(model, tools=as_tools([send, "ask_user"]))) as api:
        approval, question, _ = [api.rested(api.start())["run"] for _ in range(3)]
        api.start()
        found = api.get("/api/runs/needing-you").json()["runs"]
        assert (
            f"needs-{crashed}" in api.get("/runs").text and crashed in api.get("/needing-you").text
        )
    needs = [(question, "question"), (approval, "approval"), (crashed, "crashed")]
    assert [(each["run"], each["needs"]) for each in found] == needs


def test_two_evals_are_compared_and_other_runs_are_not(serve):
    cases = [Case("Say yes", expect="yes")]
    old, new = (evaluate_sync(Agent(ScriptedModel([it])), cases).run for it in ("no", "yes"))
    api = serve(["Done."])
    assert api.get(f"/api/runs/{new}/comparison?baseline={old}").json()["better"] == ["Say yes"]
    assert api.get(f"/api/runs/{new}/comparison?baseline={api.start()}").status_code == 422
    assert "exactly two" in api.get(f"/compare?run={new}").text


@pytest.mark.slow
@pytest.mark.xdist_group("cluster")
def test_search_finds_tasks_follow_ups_and_answers_in_postgresql(serve, monkeypatch):
    monkeypatch.setenv("UNTILDONE_DATABASE_URL", servers.postgres().new_database())
    api = serve(["Ça marche.", "Voilà.", "No."])
    api.rested(run := api.start("Tidy up. " * 40 + "Then the ÉCLAIRS."))
    api.post(f"/api/runs/{run}/message", json={"message": "And the 100% rye"})
    api.rested(run)
    api.rested(api.start("Another"))
    for words in ("éclairs tidy", "rye 100%", "ça MARCHE", "voila"):
        assert [
            it["run"] for it in api.get("/api/runs", params={"search": words}).json()["runs"]
        ] == [run]
    assert run in api.get("/runs?search=rye").text
    open_journal().close()
