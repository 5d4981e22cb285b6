import asyncio
import json
import os
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.needs import need
from tests.support.workspaces import Worked, contents, lay_out, write
from untildone import Agent, Budget
from untildone.core.events import ToolFinished
from untildone.core.permissions import Permissions
from untildone.testing import ScriptedModel, call
from untildone.tools.files import current_preview
from untildone.tools.files import search as searching
from untildone.tools.files.editor import _with_replaced
from untildone.tools.files.text import Text

BOM = b"\xef\xbb\xbf"
PDF = b"""%PDF-1.4
1 0 obj <</Type /Catalog /Pages 2 0 R>> endobj
2 0 obj <</Type /Pages /Kids [3 0 R] /Count 1>> endobj
3 0 obj <</Type /Page /Parent 2 0 R /Contents 4 0 R /Resources <</Font <</F 5 0 R>> >> >> endobj
4 0 obj <</Length 27>> stream
BT /F 9 Tf (Total 42) Tj ET
endstream endobj
5 0 obj <</Type /Font /Subtype /Type1 /BaseFont /Helvetica>> endobj
trailer <</Root 1 0 R>>
startxref
0
%%EOF"""


def work(root, *calls, **options):
    return Worked(root, *calls, tools=["files"], **options)


def read(path, **more):
    return call("read_file", path=str(path), **more)


def edit(old, new, path="f", **more):
    return call("edit_file", path=path, old=old, new=new, **more)


def search(text, **more):
    return call("search_files", text=text, **more)


@pytest.fixture(params=["rg", "grep"])
def searcher(request, monkeypatch):
    need(shutil.which(request.param), f"{request.param} is not installed")
    find = searching.trusted_program
    monkeypatch.setattr(
        searching, "trusted_program", lambda n, but: find(n, but) if n == request.param else None
    )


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
        (b"a\r\nb\nc\r\nd\n", edit("a\nb\nc", "a\nB\nc"), b"a\r\nB\nc\r\nd\n"),
        (b"a\r\nb\nc\n", edit("a\nb", "a"), b"a\r\nc\n"),
        (b"a\r\nb\nc\n", edit("a", "a\nx"), b"a\r\nx\r\nb\nc\n"),
        (b"a\r\nb\nc\r\n", edit("a\nb\n", "x\na\nb\n"), b"x\r\na\r\nb\nc\r\n"),
        (b"one 1\r\ntwo 2\nz\n", edit("one 1\ntwo 2", "two 3"), b"two 3\nz\n"),
        (b"a\r\nb\nc\r\n", write("f", "a\nb\nC\n"), b"a\r\nb\nC\r\n"),
        (b"a a\r\nb\na\n", edit("a", "x\ny", replace_all=True), b"x\r\ny x\r\ny\r\nb\nx\ny\n"),
        (b"a\r\nb\r\n", edit("\nb", "\nc"), b"a\r\nc\r\n"),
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
    assert worked.results[:3] == ["1\té\n2\tb"] * 3 and "not saved as UTF-8" in worked.results[3]


async def test_long_file_is_read_in_pages_that_fit_the_context(tmp_path):
    lay_out(tmp_path, {"f": "".join(f"line {n:04}\n" for n in range(1, 1001))})
    first, last = (await work(tmp_path, read("f"), read("f", from_line=999), context=4000)).results
    assert first.endswith("line 0380\n[Lines 1-380 of 1000. Next: from_line=381]")
    assert last == "line 0999\nline 1000\n"


async def test_write_that_changes_nothing_says_so(tmp_path):
    write = call("write_file", path="f", content="a")
    results = (await work(tmp_path, write, write)).results
    assert results == ["Wrote f.", "Wrote f. It held exactly this already."]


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
    assert worked.results[1] == "1\tb" and (tmp_path / "link").is_symlink()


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


async def test_listing_and_search_skip_what_git_ignores_unless_it_is_asked_for(tmp_path, searcher):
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


async def test_waiting_edit_is_previewed_against_the_file_as_it_is_now(tmp_path):
    def preview(name="edit_file"):
        arguments = {"path": "f", "old": "b", "new": "c"}
        return current_preview(Permissions(str(tmp_path)), "run", name, arguments)

    lay_out(tmp_path, {"f": "new\nb\n"})
    assert " new\n-b\n+c\n" in preview() and preview("shell") is None
    lay_out(tmp_path, {"f": "gone\n"})
    assert preview().startswith("This call will fail: old is not in f")


@pytest.mark.parametrize("context", [None, 8000])
@pytest.mark.parametrize(
    ("text", "old"),
    [("row 0\n" * 3, "row 0\nrow 0"), ("row 0\r\n" * 3, "row 0\nrow 0\n"), ("ababa", "aba")],
)
async def test_text_whose_places_overlap_is_not_unique(tmp_path, text, old, context):
    worked = await work(lay_out(tmp_path, {"f": text}), edit(old, "x"), context=context)
    assert "not unique" in worked.results[0] and (tmp_path / "f").read_bytes() == text.encode()


@given(st.lists(st.sampled_from(["\n", "\r\n"]), min_size=2, max_size=8), st.data())
def test_lines_that_an_edit_passes_over_keep_their_ends(ends, data):
    lines = [f"line {n}{end}" for n, end in enumerate(ends)]
    first = data.draw(st.integers(0, len(lines) - 1))
    last = data.draw(st.integers(first, len(lines) - 1))
    gone = data.draw(st.integers(first, last))
    span = len("".join(lines[:first])), len("".join(lines[: last + 1]))
    new = "".join(f"line {n}\n" for n in range(first, last + 1) if n != gone)
    edited = _with_replaced(Text("".join(lines)), [span], new)
    assert edited == "".join(lines[:gone] + lines[gone + 1 :])


async def test_letters_that_could_not_be_shown_are_never_saved_as_shown(tmp_path):
    before = contents(lay_out(tmp_path, {"f": "café 1\n".encode("cp1252"), "g": "x\n"}))
    seen = "caf\ufffd 2\n"
    calls = [write("f", seen), write("new", seen), append(seen, "g"), edit("x", seen, "g")]
    worked = await work(tmp_path, read("f"), [*calls, edit("caf\ufffd 1", "cafe 2")])
    assert all(result.startswith("Error") for result in worked.results[1:])
    assert contents(tmp_path) == before


@pytest.mark.parametrize("context", [None, 8000])
async def test_all_of_one_long_line_is_read_by_doing_as_the_result_says(tmp_path, context):
    line = json.dumps({f"key{n}": n for n in range(4000)})
    pieces = []

    def follow(request):
        if len(request.messages) == 1:
            return read("f")
        text, _, note = request.messages[-1].text.partition("\n")
        pieces.append(text.removeprefix("1\t"))
        return (
            read("f", **{k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", note)}) if note else "ok"
        )

    model = ScriptedModel(follow, context=None if context is None else 16_000)
    lay_out(tmp_path, {"f": line[:40_000] if context else line})
    await Agent(model, ["files"], workspace=tmp_path).run("go")
    assert len(pieces) > 2 and "".join(pieces) == (tmp_path / "f").read_text()


async def test_range_is_read_with_its_line_numbers(tmp_path):
    worked = await work(lay_out(tmp_path, {"f": "a\nb\nc\nd"}), read("f", from_line=2, to_line=3))
    assert worked.results == ["2\tb\n3\tc\n[Lines 2-3 of 4. Next: from_line=4]"]


async def test_several_edits_are_made_together_or_not_at_all(tmp_path):
    edits = [{"old": "a", "new": "b", "replace_all": True}, {"old": "b c", "new": "d"}]
    worked = await work(
        lay_out(tmp_path, {"f": "a a c"}),
        call("edit_file", path="f", edits=[*edits, {"old": "z", "new": ""}]),
        call("edit_file", path="f", old="c"),
        call("edit_file", path="f", edits=edits),
    )
    assert "Edit 3 of 3 failed" in worked.results[0] and "both old and new" in worked.results[1]
    assert worked.results[2] == "Edited f in 3 places." and (tmp_path / "f").read_text() == "b d"


async def test_search_by_pattern_and_glob_with_context(tmp_path, searcher):
    files = {"src/a.ts": "x\r\nlet v12\r\ny\r\nz\r\nq\r\nV3\r\n", "src/b.md": "v4", "c.tsx": "v5"}
    files |= {"wide.txt": "v6".encode("utf-16"), "src/x.log": "v7", ".gitignore": "*.log"}
    worked = await work(
        lay_out(tmp_path, {**files, "node_modules/d.ts": "v8", ".git/e.ts": "v9"}),
        search(r"v\d+$", regex=True, glob="*.{ts,tsx}", context_lines=1),
        search(r"v\d", regex=True, path="src", match_case=True),
        search(r"v\d", regex=True, glob="!src"),
        search(r"v\d"),
        search("(", regex=True),
        call("list_files", glob="src/**/*.ts"),
    )
    assert worked.results[0].split("\n") == [
        *("c.tsx:1: v5", "--", "src/a.ts-1- x", "src/a.ts:2: let v12", "src/a.ts-3- y"),
        *("--", "src/a.ts-5- q", "src/a.ts:6: V3"),
    ]
    assert worked.results[1:3] == [
        "src/a.ts:2: let v12\nsrc/b.md:1: v4",
        "c.tsx:1: v5\nwide.txt:1: v6",
    ]
    assert "set regex" in worked.results[3] and "search failed" in worked.results[4]
    assert worked.results[5] == "src/a.ts"


async def test_search_never_runs_a_program_from_the_workspace(tmp_path, monkeypatch):
    lay_out(tmp_path, {"bin/rg": f"#!/bin/sh\ntouch {tmp_path}/ran", "f": "needle"})
    (tmp_path / "bin/rg").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert (await work(tmp_path, search("ne+dle", regex=True))).results == ["f:1: needle"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("context", [None, 8000])
async def test_picture_and_pdf_are_read_as_what_they_are(tmp_path, context):
    lay_out(tmp_path, {"a.png": b"\x89PNG\r\n\x1a\n\0", "b.pdf": PDF, "c.pdf": b"%PDF-1.4 cut"})
    worked = await work(tmp_path, list(map(read, ["a.png", "b.pdf", "c.pdf"])), context=context)
    picture, document, damaged = worked.model.requests[-1].messages[-3:]
    assert picture.images[0].media_type == "image/png" and "damaged" in damaged.text
    assert "Total 42" in document.text and len(document.files) == (context is None)


async def test_looking_for_what_does_not_exist_is_no_error_of_the_run(tmp_path):
    calls = [read("a"), call("list_files", path="b"), search("x", path="c"), edit("y", "z"), "done"]
    lay_out(tmp_path, {"f": "x"})
    agent = Agent(ScriptedModel(calls), ["files"], workspace=tmp_path, budget=Budget(errors=1))
    assert (await agent.run("go")).status == "answered"


async def test_small_model_is_shown_the_small_files_that_its_task_names(tmp_path):
    lay_out(
        tmp_path, {"src/a.py": "x = 1\n", "my notes.md": "```", "big.txt": "b" * 2000, "o": "no"}
    )
    model = ScriptedModel([edit("y = 1", "y = 2", "src/a.py"), "done"], context=8000)
    task = "Fix src/a.py. See 'my notes.md', big.txt and ../o."
    await Agent(model, ["files"], workspace=tmp_path).run(task)
    shown = "src/a.py holds:\n```\nx = 1\n```"
    told, _, failed = model.requests[-1].messages
    assert told.briefings == (f"{shown}\n\nmy notes.md holds:\n````\n```\n````",)
    assert failed.text.endswith(f"Use write_file to give its whole new text. {shown}")


@pytest.mark.parametrize(
    ("path", "before", "new", "context", "refused"),
    [
        ("a.py", "if a:\n    x = 1\n", "x = 2\n  y = 3", 8000, True),
        ("a.py", "\ufeffif a:\r\n    x = 1\r\n", "x = (", 8000, True),
        ("a.py", "x = 1\n", "x = " + "-" * 100_000 + "1", 8000, True),
        ("a.py", "if a:\n    x = 1\n", "x = '\\d'", 8000, False),
        ("a.py", "if a\n    x = 1\n", "x = 2", 8000, False),  # one fault of two is mended
        ("a.py", "x = 1\n" + "#" * 2000, "x = (", 8000, False),  # too long to write whole
        ("a.txt", "x = 1\n", "x = (", 8000, False),
        ("a.py", "x = 1\n", "x = (", 200_000, False),
    ],
    ids=range(8),
)
async def test_small_models_edit_keeps_a_small_python_file_valid(
    tmp_path, path, before, new, context, refused
):
    (tmp_path / path).write_bytes(before.encode())
    agent = Agent(
        ScriptedModel([edit("x = 1", new, path), "done"], context=context),
        ["files"],
        workspace=tmp_path,
    )
    [result] = [e.result async for e in agent.stream("Go.") if isinstance(e, ToolFinished)]
    after = before if refused else before.replace("x = 1", new)
    assert (tmp_path / path).read_bytes() == after.encode()
    assert ("would break the file" in result and "Use write_file" in result) == refused


RATES = "RATE = 1\n\n\ndef low(): ...\n\n\nclass High: ...\n"


@pytest.mark.parametrize(
    ("path", "before", "after", "context", "lost"),
    [
        ("a.py", RATES, "RATE = 2\n", 8000, "High, low"),
        ("a.py", RATES, "def low(): return 2\n", 8000, "High"),
        ("a.ts", "const r = 1\nexport async function low() {}\n", "const r = 2\n", 8000, "low"),
        ("a.go", "var r = 1\nfunc Low() {}\n", "var r = 2\n", 8000, "Low"),
        ("a.py", RATES, RATES.replace("1", "2"), 8000, ""),
        ("a.py", RATES, RATES.replace("low", "least"), 8000, ""),
        ("a.py", "def f():\n    def inner(): ...\n", "def f(): ...\n", 8000, ""),
        ("a.py", "RATE = 1\nOLD = 3\n", "RATE = 2\n", 8000, ""),
        ("a.txt", "class notes\n", "None.\n", 8000, ""),
        ("a.py", RATES, "RATE = 2\n", 200_000, ""),
    ],
    ids=range(10),
)
async def test_small_model_cannot_put_a_part_of_a_source_file_in_place_of_all(
    tmp_path, path, before, after, context, lost
):
    (tmp_path / path).write_text(before)
    model = ScriptedModel([call("write_file", path=path, content=after), "done"], context=context)
    run = Agent(model, ["files"], workspace=tmp_path).stream("Go.")
    [result] = [event.result async for event in run if isinstance(event, ToolFinished)]
    assert (tmp_path / path).read_text() == (before if lost else after)
    assert (f"would delete {lost}. Use edit_file" if lost else f"Wrote {path}.") in result


async def test_small_models_tools_stay_short(tmp_path):
    tools = (await Worked(tmp_path, context=8000)).model.requests[0].tools
    assert {each.name: list(each.parameters["properties"]) for each in tools} == {
        "read_file": ["path", "from_line"],
        "write_file": ["path", "content"],
        "append_file": ["path", "content"],
        "edit_file": ["path", "old", "new"],
        "copy_file": ["source", "destination"],
        "list_files": ["path"],
        "search_files": ["text", "path"],
        "shell": ["command", "timeout"],
    }
    assert max(len(each.description) for each in tools) < 50
