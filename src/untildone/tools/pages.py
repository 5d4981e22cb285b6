"""Long text in pages that each fit a tool's result."""

from untildone.core.errors import ToolError

_FOOTER_ROOM = 90


def page_of(text: str, number: int, longest: int, *, heading: str, tool: str) -> str:
    """Page `number`, from 1, under the heading. `tool` is the one that gives the next page."""
    heading = heading[: longest // 3]
    pages = split(text, max(1, longest - len(heading) - _FOOTER_ROOM))
    if not 1 <= number <= len(pages):
        raise ToolError(f"There is no page {number}. Ask for one from 1 to {len(pages)}.")
    shown = f"{heading}\n\n{pages[number - 1].rstrip()}"
    if len(pages) == 1:
        return shown
    more = f" For more, call {tool} with page={number + 1}." if number < len(pages) else ""
    return f"{shown}\n\n[Page {number} of {len(pages)}.{more}]"


def split(text: str, size: int) -> list[str]:
    """Pieces of at most `size` that join to the text, ending at a line or word where they can."""
    pages, start = [], 0
    while len(text) - start > size:
        earliest, end = start + size // 2, start + size
        end = text.rfind("\n", earliest, end) + 1 or text.rfind(" ", earliest, end) + 1 or end
        pages.append(text[start:end])
        start = end
    return [*pages, text[start:]]
