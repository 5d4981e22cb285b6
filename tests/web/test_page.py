"""The page of a run, in a real Chromium."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.models.embedded.tiny import Hub, HubHandler
from tests.support.server import Raw, ScriptedServer, error
from tests.web.browsing import button, expect_status, expect_to_fit, give, tab_to
from tests.web.serving import TOKEN, Held, HoldingModel, in_a_process, on_a_thread
from tests.world.creator import Script
from untildone import Agent, Budget
from untildone.agents.live import LiveAgent, as_tools
from untildone.core.errors import ModelError
from untildone.core.events import Progress
from untildone.evals import Case, evaluate_sync
from untildone.testing import ScriptedModel, call, verdict
from untildone.world import World

pytestmark = pytest.mark.slow


def test_a_task_is_rejected_once_and_then_passes(page, serve):
    second = Held("It has ", "3 letters.")
    rejection, approval = verdict(False, feedback="No number."), verdict(True, "It has 3 letters.")
    give(page, serve(["It is short.", rejection, second, approval]), "DOG?", "It gives a number")
    attempts = page.locator(".attempt")
    expect(attempts).to_contain_text(["No number."])
    expect(page.locator("#diagram .lit")).to_have_text("worker")
    second.released.set()
    expect_status(page, "passed")
    expect(attempts.locator(".badge")).to_have_text(["rejected", "passed"])
    expect(attempts.last.locator(".evidence")).to_have_text("It has 3 letters.")
    expect(page.locator("#diagram .lit")).to_have_text("END")
    expect(page.locator("#meters")).to_contain_text("2 / 100")


def test_an_approved_call_runs_once_and_folds_open_to_its_result(page, serve, send, sent):
    script = [call("send", text="hello"), call("send", text="again"), "Sent."]
    give(page, serve(script, [send]), "Send it")
    expect(page.locator(".asking")).to_contain_text("hello")
    assert sent == []
    button(page, "Approve").dblclick()
    expect(page.locator(".asking")).to_contain_text("again")
    assert sent == ["hello"]
    page.locator(".call summary").first.click()
    button(page, "Approve").click()
    expect_status(page, "answered")
    expect(page.locator(".call").first.get_by_text("It is sent.")).to_be_visible()


def test_a_denied_call_does_not_run_and_the_model_reads_why(page, serve, send, sent):
    api = serve([call("send", text="hello"), "I did not send it."], [send])
    give(page, api, "Send it")
    page.get_by_label("Reason").fill("Wrong address")
    button(page, "Deny").click()
    expect_status(page, "answered")
    expect(page.locator(".call .badge")).to_have_text("denied")
    assert sent == []
    assert "Wrong address" in api.model.requests[-1].messages[-1].text


def test_stop_keeps_the_half_written_reply_and_resume_takes_the_edited_criteria(page, serve):
    give(page, serve([Held("Once upon"), "The end.", verdict(True, "The end.")]), "Tell a story")
    expect(page.locator("#draft")).to_have_text("Once upon")
    button(page, "Stop").click()
    expect_status(page, "interrupted")
    expect(page.locator(".reply")).to_contain_text(["Once upon"])
    page.reload()
    page.get_by_label("Success criteria").fill("It ends")
    button(page, "Resume").click()
    expect_status(page, "passed")
    expect(page.locator(".reply .prose")).to_have_text(["Once upon", "The end."])
    expect(page.locator(".attempt")).to_contain_text("It ends")


def test_a_reload_in_mid_stream_loses_and_repeats_nothing(page, serve):
    held = Held("Once upon ", "a time.")
    api = serve([held])
    give(page, api, "Tell a story")
    expect(page.locator("#draft")).to_have_text("Once upon")
    page.get_by_label("Message").fill("And another")
    page.reload()
    expect(page.locator("#draft")).to_have_text("Once upon")
    expect(page.get_by_label("Message")).to_have_value("And another")
    held.released.set()
    expect_status(page, "answered")
    expect(page.locator(".said, .reply")).to_have_text(["Tell a story", "Once upon a time."])
    assert len(api.model.requests) == 1


def test_the_run_and_the_open_page_go_on_after_the_server_is_killed(page, tmp_path):
    # It must not end as the server's token begins, or that end is held back.
    chunk = 'data: {"choices": [{"index": 0, "delta": {"content": "Half of"}}]}\n\n'
    plan = call("update_plan", items=[{"text": "Write it", "status": "doing"}])
    with ScriptedServer([plan, Raw(chunk, then="hang"), "A whole story."]) as model:
        flags = ["--model", "compatible:test", "--base-url", model.url, "--tools", "plan"]
        with in_a_process(*flags, cwd=tmp_path) as first:
            give(page, first, "Tell a story")
            expect(page.locator("#draft")).to_have_text("Half of")
        expect(page.locator("#connection")).to_contain_text("cannot be reached")
        with in_a_process(*flags, port=first.port, cwd=tmp_path):
            expect_status(page, "answered")
            expect(page.locator("#connection")).to_be_hidden()
    expect(page.locator(".reply")).to_have_text(["A whole story."])
    expect(page.locator(".call")).to_have_count(1)
    expect(page.locator("#plan li")).to_have_text(["Write it"])
    assert model.count == 3


def test_html_from_a_model_a_tool_or_a_judge_stays_text(page, serve):
    html = '<img src="/seen" onerror="window.ran = 1"><script>window.ran = 1</script><b>bold</b>'
    held, asked = Held(html, " ![picture](http://127.0.0.1:1/seen)"), []

    def echo(text: str) -> str:
        """Give the text back."""
        return text

    page.on("request", lambda request: asked.append(request.url))
    api = serve([call("echo", text=html), held, verdict(True, html, feedback=html)], [echo])
    give(page, api, html, html)
    expect(page.locator("#draft")).to_have_text(html)
    held.released.set()
    expect_status(page, "passed")
    for _ in ("as it was patched in", "as it is loaded"):
        for part in (".said", ".call", ".reply", ".attempt"):
            expect(page.locator(part)).to_contain_text(html)
        expect(page.locator("main :is(img, script, b)")).to_have_count(0)
        assert page.evaluate("window.ran") is None
        page.reload()
    assert not [url for url in asked if "seen" in url]


def test_a_task_a_question_and_an_approval_need_only_the_keyboard(page, serve, send, sent):
    script = [call("ask_user", question="To whom?"), call("send", text="hi"), "Sent."]
    api = serve([*script, verdict(True, "It is sent.")], ["ask_user", send])
    page.goto(api.link)
    expect(page.get_by_label("Task")).to_be_focused()
    keys = page.keyboard
    keys.type("Send it")
    keys.press("Tab")
    keys.type("The mail is sent")
    keys.press("Control+Enter")
    expect(page.get_by_role("form", name="A question")).to_be_focused()
    keys.press("Tab")
    keys.type("To Ada\nand Bob")
    keys.press("Control+Enter")
    expect(page.get_by_role("form", name="A call that waits")).to_be_focused()
    for key in ("Enter", "Tab", "Tab", "Tab", "Tab"):
        keys.press(key)
    expect(button(page, "Approve")).to_be_focused()
    assert sent == []
    keys.press("Enter")
    expect_status(page, "passed")
    assert api.model.requests[1].messages[-1].text == "To Ada\nand Bob"


def test_a_download_shows_its_progress_and_a_failure_can_be_tried_again(page, serve):
    download = Held(Progress("Downloading the model", 25, 100), "Hello.")
    give(page, serve([download, ModelError("The model is away."), "Back."]), "Greet me")
    expect(page.locator("#preparing")).to_contain_text("Downloading the model25%")
    download.released.set()
    expect_status(page, "answered")
    page.get_by_label("Message").fill("Again")
    button(page, "Go").click()
    expect(page.locator(".verdict")).to_contain_text("The model is away.")
    expect(page.get_by_label("Message")).to_have_value("")
    button(page, "Try again").click()
    expect(page.locator(".reply")).to_have_text(["Hello.", "Back."])


def test_a_refused_task_says_why_and_keeps_its_text(page, serve):
    page.goto(serve().link)
    page.get_by_label("Task").fill("   ")
    page.get_by_label("Success criteria").fill("Kept")
    button(page, "Go").click()
    expect(page.get_by_role("alert")).to_contain_text("The task is empty")
    expect(page.get_by_label("Success criteria")).to_have_value("Kept")


def test_changed_files_can_be_read_downloaded_and_undone(page, serve, tmp_path):
    (tmp_path / "a.txt").write_text("old\n")
    script = [call("write_file", path="a.txt", content="new\n"), "Written."]
    give(page, serve(script, ["files"], workspace=tmp_path), "Write")
    expect_status(page, "answered")
    page.get_by_role("link", name="Review changes").click()
    expect(page.locator(".diff :is(.minus, .plus)")).to_have_text(["-old", "+new"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Download a.txt").click()
    assert download.value.path().read_text() == "new\n"
    button(page, "Undo all").click()
    page.get_by_role("dialog").get_by_role("button", name="Undo").click()
    expect(page.get_by_text("No changes")).to_be_visible()
    assert (tmp_path / "a.txt").read_text() == "old\n"


def test_the_history_filters_and_fits_a_phone_as_a_run_does(page, serve, send):
    long = "x" * 400
    api = serve(["Done.", call("send", text=long)], [send])
    api.rested(api.start("Short"))
    api.rested(api.start(long))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(api.link)
    page.get_by_role("link", name="History").click()
    expect(page.locator("#listed > .runs li")).to_have_count(2)
    page.get_by_label("Search").fill("xxx")
    button(page, "Filter").click()
    expect(page.locator(".runs .badge")).to_have_text(["waiting: approval"])
    page.locator(".runs a").click()
    expect(button(page, "Approve")).to_be_in_viewport()
    expect(page.locator("#meters")).to_be_in_viewport()
    page.set_viewport_size({"width": 360, "height": 480})  # as when the keyboard comes up
    expect(button(page, "Approve")).to_be_in_viewport()
    expect_to_fit(page)


def test_a_world_from_another_runtime_grows_on_the_open_page(page, serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    api, model, go_on = serve(), Script().model(), threading.Event()
    reply = model.reply

    async def once_allowed(request, emit):
        await asyncio.to_thread(go_on.wait, 60)
        return await reply(request, emit)

    model.reply = once_allowed
    with ThreadPoolExecutor(1) as pool:
        world = pool.submit(asyncio.run, World(model).run("Ideas", agents=3, seed=1))
        page.goto(api.link)
        page.get_by_role("link", name="Worlds").click()
        page.locator(".runs a").click()
        expect_status(page, "running")
        expect(page.locator("#inside")).not_to_contain_text("<Ideas>")
        go_on.set()
        assert world.result().status == "answered"
    expect(page.locator("#standing")).to_contain_text("finished")
    expect(page.locator("#world-agent3")).to_contain_text("<Ideas>")
    page.goto(f"{page.url}#world-agent3")
    expect(page.locator("#world-agent3 .prose").last).to_be_visible()


def test_a_criterion_that_is_added_with_a_reply_is_told_to_the_worker_and_checked(page, serve):
    api = serve([call("ask_user", question="Which?"), "Red.", verdict(True, "Red.")], ["ask_user"])
    give(page, api, "Choose")
    page.get_by_label("Your reply").fill("Any")
    page.get_by_label("Success criteria").fill("It is a warm colour")
    button(page, "Reply").click()
    expect_status(page, "passed")
    expect(page.locator(".attempt")).to_contain_text("It is a warm colour")
    assert "It is a warm colour" in api.model.requests[1].messages[-1].text


def test_a_follow_up_whose_answer_was_lost_runs_once_however_often_it_is_sent(page, serve):
    api = serve(lambda request: "Done.")
    run = give(page, api, "First")
    expect_status(page, "answered")
    page.route("**/message", lambda route: (route.fetch(), route.abort()), times=2)
    page.get_by_label("Message").fill("Second")
    for _ in range(2):
        button(page, "Go").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        api.rested(run)
        page.reload()
    button(page, "Go").click()
    expect(page.get_by_label("Message")).to_have_value("")
    assert (api.rested(run)["status"], len(api.model.requests)) == ("answered", 2)
    page.get_by_label("Message").fill("Second")  # meant anew
    button(page, "Go").click()
    expect(page.locator(".said")).to_have_text(["First", "Second", "Second"])


def test_a_message_drops_a_waiting_call_only_after_the_user_is_told(page, serve, send, sent):
    api = serve([call("send", text="hello"), "As you wish."], [send])
    run = give(page, api, "Send it")
    expect_status(page, "waiting")
    page.get_by_label("Message").fill("Never mind")
    button(page, "Go").click()
    expect(page.locator("dialog li")).to_have_text("send: hello")
    button(page, "Cancel").click()
    expect(page.locator("#task")).to_have_value("Never mind")
    assert api.rested(run)["reason"] == "approval"
    button(page, "Go").click()
    button(page, "Send it").click()
    expect_status(page, "answered")
    expect(page.locator(".call .badge")).to_have_text("dropped")
    assert sent == []


def test_a_task_takes_attachments_and_a_working_run_takes_a_message(page, serve):
    api = serve([held := Held("Looking"), "A cat, briefly."])
    page.goto(api.link)
    page.get_by_label("Task").fill("What is this?")
    picture = {"name": "cat.png", "mimeType": "image/png", "buffer": b"\x89PNG" + bytes(2_000_000)}
    paper = {"name": "cat.pdf", "mimeType": "application/pdf", "buffer": b"%PDF-1.4"}
    page.get_by_label("Attach").set_input_files([picture, paper])
    expect(page.locator(".attached")).to_have_text("cat.png, cat.pdf")
    button(page, "Go").click()
    expect(page.locator(".said:has(img)")).to_contain_text("cat.pdf")
    expect(page.locator("#draft")).to_be_visible()
    page.get_by_label("Message").fill("Be brief")
    button(page, "Tell").click()
    expect(page.locator(".unread")).to_contain_text("Be brief")
    held.released.set()
    expect(page.locator(".transcript .said p")).to_have_text(["What is this?", "Be brief"])
    expect_status(page, "answered")
    task, *_, told = api.model.requests[1].messages
    assert (task.images[0].data, task.files[0].name) == (picture["buffer"], "cat.pdf")
    assert told.text == "Be brief"


def test_the_judges_retries_hang_and_failure_are_shown_and_so_is_a_stop_in_a_check(page, tmp_path):
    away = error(503, "The judge is overloaded.", {"Retry-After": "1"})
    script = ["Done.", away, Raw(then="hang"), error(400, "No such model."), verdict(True, "Done.")]
    with ScriptedServer(script) as model:
        flags = ["--model", "compatible:test", "--base-url", model.url, "--check", "true"]
        with in_a_process(*flags, cwd=tmp_path) as api:
            give(page, api, "Do it", "It is done")
            expect(page.locator("#progress")).to_contain_text("The judge is overloaded.")
            expect(page.locator("#now .busy")).to_contain_text("for the judge: It is done, for ")
            attempts = page.locator(".attempt h3 .badge")
            expect(attempts).to_have_text(["checking"])
            button(page, "Stop").click()
            expect(attempts).to_have_text(["cut off"])
            button(page, "Resume").click()
            expect(page.locator(".verdict")).to_contain_text("No such model.")
            button(page, "Try again").click()
            expect(attempts).to_have_text(["cut off", "cut off", "passed"])


def test_a_waiting_run_continues_within_the_lower_limits_of_a_new_server(page, serve, send, sent):
    earlier = LiveAgent(HoldingModel([call("send", text="hi")]), tools=as_tools([send]))
    with on_a_thread(earlier) as api:
        api.rested(run := api.start())
    api = serve(["Sent."], [send], budget=Budget(steps=7))
    page.goto(f"{api.url}/runs/{run}?token={TOKEN}")
    expect(page.locator("#lower")).to_contain_text("steps 7")
    button(page, "Approve").click()
    expect_status(page, "answered")
    expect(page.locator("#meters")).to_contain_text("2 / 7")
    assert sent == ["hi"]


def test_an_estimated_cost_is_marked_and_whole_on_a_phone(page):
    model = ScriptedModel(["Done."], price=(90_000, 90_000))
    limits = Budget(tokens=2_000_000, usd=1000, seconds=5400)
    page.set_viewport_size({"width": 320, "height": 640})
    with on_a_thread(LiveAgent(model, budget=limits)) as api:
        run = give(page, api, "A long task. " * 200)
        cost = f"~${api.rested(run)['usage']['usd']:,.2f}"
        expect(page.locator("#meters").get_by_text(cost)).to_be_in_viewport(ratio=1)
        expect_to_fit(page)
        page.get_by_role("link", name="History").click()
        expect(page.locator(".runs .facts")).to_contain_text(cost)
        assert page.locator(".runs .facts").evaluate("it => it.scrollWidth <= it.clientWidth")


def test_live_updates_leave_open_folds_and_the_focus_alone(page, serve, send):
    def look() -> str:
        """Look."""
        return "Seen."

    held = Held("Thinking")
    api = serve([call("look"), held, call("send", text="hi")], [look, send])
    run = give(page, api, "Look")
    expect(page.locator("#draft")).to_be_visible()
    fold = page.locator(".call summary").first
    fold.click()
    api.post(f"/api/runs/{run}/tell", json={"message": "Then send it"})
    held.released.set()
    expect(page.locator(".asking")).to_be_visible()
    expect(fold).to_be_focused()
    expect(page.get_by_text("Seen.")).to_be_visible()


def test_a_hidden_tab_tells_the_state_in_its_title(page, serve):
    give(page, serve([held := Held("Once")]), "Tell a <story>")
    expect(page).to_have_title("[running] Tell a <story> · untildone")
    page.evaluate("""Object.defineProperty(document, "hidden", {value: true});
        document.dispatchEvent(new Event("visibilitychange"))""")
    held.released.set()
    expect(page).to_have_title("[answered] Tell a <story> · untildone")


def test_history_opens_with_what_needs_the_user_and_keeps_the_place(page, serve, send):
    api = serve(
        lambda asked: call("send", text="a") if "Ask" in asked.messages[0].text else "Ok", [send]
    )
    waiting = api.rested(api.start("Ask first"))["run"]
    runs = [api.rested(api.start(f"Task {number}"))["run"] for number in range(26)]
    page.goto(f"{api.url}/runs")
    page.get_by_label("Token").fill(api.link)
    button(page, "Sign in").click()
    expect(page.locator(".runs li").first).to_have_id(f"needs-{waiting}")
    expect(page).to_have_title("(1) History · untildone")
    row = page.locator(f"#run-{runs[4]} a")
    tab_to(page, row)
    newest = api.start("One more")
    expect(page.locator(f"#run-{newest}")).to_be_attached()
    expect(row).to_be_focused()
    expect(row).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect_status(page, "answered")
    page.go_back()
    expect(row).to_be_in_viewport()
    expect(page.locator("#needing")).not_to_be_in_viewport()


def test_evals_are_listed_with_their_rate_and_settings_and_two_are_compared(page, serve):
    cases = [Case("Say yes", expect="yes"), Case("Say no", expect="no")]
    for instructions, reply in [
        ("Agree.", lambda request: "yes"),
        ("Obey.", lambda request: request.messages[0].text.split()[1]),
    ]:
        agent = Agent(model=ScriptedModel(reply), instructions=instructions)
        with ThreadPoolExecutor(1) as pool:  # Playwright has this thread's event loop
            pool.submit(evaluate_sync, agent, cases).result()
    page.goto(serve().link)
    page.get_by_role("link", name="Evals").click()
    rows = page.locator("#evals tbody tr")
    expect(rows.locator("strong")).to_have_text(["100%", "50%"])
    expect(rows).to_contain_text(["instructions Obey.", "instructions Agree."])
    for box in page.get_by_role("checkbox").all():
        box.check()
    button(page, "Compare").click()
    expect(page.get_by_text("From 50% to 100% on 2 shared cases")).to_be_visible()
    expect(page.locator(".differs td")).to_have_text(["Agree.", "Obey."])


def test_the_embedded_models_download_has_a_card(page, tmp_path, monkeypatch):
    seen = threading.Event()

    class Halting(HubHandler):
        def do_GET(self):
            body = self.do_HEAD()
            self.wfile.write(body[:25_000_000])
            if rest := body[25_000_000:]:
                seen.wait(60)
                self.wfile.write(rest)

    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    with Hub() as hub:
        hub.RequestHandlerClass, hub.repos["a/b"] = Halting, {"b-Q8_0.gguf": bytes(40_000_000)}
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        with in_a_process("--model", "local:a/b", "--tools", "none", cwd=tmp_path) as api:
            give(page, api, "Greet me")
            expect(page.locator("#preparing")).to_contain_text("Downloading a/b (40 MB)")
            assert page.locator("#preparing progress").evaluate("bar => bar.position") < 1
            seen.set()
            expect_status(page, "failed")  # those bytes are no model
            expect(page.locator("#preparing")).to_have_count(0)
        hub.shutdown()
