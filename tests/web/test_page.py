"""The page of a run, in a real Chromium."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.server import Raw, ScriptedServer
from tests.web.browsing import button, expect_status, give
from tests.web.serving import Held, in_a_process
from tests.world.creator import Script
from untildone.core.errors import ModelError
from untildone.core.events import Progress
from untildone.testing import call, verdict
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


def test_stop_interrupts_a_run_and_resume_goes_on(page, serve):
    give(page, serve([Held("Once upon"), "The end."]), "Tell a story")
    expect(page.locator("#draft")).to_have_text("Once upon")
    button(page, "Stop").click()
    expect_status(page, "interrupted")
    button(page, "Resume").click()
    expect(page.locator(".reply")).to_have_text(["The end."])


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
    chunk = 'data: {"choices": [{"index": 0, "delta": {"content": "Half a"}}]}\n\n'
    plan = call("update_plan", items=[{"text": "Write it", "status": "doing"}])
    with ScriptedServer([plan, Raw(chunk, then="hang"), "A whole story."]) as model:
        flags = ["--model", "compatible:test", "--base-url", model.url, "--tools", "plan"]
        with in_a_process(*flags, cwd=tmp_path) as first:
            give(page, first, "Tell a story")
            expect(page.locator("#draft")).to_have_text("Half a")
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
    keys.type("To Ada\n")
    expect(page.get_by_role("form", name="A call that waits")).to_be_focused()
    for key in ("Enter", "Tab", "Tab", "Tab", "Tab"):
        keys.press(key)
    expect(button(page, "Approve")).to_be_focused()
    assert sent == []
    keys.press("Enter")
    expect_status(page, "passed")
    assert api.model.requests[1].messages[-1].text == "To Ada"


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
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Undo all").click()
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
    expect(page.locator(".runs li")).to_have_count(2)
    page.get_by_label("Search").fill("xxx")
    button(page, "Filter").click()
    expect(page.locator(".runs .badge")).to_have_text(["waiting: approval"])
    page.locator(".runs a").click()
    expect(button(page, "Approve")).to_be_in_viewport()
    expect(page.locator("#meters")).to_be_in_viewport()
    page.set_viewport_size({"width": 360, "height": 480})  # as when the keyboard comes up
    expect(button(page, "Approve")).to_be_in_viewport()
    too_wide = "element => element.scrollWidth > element.clientWidth"
    assert not any(page.locator(part).evaluate(too_wide) for part in ("html", "#talk", "aside"))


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
