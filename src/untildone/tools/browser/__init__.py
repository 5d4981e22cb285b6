"""A Chromium that the worker drives through accessibility snapshots."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from untildone.core.messages import Image
from untildone.core.protocols import Workspace as Workspace
from untildone.core.run import Run as Run
from untildone.core.tool import Tool, ToolContext, ToolSetContext, tool
from untildone.core.tool import ToolSetSpec as ToolSetSpec
from untildone.tools.addresses import AddressRule, web_url
from untildone.tools.extras import require_extra

require_extra("browser", "The browser tool set", "playwright")

NEEDS_WORKSPACE = False
_SECONDS = 120


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    from untildone.tools.browser.tab import Tab

    tab = Tab(context.run, AddressRule.allowing(context.run.state.permissions.hosts))

    async def browser_open(url: str, context: ToolContext) -> str:
        """Open a page in the browser. Its elements are shown with refs, such as e7."""
        return await tab.open(web_url(url), context.longest)

    async def browser_read(context: ToolContext, page: int = 1) -> str:
        """Read the open page as it is now."""
        return await tab.read(page, context.longest)

    async def browser_click(ref: str, context: ToolContext) -> str:
        """Click the element with this ref."""
        return await tab.click(ref, context.longest)

    async def browser_type(ref: str, text: str, context: ToolContext, enter: bool = False) -> str:
        """Fill a field or choose a list's option, then press Enter if asked."""
        return await tab.type(ref, text, enter, context.longest)

    async def browser_back(context: ToolContext) -> str:
        """Go back to the page before."""
        return await tab.back(context.longest)

    async def browser_screenshot() -> Image:
        """Take a picture of the open page."""
        return await tab.screenshot()

    looking = (browser_open, browser_read, browser_back, browser_screenshot)
    acting = (browser_click, browser_type)  # either may send a form
    try:
        yield [
            *(
                replace(tool(f, safe_to_repeat=True, timeout=_SECONDS), exclusive=True)
                for f in looking
            ),
            *(replace(tool(f, timeout=_SECONDS), preview=tab.preview) for f in acting),
        ]
    finally:
        await tab.close()
