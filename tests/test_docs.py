"""The manual's code runs, its commands parse, and its links lead somewhere."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import pytest

from untildone.cli import application

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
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
        end = next((n for n, word in enumerate(words) if word in ("|", ">", "&", "&&")), None)
        application().parse_args(words[:end], exit_on_error=False, print_error=False)


@each_page
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
