import contextlib
import os

import pytest
from hypothesis import settings

from untildone.core import secrets

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run slow and embedded-model tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full") or os.environ.get("CI"):
        return
    for item in items:
        if item.get_closest_marker("slow") or item.get_closest_marker("embedded"):
            item.add_marker(pytest.mark.skip(reason="long; run with --full"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has its own journal, and none of the user's settings or keys."""
    for name in list(os.environ):
        if name.startswith("UNTILDONE_") or name.endswith(("_API_KEY", "_CUSTOM_HEADERS")):
            monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("UNTILDONE_HOME", str(folder))
    # A stream holds back what may start a key, so one test's keys would change another's text.
    monkeypatch.setattr(secrets, "_keys", ())
    return folder


@pytest.fixture
def kill_sandboxes(monkeypatch):
    """Has Monty's next few workers killed as they are handed out, as those still dying are."""
    from untildone.sandbox import monty

    session_of, doomed = monty._session, []

    @contextlib.contextmanager
    def session(*settings):
        with session_of(*settings) as opened:
            if doomed and doomed.pop():
                monty._kill(opened.worker_pid)
            yield opened

    monkeypatch.setattr(monty, "_session", session)
    return lambda count: doomed.extend([True] * count)
