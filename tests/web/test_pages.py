"""What the server draws, without a browser."""

import json
import re

from tests.web.serving import Held, HoldingModel, on_a_thread
from untildone import Agent, Budget
from untildone.agents.live import LiveAgent
from untildone.checks import as_checks
from untildone.core.errors import ModelError
from untildone.core.events import Progress
from untildone.core.settings import ModelSettings
from untildone.evals import Case, evaluate_sync
from untildone.testing import ScriptedModel, call
from untildone.web.pages import RUNS_ON_A_PAGE


def patches(api, run, after=0):
    with api.get(f"/runs/{run}/live?after={after}", stream=True) as response:
        for line in response.iter_lines(chunk_size=None):
            if line.startswith(b"data: "):
                yield json.loads(line[6:])


def test_each_way_to_rest_is_explained_with_what_to_do(serve):
    replies = {"Fail": ModelError("It is away."), "Loop": call("nothing"), "Pass": "Yes"}
    api = serve(
        lambda request: replies.get(request.messages[0].text, "No"),
        checks=as_checks(lambda attempt: attempt.answer == "Yes"),
        budget=Budget(steps=5),
    )
    for task, budget, words in [
        ("Pass", {}, "Every check passed"),
        ("Fail", {}, "Try again"),
        ("Loop", {}, "3 steps in a row gave only errors"),
        ("Say no", {}, "The agent is stuck"),
        ("Say no", {"attempts": 1}, "are used up. Send a hint below"),
        ("Say no", {"steps": 1}, "Raise it and continue"),
        ("Loop", {"tokens": 1}, "Raise it and continue"),
    ]:
        api.rested(run := api.start(task, budget=budget))
        assert words in api.get(f"/runs/{run}").text


def test_a_call_that_this_server_cannot_run_shows_the_command_and_no_button(serve, send):
    run = Agent(model=ScriptedModel([call("send", text="a")]), tools=[send]).run_sync("Send").run
    page = serve().get(f"/runs/{run}").text
    assert f"untildone approve {run}" in page
    assert ">Approve<" not in page


def test_an_open_page_is_sent_only_what_has_changed(serve):
    held = Held("One ", "two.")
    api = serve([held])
    run = api.start("The task")
    assert held.reached.wait(60)
    entries = []
    for patch in patches(api, run, after=1):
        entries += patch["entries"]
        if "<p>One</p>" in "".join(patch["regions"]):
            held.released.set()
        if 'data-status="answered"' in "".join(patch["regions"]):
            break
    assert ["One two." in entry for entry in entries] == [True]
    assert not any('id="plan"' in region for region in patch["regions"])


def test_a_full_progress_bar_gives_way_to_what_the_run_does_next(serve):
    api = serve([held := Held(Progress("Reading", 7, 7))])
    run = api.start()
    assert held.reached.wait(60)
    assert "Waiting for the model" in api.get(f"/runs/{run}").text


def test_the_history_is_paged_and_its_empty_states_say_what_to_do(serve):
    api = serve()
    assert "untildone world" in api.get("/runs?kind=world").text
    agent = Agent(model=ScriptedModel(lambda request: "Yes."))
    runs = [agent.run_sync(f"Task {number}").run for number in range(RUNS_ON_A_PAGE + 1)]
    first = api.get("/runs?search=task").text
    second = api.get("/runs?search=task&page=2").text
    assert 'href="/runs?search=task&amp;page=2"' in first and "Older" not in second
    assert re.findall(r'id="run-(\w+)"', first + second) == runs[::-1]
    assert "Clear the filters" in api.get("/runs?status=failed").text
    assert [api.get(path).status_code for path in ("/runs/none", "/runs?page=0")] == [404, 422]


def test_an_eval_shows_its_results_and_its_trials_open(serve):
    cases = [Case("Say yes", expect="yes"), Case("Say no", expect="no")]
    results = evaluate_sync(Agent(model=ScriptedModel(lambda request: "yes")), cases)
    api = serve()
    assert results.run in api.get("/runs?kind=eval").text
    regions = (region for patch in patches(api, results.run) for region in patch["regions"])
    inside = next(region for region in regions if 'id="inside"' in region)
    assert "1 of 2" in inside
    assert "Say yes" in api.get(re.search(r'href="(/runs/\w+)"', inside)[1]).text


def test_a_check_that_a_crash_cut_off_is_not_shown_as_under_way(serve):
    model = HoldingModel(["Done.", held := Held("The judge thinks")])
    model.settings = ModelSettings("another")
    with on_a_thread(LiveAgent(model, checks=as_checks(lambda attempt: True))) as api:
        run = api.start(until="It is done")
        assert held.reached.wait(60)
        assert ">checking<" in api.get(f"/runs/{run}").text
    page = serve().get(f"/runs/{run}").text
    assert ">cut off<" in page and "<title>[crashed] Do it" in page
