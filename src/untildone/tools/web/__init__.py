"""Reading the web: pages and PDFs as Markdown, search, and Wikipedia."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from untildone.core import threads
from untildone.core.messages import Image
from untildone.core.protocols import Workspace as Workspace
from untildone.core.run import Run as Run
from untildone.core.tool import Tool, ToolContext, ToolSetContext, tool
from untildone.core.tool import ToolSetSpec as ToolSetSpec
from untildone.tools.addresses import AddressRule, web_url
from untildone.tools.extras import require_extra
from untildone.tools.pages import page_of
from untildone.tools.web.documents import as_image, as_markdown
from untildone.tools.web.downloads import download
from untildone.tools.web.engines import find_article, web_search

require_extra("web", "The web tool set", "markdownify", "lxml", "pypdf", "ddgs")

NEEDS_WORKSPACE = False
_SECONDS = 90
_DOCUMENTS_KEPT = 8


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    rule = AddressRule.allowing(context.run.state.permissions.hosts)
    # Later pages come from the same download as the first, so that they join up.
    documents: dict[str, tuple[str, str]] = {}

    async def fetch_page(url: str, context: ToolContext, page: int = 1) -> str | Image:
        """Read a web page or PDF as Markdown. It runs no JavaScript."""
        if page == 1 or url not in documents:
            fetched = await download(web_url(url), rule)
            if image := as_image(fetched):
                return image
            text = await threads.call(as_markdown, fetched)
            documents.pop(url, None)
            documents[url] = f"Source: {fetched.url}", text
            if len(documents) > _DOCUMENTS_KEPT:
                del documents[next(iter(documents))]
        heading, text = documents[url]
        return page_of(text, page, context.longest, heading=heading, tool="fetch_page")

    async def wikipedia(query: str, context: ToolContext, page: int = 1) -> str:
        """Read the Wikipedia article that best fits a query."""
        heading, text = await find_article(query)
        return page_of(text, page, context.longest, heading=heading, tool="wikipedia")

    functions = (fetch_page, web_search, wikipedia)
    yield [tool(each, safe_to_repeat=True, timeout=_SECONDS) for each in functions]
