"""From a download to what a model can read."""

from urllib.parse import urljoin

from untildone.core.errors import ToolError
from untildone.core.messages import Image
from untildone.tools.pdf import read_pdf
from untildone.tools.web.downloads import Download

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MOST_IMAGE_BYTES = 3_500_000  # in base64, just under the 5 MB that providers take
_MOST_HTML_BYTES = 5_000_000
_UNSEEN = "title, script, style, template, svg, nav, [role=navigation], [hidden]"


def as_image(fetched: Download) -> Image | None:
    if fetched.media_type not in _IMAGE_TYPES:
        return None
    if len(fetched.body) > _MOST_IMAGE_BYTES:
        raise ToolError(f"{fetched.url} is a picture of over {_MOST_IMAGE_BYTES / 1e6:g} MB.")
    return Image(fetched.body, fetched.media_type)


def as_markdown(fetched: Download) -> str:
    if fetched.body.startswith(b"%PDF-"):
        return _pdf_text(fetched)
    if "html" in fetched.media_type:
        return _html_text(fetched)
    text = fetched.body.decode(fetched.charset or "utf-8-sig", errors="replace")
    if "\0" in text:
        raise ToolError(f"{fetched.url} is {fetched.media_type}, which cannot be read as text.")
    return text or "(empty)"


def _html_text(fetched: Download) -> str:
    """The whole page but its menus. Extractors of "the article" drop price lists and links."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    if len(fetched.body) > _MOST_HTML_BYTES:
        raise ToolError(f"{fetched.url} is over {_MOST_HTML_BYTES / 1e6:g} MB of HTML.")
    page = BeautifulSoup(fetched.body, "lxml", from_encoding=fetched.charset)
    title = page.title.get_text(strip=True) if page.title else ""
    base = _joined(
        str(fetched.url), str(tag["href"]) if (tag := page.select_one("base[href]")) else ""
    )
    for unseen in page.select(_UNSEEN):
        unseen.extract()
    for link in page.select("a[href]"):
        link["href"] = _joined(base, str(link["href"]))
    for picture in page.select("img"):
        picture.replace_with(str(picture.get("alt", "")))
    converter = MarkdownConverter(
        heading_style="atx",
        table_infer_header=True,
        escape_underscores=False,
        escape_asterisks=False,
    )
    try:
        text = converter.convert_soup(page).strip()
    except RecursionError:  # tags that are never closed
        text = page.get_text("\n", strip=True)
    text = text or "(The page has no text. It may need JavaScript, and so a browser.)"
    return f"Title: {title}\n\n{text}" if title else text


def _joined(base: str, link: str) -> str:
    """The full address, or nothing for a link that cannot be fetched."""
    try:
        url = urljoin(base, link.strip())
    except ValueError:
        return ""
    return (
        url if url.startswith(("http:", "https:", "mailto:")) and not link.startswith("#") else ""
    )


def _pdf_text(fetched: Download) -> str:
    if text := read_pdf(fetched.body, str(fetched.url))[0]:
        return text
    raise ToolError(f"{fetched.url} is a PDF with no text. It may be a scan.")
