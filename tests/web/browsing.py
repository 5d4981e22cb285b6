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


def press(page, target):
    """Reach a control with Tab alone, and press Enter on it."""
    tab_to(page, target)
    page.keyboard.press("Enter")


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {target}")


def expect_to_fit(page):
    """Nothing is wider than the window, and the keyboard reaches whatever scrolls."""
    faults = page.evaluate("""() => [...document.querySelectorAll("html, main, main *")]
        .filter(it => {
            const scrolls = /auto|scroll/.test(getComputedStyle(it).overflow);
            const wide = it.scrollWidth > it.clientWidth;
            const tall = it.scrollHeight > it.clientHeight;
            return it.matches("html, #talk, aside, .dock, .meter") && wide
                || scrolls && (wide || tall) && it.tabIndex < 0;
        }).map(it => it.outerHTML.slice(0, 80))""")
    assert not faults, faults
