import asyncio
import os

import pytest

from tests.support.workspaces import Worked, contents, lay_out, write
from untildone.testing import call

BOM = b"\xef\xbb\xbf"


def work(root, *calls, **options):
    return Worked(root, *calls, tools=["files"], **options)


def read(path, **more):
    return call("read_file", path=str(path), **more)


def edit(old, new, path="f"):
    return call("edit_file", path=path, old=old, new=new)


def append(content, path="f"):
    return call("append_file", path=path, content=content)


def copy(source, destination):
    return call("copy_file", source=source, destination=destination)


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (b"a\r\nb\r\n", write("f", "x\ny\n"), b"x\r\ny\r\n"),
        (b"a\r\nb\r\nc", edit("a\nb", "x\ny"), b"x\r\ny\r\nc"),
        (b"a\r\nb\nc\nd\n", edit("c", r"\1"), b"a\r\nb\n\\1\nd\n"),
        (BOM + b"a\n", write("f", "é"), BOM + "é".encode()),
        ("\ufeffa\r\n".encode("utf-16-le"), append("é"), "\ufeffa\r\né\r\n".encode("utf-16-le")),
        (b"caf\xe9 1", edit("1", "2"), b"caf\xe9 2"),
        (b"caf\xe9 1", edit("1", "é"), b"caf\xe9 1"),
        (b"a", append("b"), b"a\nb\n"),
        (b"a", append("\nb\n"), b"a\nb\n"),
        (b"", append("b"), b"b\n"),
    ],
)
async def test_change_keeps_line_ends_encoding_and_mode(tmp_path, before, change, after):
    (lay_out(tmp_path, {"f": before}) / "f").chmod(0o750)
    await work(tmp_path, change)
    assert contents(tmp_path) == {"f": ("0o100750", after)}


async def test_file_reads_the_same_however_it_was_saved(tmp_path):
    saved = {"a": "é\nb\n", "b": BOM + "é\r\nb\r\n".encode(), "c": "é\r\nb\r\n".encode("utf-16")}
    worked = await work(lay_out(tmp_path, {**saved, "d": b"\xe9"}), list(map(read, "abcd")))
    assert worked.results[:3] == ["é\nb\n"] * 3 and "not saved as UTF-8" in worked.results[3]


async def test_long_file_is_read_in_pages_that_fit_the_context(tmp_path):
    lay_out(tmp_path, {"f": "".join(f"line {n:04}\n" for n in range(1, 1001))})
    first, last = (await work(tmp_path, read("f"), read("f", from_line=999), context=4000)).results
    assert first.endswith("line 0380\n[Lines 1-380 of 1000. Next: from_line=381]")
    assert last == "line 0999\nline 1000\n"


async def test_copy_is_exact_and_leaves_the_source(tmp_path):
    (lay_out(tmp_path, {"f": b"\0\xff\r\n", "old/x": ""}) / "f").chmod(0o755)
    await work(tmp_path, copy("f", "new/g"), copy("f", "old"))
    found = contents(tmp_path)
    assert found["f"] == found["new/g"] == found["old/f"] == ("0o100755", b"\0\xff\r\n")


async def test_bad_call_changes_nothing_and_says_how_to_mend_it(tmp_path):
    lay_out(tmp_path, {"f": "total = 1\nx\nx\n", "notes.txt": "", "d/bin": b"\0", "fixed": ""})
    (tmp_path / "fixed").chmod(0o444)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    before = contents(tmp_path)
    advice = [
        (read("note.txt"), "Did you mean notes.txt?"),
        (read("d"), "Use list_files"),
        (read("d/bin"), "not a text file"),
        (read("pipe"), "not a regular file"),
        (read("loop"), "cannot be read"),
        (read("f", from_line=9), "only 3 lines"),
        (edit("total=1", "y"), "The nearest line is:\ntotal = 1"),
        (edit("TOTAL_SUM = 25", "y"), "The nearest line is:\ntotal = 1"),
        (edit("unheard of", "y"), "Read the file"),
        (edit("x", "y"), "2 times"),
        (edit("", "y"), "use append_file"),
        (edit("a", "b", "missing"), "There is no file"),
        (copy("f", "./f"), "the same file"),
        (copy("missing", "f"), "There is no file"),
        (write("d", ""), "not a file"),
        (write("", ""), "not a file"),
        (write("new/", ""), "not a file"),
        (write("f/g", ""), "cannot be written"),
        (write("fixed", "x"), "read-only"),
        (write("n" * 300, ""), "Use another path"),
        (write("new/" + "n" * 300, ""), "Use another path"),
        (write("a\nb", ""), "is no path"),
        (call("list_files", path="missing"), "Leave the path out"),
    ]
    worked = await work(tmp_path, [each for each, _ in advice])
    assert worked.outcome.status == "answered", worked.outcome.detail
    for result, (_, expected) in zip(worked.results, advice, strict=True):
        assert result.startswith("Error") and expected in result
    assert contents(tmp_path) == before


async def test_nothing_outside_the_workspace_is_reached(tmp_path):
    outside = lay_out(tmp_path / "work-outside", {"canary": "feathers"})
    root = lay_out(tmp_path / "work", {"f": "mine"})
    (root / "door").symlink_to(outside)
    (root / "link").symlink_to(outside / "canary")
    (root / "dangling").symlink_to(outside / "new")
    before = contents(outside)
    paths = ["../work-outside/canary", f"{outside}/canary", "door/canary", "link", "dangling"]
    paths += ["door/../work-outside/new", "missing/../../work-outside/canary"]
    calls = [
        each
        for path in paths
        for each in (read(path), write(path, "x"), copy(path, "f"), copy("f", path))
    ]
    calls.append(call("list_files", path="door"))
    worked = await work(root, calls, call("search_files", text="feathers"))
    assert all("outside the workspace" in result for result in worked.results[:-1])
    assert worked.results[-1].startswith("No line") and contents(outside) == before


async def test_links_and_full_paths_within_the_workspace_work(tmp_path):
    (lay_out(tmp_path, {"f": "a"}) / "link").symlink_to("f")
    worked = await work(tmp_path, write("link", "b"), read(tmp_path / "f"))
    assert worked.results[1] == "b" and (tmp_path / "link").is_symlink()


async def test_git_tool_files_and_the_journal_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("UNTILDONE_HOME", str(tmp_path / "home"))
    source = "import untildone\n@untildone.tool\ndef noop() -> None: ..."
    lay_out(tmp_path, {"tools.py": source, ".git/config": ""})
    (tmp_path / "link").symlink_to(".git")
    paths = ["tools.py", ".git/config", "link/hook", "sub/.GIT/x", "home/x", "own.db", "own.locks"]
    calls = [*(write(path, "x") for path in paths), read("own.db")]
    tools = ["files", tmp_path / "tools.py"]
    worked = await Worked(
        tmp_path, calls, call("list_files"), tools=tools, journal=tmp_path / "own.db"
    )
    assert all(result.startswith("Error") for result in worked.results[:-1])
    assert worked.results[-1] == "link\ntools.py"


async def test_listing_and_search_skip_what_git_ignores_unless_it_is_asked_for(tmp_path):
    files = {"a.txt": "x\n  A needle\n", "src/b": "needle", "out/c": "needle", "d": b"\0needle"}
    lay_out(tmp_path, {**files, ".gitignore": "out/\r\n[\r\n!\r\n", "__pycache__/e": "needle"})
    worked = await work(
        tmp_path,
        call("list_files"),
        call("search_files", text="Needle"),
        call("search_files", text="needle", path="out"),
    )
    assert worked.results == [
        ".gitignore\na.txt\nd\nsrc/\nsrc/b",
        "a.txt:2: A needle\nsrc/b:1: needle",
        "out/c:1: needle",
    ]


async def test_long_listing_and_search_say_that_there_is_more(tmp_path):
    lay_out(tmp_path, {"z": "", **{f"many/{n}": "x" for n in range(300)}})
    listed, found = (
        await work(tmp_path, call("list_files"), call("search_files", text="x"))
    ).results
    assert "\nz\n[There are more" in listed and found.endswith("or a path.]")


async def test_edits_of_runs_side_by_side_never_overlap(tmp_path):
    await asyncio.gather(
        *(work(tmp_path, [append(f"{run}{n}") for n in range(5)]) for run in "abcd")
    )
    assert sorted((tmp_path / "f").read_text().split()) == [
        f"{r}{n}" for r in "abcd" for n in range(5)
    ]


async def test_approval_shows_the_diff_before_anything_is_written(tmp_path):
    worked = await work(lay_out(tmp_path, {"f": "a\nb\n"}), edit("b", "c"), ask=["edit_file"])
    assert worked.outcome.pending[0].preview == "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n"
    assert (tmp_path / "f").read_text() == "a\nb\n"
