import pytest

from tests.checks.projects import SEARCH_PATH


@pytest.fixture(autouse=True)
def quick_pytest(monkeypatch):
    monkeypatch.setenv("PATH", SEARCH_PATH)
