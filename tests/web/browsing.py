"""What a user does on the page."""

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def give(page, api, task, criteria=""):
    page.goto(api.link)
    page.get_by_label("Task").fill(task)
    page.get_by_label("Success criteria").fill(criteria)
    button(page, "Go").click()
    page.wait_for_url("**/runs/*")
    return page.url.rpartition("/")[2]


def expect_status(page, status):
    expect(page.locator("#standing")).to_have_attribute("data-status", status)
