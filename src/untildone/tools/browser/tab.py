"""The page that the worker has open. A run that waits closes it, and finds it again later."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from playwright.async_api import BrowserContext, Dialog, Error, Locator, Page, Request
from yarl import URL

from untildone.core.errors import ToolError
from untildone.core.events import Noted, Progress
from untildone.core.messages import Image, Json
from untildone.core.run import Run
from untildone.tools.addresses import AddressRule
from untildone.tools.browser import chromium
from untildone.tools.browser.gate import Gate
from untildone.tools.browser.snapshot import Snapshot, bare
from untildone.tools.pages import page_of

_ACTION_MS = 10_000
_LOADING_MS = 30_000
_QUIET_SECONDS = 0.25
_MOST_QUIET_WAITS = 20
_RESTARTED = "The browser was restarted, and has lost its cookies and history."


class Tab:
    def __init__(self, run: Run, rule: AddressRule) -> None:
        self._run = run
        self._gate = Gate(rule)
        self._stack = contextlib.AsyncExitStack()
        self._context: BrowserContext | None = None
        self._loading: set[Request] = set()
        self._notices: list[str] = []
        self._typed: list[Json] = []  # since the page was loaded
        self._renamed: dict[str, str] | None = None  # after a restart: refs as seen, and as now

    async def open(self, url: URL, longest: int) -> str:
        async with self._page(restore=False) as page:
            self._typed = []
            response = await page.goto(str(url), wait_until="domcontentloaded")
            if response and not response.ok:
                self._notices.append(f"The server answered {response.status}.")
            return await self._show(longest)

    async def read(self, number: int, longest: int) -> str:
        async with self._page():
            return await self._show(longest, number)

    async def click(self, ref: str, longest: int) -> str:
        async with self._page() as page:
            await (await self._element(page, self._current(ref))).click()
            return await self._show(longest)

    async def type(self, ref: str, text: str, enter: bool, longest: int) -> str:
        async with self._page() as page:
            ref, before = self._current(ref), await _snapshot(page)
            field = await self._element(page, ref)
            await _fill(field, text)
            self._typed.append({"shape": before.shape, "at": before.refs.index(ref), "text": text})
            if enter:
                await field.press("Enter")
            return await self._show(longest)

    async def back(self, longest: int) -> str:
        async with self._page() as page:
            await page.go_back(wait_until="domcontentloaded")
            if page.url == "about:blank":
                await page.go_forward(wait_until="domcontentloaded")
                self._notices.append("There is no earlier page.")
            return await self._show(longest)

    async def screenshot(self) -> Image:
        async with self._page() as page:
            return Image(await page.screenshot(type="jpeg", quality=80), "image/jpeg")

    def preview(self, arguments: Json) -> str:
        ref = bare(arguments["ref"])
        return f"{self._seen['elements'].get(ref, ref)} on {self._seen['url']}"

    async def close(self) -> None:
        self._context = None
        with contextlib.suppress(Error):  # it may have crashed
            await self._stack.aclose()

    @property
    def _seen(self) -> Json:
        """The page as the worker last saw it, from the journal."""
        return dict(self._run.state.notes.get("browser", {}).get("page", {}))

    @contextlib.asynccontextmanager
    async def _page(self, *, restore: bool = True) -> AsyncIterator[Page]:
        """The newest tab, in a browser that is started if need be."""
        try:
            if self._context is None or not self._context.pages:
                if restore and not self._seen:
                    raise ToolError("No page is open. Call browser_open first.")
                page = await self._start()
                if restore:
                    await self._restore(page)
            assert self._context
            yield self._context.pages[-1]
        except Error as error:
            cause = error.message.splitlines()[0]
            problems = self._gate.take_problems()
            if "crashed" in cause:
                await self.close()
            elif "net::" in cause:
                await self._settle()  # or Chromium's error page would interrupt the next load
            raise ToolError(
                " ".join(problems) if "SOCKS" in cause and problems else cause
            ) from None

    async def _start(self) -> Page:
        await self.close()
        browser = chromium.started(self._gate, lambda text: self._run.emit(Progress(text)))
        context = self._context = await self._stack.enter_async_context(browser)
        context.set_default_timeout(_ACTION_MS)
        context.set_default_navigation_timeout(_LOADING_MS)
        context.on("request", lambda request: self._loading.add(request))
        context.on("requestfinished", lambda request: self._loading.discard(request))
        context.on("requestfailed", lambda request: self._loading.discard(request))
        context.on("dialog", self._answer)
        return await context.new_page()

    async def _answer(self, dialog: Dialog) -> None:
        """Yes, since the dialog follows from what the worker has just chosen to do."""
        self._notices.append(f"A dialog was accepted: {dialog.message[:200]}")
        with contextlib.suppress(Error):
            await dialog.accept()

    async def _restore(self, page: Page) -> None:
        """Load the last page and type into it again. Clicks are never repeated."""
        seen, self._typed, self._renamed = self._seen, [], {}
        self._notices.append(_RESTARTED)
        await page.goto(seen["url"], wait_until="domcontentloaded")
        await self._settle()
        for typed in seen["typed"]:
            if (now := await _snapshot(page)).shape != typed["shape"]:
                return
            await _fill(await self._element(page, now.refs[typed["at"]]), typed["text"])
            self._typed.append(typed)
            await self._settle()
        if (now := await _snapshot(page)).shape == seen["shape"]:
            self._renamed = dict(zip(seen["refs"], now.refs, strict=False))

    def _current(self, ref: str) -> str:
        if self._renamed == {}:
            raise ToolError(
                f"{_RESTARTED} The page is no longer as you saw it, so nothing was done. "
                "Call browser_read."
            )
        return bare(ref) if self._renamed is None else self._renamed.get(bare(ref), "")

    async def _element(self, page: Page, ref: str) -> Locator:
        if ref not in (await _snapshot(page)).refs:
            raise ToolError(
                "The page has no element with that ref. Call browser_read for its refs."
            )
        return page.locator(f"aria-ref={ref}")

    async def _settle(self) -> None:
        """Wait for what scripts load, but not for ever: some pages never stop."""
        for _ in range(_MOST_QUIET_WAITS):
            was_quiet = not self._loading
            await asyncio.sleep(_QUIET_SECONDS)
            if was_quiet and not self._loading:
                return
        self._loading.clear()

    async def _show(self, longest: int, number: int = 1) -> str:
        await self._settle()
        async with self._page() as page:  # a click may have opened another tab
            snapshot, title, url = await _snapshot(page), await page.title(), page.url
        problems = self._gate.take_problems()
        if url.startswith("chrome-error:"):
            raise ToolError(" ".join(["The page did not load.", *problems]))
        if url != self._seen.get("url"):
            self._typed = []
        seen = {
            "url": url,
            "typed": list(self._typed),
            "shape": snapshot.shape,
            "refs": snapshot.refs,
            "elements": snapshot.controls,
        }
        if seen != self._seen:
            await self._run.record(Noted("browser", "page", seen))
        text = "\n".join([f"Title: {title}", snapshot.text])
        heading = "\n".join([f"Source: {url}", *self._notices, *problems])
        self._notices, self._renamed = [], None
        return page_of(text, number, longest, heading=heading, tool="browser_read")


async def _snapshot(page: Page) -> Snapshot:
    return Snapshot(await page.aria_snapshot(mode="ai"))


async def _fill(field: Locator, text: str) -> None:
    if await field.evaluate("element => element.tagName") == "SELECT":
        await field.select_option(text)
    else:
        await field.fill(text)
