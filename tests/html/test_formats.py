import difflib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from untildone.html import environment, formats
from untildone.html.formats import diff_lines, output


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


def test_a_terminals_codes_are_left_out_and_other_control_characters_spelt_out():
    link = "\x1b]8;;http://a\x1b\\b\x1b]8;;\x07"
    assert output(f"\x1b[1;31mred\x1b(B\x1b[m\x1b[2K {link} \x00") == "red b \\x00"


LINES = st.lists(st.sampled_from(["a", "b", "", "++ c", "-- d", "@@ e", "diff f"]), max_size=20)


@given(LINES, LINES)
def test_each_numbered_line_of_a_diff_is_that_line_of_the_new_file(old, new):
    lines = diff_lines("\n".join(difflib.unified_diff(old, new, "a", "b", lineterm="", n=1)))
    assert all(new[line.number - 1] == line.text[1:] for line in lines if line.number)
    assert all(line.number for line in lines if line.kind == "plus")
    kinds = [line.kind for line in lines]
    assert kinds.count("plus") - kinds.count("minus") == len(new) - len(old)
