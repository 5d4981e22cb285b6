import re

import pytest

from untildone.html import environment, formats


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(0.04, "0.0 s"), (9.96, "10 s"), (59.6, "1 min"), (125, "2 min 5 s"), (7260, "2 h 1 min")],
)
def test_a_duration_has_the_units_that_fit_it(seconds, shown):
    assert formats.duration(seconds) == shown


@pytest.mark.parametrize(
    ("amount", "shown"),
    [(None, "\N{EN DASH}"), (0, "$0.00"), (0.0042, "$0.0042"), (1234.5, "$1,234.50")],
)
def test_an_unknown_cost_differs_from_none_and_a_small_one_keeps_its_digits(amount, shown):
    assert formats.usd(amount) == shown


def test_characters_that_hide_or_reorder_text_are_spelt_out():
    assert formats.visible("rm \u202etxt.a\x1b[2K\n") == "rm \\u202etxt.a\\x1b[2K\n"


def test_a_gist_is_one_short_line():
    assert formats.gist({"path": "a.txt", "lines": [1, 2]}) == "a.txt, 1, 2"
    assert len(formats.gist({"text": "word\n" * 10_000})) < 200


def test_a_removed_line_that_looks_like_a_heading_shows_as_removed():
    diff = environment().get_template("macros.html").module.diff
    html = diff("--- a/q.sql\n+++ b/q.sql\n@@ -1 +1 @@\n--- a comment\n+SELECT 1\n")
    assert re.findall(r'<span class="(\w*)"', html) == ["head", "head", "head", "minus", "plus"]
