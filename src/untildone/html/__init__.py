"""What the HTML reports and the web page share: templates, a style sheet and safe Markdown.

A package keeps its templates in its own `templates` folder:

    environment("untildone.evals").get_template("eval.html").render(transcript=Transcript(events))

and a report, which is one file that loads nothing, begins so:

    {% extends "report.html" %}
    {% import "macros.html" as ui %}
    {% block title %}Results{% endblock %}
    {% block style %}.wide { ... }{% endblock %}
    {% block body %}{{ ui.badge("passed") }} {{ ui.transcript(transcript) }}{% endblock %}

Everything is escaped, and an undefined name is an error.

Macros: `badge(status, label)`, `stat(label, value, note)`, `meter(label, used, limit)`,
`checks(results)`, `transcript(transcript)`, `diff(text)`.
Filters: `markdown`, `json`, `count` (1,234), `usd`, `percent`, `duration`, `moment`, `output`
(a program's); and for a `Usage`, `cost` and `tokens`, which mark an estimate.
Classes: `card`, `stack`, `row`, `grid`, `stats`, `scroll` (around a table), `number` (a cell),
`notice`, `muted`, `small`, `figure` (around an SVG) and `fold` (a `details`); `good`, `bad`,
`warn` and `info` give a badge or notice its tone. theme.css begins with the colour variables.

A fragment that the web page shows as well can have no `style` attribute or element, since the
page's content security policy drops them. Use classes, and SVG's presentation attributes.
"""

from functools import cache
from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from untildone.html import formats
from untildone.html.markdown import markdown
from untildone.html.transcript import Transcript

__all__ = ["Transcript", "environment", "markdown", "theme"]


@cache
def theme() -> str:
    return files(__name__).joinpath("theme.css").read_text(encoding="utf-8")


@cache
def environment(*packages: str) -> Environment:
    """The templates of these packages, and the shared ones."""
    made = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, __name__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.globals["theme"] = theme
    made.filters.update(
        markdown=markdown,
        json=formats.indented_json,
        count=formats.count,
        usd=formats.usd,
        cost=formats.cost,
        tokens=formats.tokens,
        output=formats.output,
        diff_lines=formats.diff_lines,
        percent=formats.percent,
        duration=formats.duration,
        moment=formats.moment,
        gist=formats.gist,
        visible=formats.visible,
    )
    return made
