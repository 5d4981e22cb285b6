from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from untildone.html import markdown
from untildone.html.markdown import LONGEST_MARKDOWN

HARMLESS = {
    "p",
    "br",
    "em",
    "strong",
    "s",
    "code",
    "pre",
    "a",
    "ul",
    "ol",
    "li",
    "blockquote",
    "hr",
    "h1",
    "h2",
    "h3",
    "h4",
    "h5",
    "h6",
}
HARMLESS |= {"table", "thead", "tbody", "tr", "th", "td"}


class Elements(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(str(html))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_ordinary_markdown_is_rendered():
    html = markdown("**a** `b`\n\n- c\n\n| d |\n|---|\n| e |\n\n[f](https://example.com)")
    assert {"strong", "code", "li", "td", "a"} <= {tag for tag, _ in Elements(html).tags}


@pytest.mark.parametrize(
    "text", ["<script>alert(1)</script>", "<img src=x onerror=alert(1)>", "<b>bold</b>"]
)
def test_html_stays_text(text):
    seen = Elements(markdown(text))
    assert (seen.tags, seen.text.strip()) == ([("p", {})], text)


def test_a_picture_becomes_a_link_that_loads_nothing():
    tags = dict(Elements(markdown("![chart](https://example.com/c.png)")).tags)
    assert "img" not in tags
    assert tags["a"]["href"] == "https://example.com/c.png"
    assert "noreferrer" in tags["a"]["rel"]


@pytest.mark.parametrize("address", ["javascript:alert(1)", "/api/runs", "data:text/html,x"])
def test_a_link_leads_only_to_another_site(address):
    assert not any("href" in attrs for _, attrs in Elements(markdown(f"[a]({address})")).tags)


def test_a_very_long_text_is_shown_as_it_is():
    text = "<i>*" * LONGEST_MARKDOWN
    seen = Elements(markdown(text))
    assert (seen.tags, seen.text) == ([("pre", {"tabindex": "0"})], text)


PIECES = [*"<>[]()!*`\"'&\n|#- \ud800", "img ", "script", "javascript:", "https://a.b", "onload="]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_no_text_gives_an_element_that_runs_or_loads(text):
    for tag, attrs in Elements(markdown(text)).tags:
        assert tag in HARMLESS
        assert set(attrs) <= {"href", "title", "start", "rel", "target"}
        assert attrs.get("href", "https:").startswith(("https:", "http:", "mailto:"))
