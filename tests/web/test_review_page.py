"""Reviewing a run's work in a real Chromium: evidence, apply, undo and redo."""

import threading

import pytest
from playwright.sync_api import expect

from tests.support.server import ScriptedServer
from tests.web import project
from tests.web.browsing import button, expect_status, expect_to_fit, give, press, tab_to
from tests.web.serving import in_a_process
from untildone import Command
from untildone.checks.tests import Tests
from untildone.core.permissions import Permissions
from untildone.testing import call

pytestmark = pytest.mark.slow


def write(path, content="new\n"):
    return call("write_file", path=path, content=content)


def test_an_isolated_run_is_reviewed_and_applied_on_a_phone_by_keyboard_alone(
    page, serve, tmp_path
):
    folder = project.make(tmp_path / "project")
    api = serve(
        [project.CHEAT, "Done.", project.FIX, "Done properly."],
        ["files"],
        checks=(Tests(project.COMMAND),),
        permissions=Permissions(str(folder), isolate=True),
    )
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(api.link)
    expect(page.get_by_label("Task")).to_be_focused()
    page.keyboard.type("Spell out the ampersand")
    page.keyboard.press("Control+Enter")
    expect(page).to_have_title("[waiting: review] Spell out the ampersand · untildone")
    above_finding = page.locator("#evidence .diff span:has(+ .finding)").first
    expect(above_finding).to_contain_text("epper")
    expect(page.locator(".attempt h3 .badge")).to_have_text("review")
    expect_to_fit(page)

    tab_to(page, page.get_by_label("Reason"))
    page.keyboard.type("No special cases.\nHandle any title.")
    press(page, button(page, "Send back"))
    expect_status(page, "passed")
    assert "No special cases.\nHandle any title." in api.model.requests[2].messages[-1].text
    expect(page.locator("#evidence .stat strong")).to_have_text(["1", "1", "0", "0", "\N{EN DASH}"])
    expect(page.locator("#evidence")).to_contain_text("test_ampersand")
    expect(page.locator("#evidence .finding")).to_have_count(0)
    press(page, page.locator("#report summary"))
    press(page, button(page, "Copy the report"))
    expect(button(page, "Copied")).to_be_visible()
    assert "test_ampersand" in page.evaluate("navigator.clipboard.readText()")

    press(page, page.get_by_role("link", name="History"))
    expect(page.locator("#needing .badge")).to_have_text(["passed", "not applied"])
    expect_to_fit(page)
    press(page, page.locator("#needing .runs a"))
    press(page, page.get_by_role("link", name="See the diff"))
    expect(page.locator(".diff .plus")).to_contain_text('replace("&", "and")')
    expect_to_fit(page)
    assert (folder / "slug.py").read_text() == project.SOURCE
    press(page, button(page, "Apply"))
    expect(page.locator("#take")).to_contain_text("Applied.")
    assert (folder / "slug.py").read_text() == project.FIXED
    assert api.get("/api/runs/needing-you").json()["runs"] == []


def test_a_finding_stands_in_the_diff_and_an_accepted_run_says_so(page, serve, tmp_path):
    folder = project.make(tmp_path / "project")
    checks = (Tests(project.COMMAND),)
    api = serve([project.CHEAT, "Done."], ["files"], checks=checks, workspace=folder)
    run = give(page, api, "Spell out the ampersand")
    page.locator("#evidence .found a").first.click()
    line = api.get(f"/api/runs/{run}").json()["evidence"]["findings"][0]["line"]
    expect(page.locator(f"#changes .diff [data-line='{line}'] + .finding").first).to_be_visible()
    page.go_back()
    button(page, "Accept").click()
    expect_status(page, "passed")
    expect(page.locator("aside #notes")).to_contain_text("The user accepted this")


def test_the_candidates_of_a_best_of_run_stand_side_by_side(page, tmp_path):
    folder = project.make(tmp_path / "project")
    edits = iter([write("slug.py", "def slugify(title):\n    return title\n"), project.FIX])
    with ScriptedServer(lambda asked: "Done." if asked.results else next(edits)) as model:
        flags = ["--model", "compatible:test", "--base-url", model.url, "--tools", "files"]
        flags += ["--best-of", 2, "--at-once", 1, "--max-attempts", 1, "--tests", project.COMMAND]
        with in_a_process(*flags, cwd=folder) as api:
            run = give(page, api, "Spell out the ampersand")
            expect_status(page, "passed")
            cards = page.locator(".candidates article")
            expect(cards.locator("h3 .badge")).to_have_text(["unmet", "winner"])
            expect(cards.last).to_contain_text("1 test fixed")
            assert len({card.bounding_box()["y"] for card in cards.all()}) == 1
            found = api.get(f"/api/runs/{run}").json()
            assert found["winner"] == found["candidates"]["candidate-2"]
            cards.first.get_by_role("link", name="1 file, +1 \N{MINUS SIGN}1").click()
            expect(page.locator(".diff .plus")).to_have_text("+    return title")
    assert (folder / "slug.py").read_text() == project.FIXED


def test_undo_lists_what_it_removes_and_redo_brings_the_users_file_back(page, serve, tmp_path):
    begun, made = threading.Event(), threading.Event()

    def build() -> str:
        """Take a while."""
        begun.set()
        return str(made.wait(60))

    api = serve([write("a.txt"), call("build"), "Done."], ["files", build], workspace=tmp_path)
    run = api.start()
    assert begun.wait(60)
    (tmp_path / "mine.txt").write_text("my notes\n")
    made.set()
    api.rested(run)
    page.goto(f"{api.url}/runs/{run}/files?token={api.link.rpartition('=')[2]}")
    button(page, "Undo all").click()
    expect(page.locator("dialog h3")).to_have_text("Will be removed (2)")
    expect(page.locator("dialog li")).to_have_text(["a.txt", "mine.txt"])
    page.keyboard.press("Enter")  # on Cancel
    expect(page.locator("dialog")).to_be_hidden()
    assert (tmp_path / "mine.txt").exists()
    button(page, "Undo all").click()
    page.get_by_role("dialog").get_by_role("button", name="Undo").click()
    expect(page.get_by_text("No changes")).to_be_visible()
    assert not (tmp_path / "mine.txt").exists()
    button(page, "Redo").click()
    expect(page.locator(".changed")).to_have_count(2)
    assert (tmp_path / "mine.txt").read_text() == "my notes\n"


def test_undo_waits_for_a_fresh_list_takes_single_files_and_spares_a_later_edit(
    page, serve, tmp_path
):
    script = [[write("a.txt"), write("b.txt")], "Done.", write("c.txt"), "More done."]
    api = serve(script, ["files"], workspace=tmp_path)
    run = give(page, api, "Write")
    expect_status(page, "answered")
    page.get_by_role("link", name="Review changes").click()
    expect(page.locator(".changed")).to_have_count(2)
    api.post(f"/api/runs/{run}/message", json={"message": "More"})
    api.rested(run)
    button(page, "Undo all").click()
    expect(page.get_by_role("alert")).to_contain_text("Reload")
    assert len(list(tmp_path.iterdir())) == 3

    page.reload()
    button(page, "Undo a.txt").click()
    page.get_by_role("dialog").get_by_role("button", name="Undo").click()
    expect(page.locator(".changed summary code")).to_have_text(["b.txt", "c.txt"])
    (tmp_path / "b.txt").write_text("mine\n")
    button(page, "Undo all").click()
    expect(page.locator("dialog h3")).to_contain_text(["removed (1)", "may have changed them (1)"])
    button(page, "Undo the rest").click()
    expect(page.locator(".changed summary code")).to_have_text(["b.txt"])
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"b.txt": "mine\n"}


def test_hundreds_of_changed_files_are_paged_and_filtered(page, serve, tmp_path):
    def generate() -> None:
        """Write many files."""
        for number in range(230):
            (tmp_path / f"f{number:03}.txt").write_text(f"line {number}\n")

    give(page, serve([call("generate"), "Done."], ["files", generate], workspace=tmp_path), "Go")
    expect_status(page, "answered")
    page.get_by_role("link", name="Review changes").click()
    for _ in range(2):
        expect(page.locator(".changed")).to_have_count(100)
        page.get_by_role("link", name="Next").click()
    expect(page.locator(".changed")).to_have_count(30)
    page.get_by_label("Path").fill("F229")
    button(page, "Filter").click()
    expect(page.get_by_text("+line 229")).to_be_visible()


def test_an_edit_that_waits_shows_the_diff_that_it_would_make_now(page, serve, tmp_path):
    (tmp_path / "a.txt").write_text("old\n")
    asking = Permissions(str(tmp_path), ask=("write_file",))
    api = serve([write("a.txt"), "Done."], ["files"], permissions=asking)
    run = give(page, api, "Write")
    expect(page.locator(".asking .minus")).to_have_text(["-old"])
    [seen] = api.rested(run)["pending"]
    (tmp_path / "a.txt").write_text("old\nmine\n")
    expect(page.locator(".asking")).to_contain_text("has changed since")
    [now] = api.rested(run)["pending"]
    assert now["preview"] != seen["preview"]
    expect(page.locator(".asking .diff")).to_contain_text(now["preview"].splitlines()[-1])
    stale = api.post(f"/api/runs/{run}/decide", json={"allow": True, "preview": seen["preview"]})
    assert (stale.status_code, (tmp_path / "a.txt").read_text()) == (409, "old\nmine\n")
    button(page, "Approve").click()
    expect_status(page, "answered")


def test_a_long_command_is_shown_whole_and_its_failure_and_notes_are_not_hidden(
    page, serve, tmp_path
):
    command = "true\n" * 80 + r"touch conftest.py; printf '\033[31mred\033[0m'; exit 3"
    asking = Permissions(str(tmp_path), ask=("shell",))
    script = [call("shell", command=command), "Done."]
    give(page, serve(script, ["shell"], permissions=asking, checks=(Command("true"),)), "Go")
    shown = page.locator(".asking .arguments pre")
    expect(shown).to_contain_text("exit 3")
    assert shown.evaluate("it => it.scrollHeight <= it.clientHeight")
    box = shown.bounding_box()
    assert box["y"] + box["height"] < button(page, "Approve").bounding_box()["y"]
    button(page, "Approve").click()
    expect(page.locator(".call .badge.bad")).to_have_text("failed: exit 3")
    expect(page.locator(".call pre").last).to_have_text("red (failed with exit code 3)")
    expect(page.locator("aside #notes")).to_contain_text("conftest.py")
