import pytest

from tests.models.embedded.tiny import published
from untildone.models.embedded import engine
from untildone.models.embedded.conversion import convert, family_of


@pytest.fixture(scope="session")
def tiny_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    for name, content in published().items():
        (folder / name).write_bytes(content)
    convert(folder, family_of(folder), folder / "tiny.gguf", lambda done, total: None)
    return folder / "tiny.gguf"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder, and no server that outlives the test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(
        "UNTILDONE_THREADS", "1"
    )  # threads that wait for each other crawl under load
    engine.stop_all()
    yield tmp_path / "cache" / "untildone"
    engine.stop_all()
