from hypothesis import given
from hypothesis import strategies as st

from untildone.tools.pages import page_of, split


@given(st.text("ab \n", max_size=300), st.integers(1, 50))
def test_pages_fit_and_lose_nothing(text, size):
    pages = split(text, size)
    assert "".join(pages) == text
    assert max(map(len, pages)) <= size


@given(st.integers(200, 2000), st.integers(0, 3000))
def test_page_with_its_heading_and_footer_fits_the_result(longest, heading):
    assert (
        len(page_of("x" * 9000, 1, longest, heading="h" * heading, tool="browser_read")) <= longest
    )
