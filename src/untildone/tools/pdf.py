"""The text of a PDF."""

import io
import logging
import time

from untildone.core.errors import ToolError, missing_extra

_SECONDS = 45

# pypdf reports each flaw that it works around, which would land on the user's terminal.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def read_pdf(data: bytes, name: str) -> tuple[str, int]:
    """The text, which is empty for a scan, and the number of pages."""
    try:
        import pypdf
    except ModuleNotFoundError:
        raise ToolError(str(missing_extra("documents", "Reading a PDF"))) from None

    give_up = time.monotonic() + _SECONDS
    parts = []
    try:
        pages = pypdf.PdfReader(io.BytesIO(data)).pages
        for number, page in enumerate(pages, 1):
            if time.monotonic() > give_up:
                parts.append(f"[From PDF page {number} on, it took too long to read.]")
                break
            if text := page.extract_text().strip():
                parts.append(f"## PDF page {number}\n\n{text}")
    except (pypdf.errors.PyPdfError, pypdf.errors.DependencyError) as error:
        raise ToolError(f"{name} is a damaged or locked PDF: {error}") from None
    return "\n\n".join(parts), len(pages)
