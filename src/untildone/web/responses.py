"""Values as JSON, and templates as pages."""

from collections.abc import Callable

from markupsafe import Markup
from starlette.responses import HTMLResponse, Response

from untildone.core import codec
from untildone.html import environment

_templates = environment("untildone.web", "untildone.evals")


def as_json(value: object, status: int = 200) -> Response:
    return Response(codec.encode(value), status, media_type="application/json")


def as_page(template: str, code: int = 200, /, **values: object) -> Response:
    html = _templates.get_template(template).render(values)
    return HTMLResponse(html.encode(errors="replace"), code)


def macro(template: str, name: str) -> Callable[..., Markup]:
    found: Callable[..., Markup] = getattr(_templates.get_template(template).module, name)
    return found
