"""Markdown from a model or a tool, as HTML that can run nothing and load nothing."""

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup

LONGEST_MARKDOWN = 100_000  # a longer text is shown as it is

# Without the image rule, `![a](b)` is a link, which loads nothing until someone follows it.
_parser = MarkdownIt("js-default", {"breaks": True, "maxNesting": 40}).disable("image")
_cleaner = nh3.Cleaner(
    tags=nh3.ALLOWED_TAGS - {"img"},
    attributes={"a": {"href", "title"}, "ol": {"start"}},
    set_tag_attribute_values={
        "a": {"target": "_blank"},
        "pre": {"tabindex": "0"},  # these two scroll, so the keyboard must reach them
        "table": {"tabindex": "0"},
    },
    url_schemes={"http", "https", "mailto"},
    url_relative="deny",
)


def markdown(text: str) -> Markup:
    text = text.encode(errors="replace").decode()
    if len(text) > LONGEST_MARKDOWN:
        return Markup('<pre tabindex="0">{}</pre>').format(text)
    return Markup(_cleaner.clean(_parser.render(text)))
