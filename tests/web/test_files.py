import pytest

from tests.web.serving import Held
from untildone.testing import call

PAGE = "<script>alert(1)</script>\n"


@pytest.fixture
def written(serve, tmp_path):
    (tmp_path / "old.txt").write_text("old\n")
    (tmp_path / "untouched.txt").write_text("private\n")
    writes = [
        call("write_file", path="old.txt", content="new\n"),
        call("write_file", path="site/ä #1.html", content=PAGE),
    ]
    api = serve([writes, "Written.", Held("More")], ["files"], workspace=tmp_path)
    api.rested(run := api.start())
    return api, f"/api/runs/{run}"


def test_changed_files_are_listed_diffed_and_downloaded_but_never_rendered(written):
    api, run = written
    assert api.get(f"{run}/files").json()["files"] == [
        {"path": "old.txt", "change": "changed"},
        {"path": "site/ä #1.html", "change": "added"},
    ]
    assert "-old\n+new\n" in api.get(f"{run}/diff").text
    download = api.get(f"{run}/files/site/ä %231.html")
    assert download.text == PAGE
    assert download.headers["Content-Type"] == "application/octet-stream"
    assert download.headers["Content-Disposition"].startswith("attachment;")
    page = api.get(f"{run.removeprefix('/api')}/files").text
    assert "+&lt;script&gt;" in page and f"{run}/files/site/%C3%A4%20%231.html" in page


def test_no_other_file_is_downloaded_not_even_through_a_link(written, tmp_path):
    api, run = written
    (tmp_path / "old.txt").unlink()
    (tmp_path / "old.txt").symlink_to("untouched.txt")
    for path in ("untouched.txt", "old.txt", "site%2F..%2Funtouched.txt", "site", "%00"):
        assert api.get(f"{run}/files/{path}").status_code == 404


def test_undo_spares_the_users_own_edit_and_a_running_run(written, tmp_path):
    api, run = written
    (tmp_path / "old.txt").write_text("mine\n")
    assert "untildone undo" in api.post(f"{run}/undo").json()["detail"]
    assert (tmp_path / "old.txt").read_text() == "mine\n"
    (tmp_path / "old.txt").write_text("new\n")
    api.post(f"{run}/message", json={"message": "Go on"})
    assert api.post(f"{run}/undo").status_code == 409
    api.post(f"{run}/cancel")
    assert api.post(f"{run}/undo").json() == {"restored": ["old.txt", "site/ä #1.html"]}
    assert (tmp_path / "old.txt").read_text() == "old\n"


def test_a_server_with_another_workspace_neither_shows_nor_undoes_them(
    written, serve, tmp_path_factory
):
    other, run = serve(workspace=tmp_path_factory.mktemp("other")), written[1]
    reads = [other.get(f"{run}/{part}") for part in ("files", "files/old.txt", "diff")]
    assert {response.status_code for response in [*reads, other.post(f"{run}/undo")]} == {403}
