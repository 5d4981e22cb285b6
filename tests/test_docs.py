"""The manual's code runs, its commands parse, and its links lead somewhere."""

import ast
import inspect
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import untildone
from untildone.cli import application

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [code for language, code in found if language in languages]


def compiled(code, page):
    return compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@pytest.mark.parametrize("name", ["library", "checks", "workflows"])
async def test_examples_on_a_scripted_model_run(name):
    page, names = ROOT / "docs" / f"{name}.md", {"__name__": __name__}
    for code in blocks(page, "python"):
        if inspect.isawaitable(result := eval(compiled(code, page), names)):
            await result
    assert "outcome" in names


@each_page
def test_examples_compile_and_import_only_public_names(page):
    for code in blocks(page, "python"):
        compiled(code, page)
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("untildone"):
                module = __import__(node.module, fromlist=["__all__"])
                assert {alias.name for alias in node.names} <= set(module.__all__), node.module


@each_page
def test_commands_parse(page):
    text = "\n".join(blocks(page, "sh", "bash", "console")).replace("\\\n", " ")
    for line in re.findall(r"(?:^|[ /])untildone (.*)", text, re.M):
        words = shlex.split(line, comments=True)
        end = next((n for n, word in enumerate(words) if word in ("|", ">", "&", "&&", "<")), None)
        application().parse_args(words[:end], exit_on_error=False, print_error=False)


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in listed] == []


@pytest.mark.slow
def test_the_site_has_a_reference_and_search_and_a_broken_link_fails_it(tmp_path):
    for name in ("docs", "examples", "src"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("README.md", "CONTRIBUTING.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = runpy.run_path(str(ROOT / "scripts/manual.py"))["main"]
    assert build(tmp_path) == 0
    index = (tmp_path / "site/search.json").read_text()
    words = ("--may-change", "run_sync", "skip_conflicts", "Catch a cheat")
    assert [word for word in words if word not in index] == []
    (tmp_path / "docs/lost.md").write_text("[A link](tutorial.md#no-such-heading)")
    assert build(tmp_path) != 0


def test_help_of_run_starts_with_the_main_flags():
    flags = re.findall(r"^. (--[\w-]+)", untildone("run", "--help").stdout, re.M)
    assert flags[:5] == ["--tests", "--model", "--worker", "--branch", "--max-cost"]
    assert len(flags) == len(set(flags))


@pytest.mark.slow
def test_tab_completes_commands_and_flags(tmp_path):
    done = untildone("--install-completion", "--shell", "bash", env={"HOME": str(tmp_path)})
    assert done.returncode == 0, done.stderr

    def completed(*words):
        script = f"""
            source {tmp_path}/.bashrc
            COMP_WORDS=(untildone {" ".join(words)}); COMP_CWORD={len(words)}
            COMP_LINE="${{COMP_WORDS[*]}}"; COMP_POINT=${{#COMP_LINE}}
            $(complete -p untildone | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${{COMPREPLY[@]}}"
        """
        return subprocess.check_output(["bash", "-c", script], text=True).split()

    assert completed("ver") == ["verify"]
    assert completed("run", "--bra") == ["--branch"]
