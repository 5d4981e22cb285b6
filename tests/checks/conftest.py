import pytest

from tests.checks.projects import SEARCH_PATH


@pytest.fixture(autouse=True)
def runners_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", SEARCH_PATH)
