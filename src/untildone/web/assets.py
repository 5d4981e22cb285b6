"""The page's style, scripts and icon. They hold nothing secret, and need no token."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response
from starlette.staticfiles import StaticFiles

from untildone.html import theme

router = APIRouter()
_PACKAGE = Path(__file__).parent


@cache
def _shared_style() -> str:
    """A package that draws its own part of the page, as evals do, brings a view.css."""
    sheets = sorted(_PACKAGE.parent.glob("*/templates/view.css"))
    return "\n".join([theme(), *(sheet.read_text(encoding="utf-8") for sheet in sheets)])


@router.get("/static/theme.css")
async def shared_style() -> Response:
    return Response(_shared_style(), media_type="text/css")


files = StaticFiles(directory=_PACKAGE / "static")
