"""Builds the manual's site: the README, the pages under docs/, and a reference from the code."""

import re
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import yaml

from untildone.cli import application
from untildone.web.app import create_app

ROOT = Path(__file__).parent.parent
PUBLIC_MODULES = [
    "untildone",
    "untildone.events",
    "untildone.testing",
    "untildone.models",
    "untildone.models.react",
    "untildone.workflow",
    "untildone.evals",
    "untildone.world",
]
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")
API_OPTIONS = {
    "show_root_heading": True,
    "show_root_full_path": False,
    "show_source": False,
    "show_bases": False,
    "show_if_no_docstring": True,
    "show_signature_annotations": True,
    "separate_signature": True,
    "merge_init_into_class": True,
    "members_order": "source",
    "filters": ["!^_"],
    "docstring_options": {"warnings": False},
}


def copy_pages(root: Path, pages: Path) -> None:
    """With the files that they link to, laid out as in the repository so that links hold."""
    for page in [*root.glob("*.md"), *root.glob("docs/**/*.md")]:
        linked = [(page.parent / path).resolve() for path in LINK.findall(page.read_text())]
        for file in filter(Path.is_file, [page, *linked]):
            target = pages / file.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)


def entry(module: str, name: str) -> str:
    if isinstance(value := getattr(import_module(module), name), str):
        return f"## {name}\n\nThe constant `{value!r}`."
    return f"::: {module}.{name}"


def routes() -> str:
    """The HTTP API, from its OpenAPI description."""
    spec = create_app(cast(Any, None)).openapi()  # no request is served, so it needs no service
    parts = ["# HTTP API"]
    for path, methods in spec["paths"].items():
        for method, route in methods.items():
            fields = {each["name"]: each for each in route.get("parameters", ())}
            for body in re.findall(r"schemas/(\w+)", str(route.get("requestBody"))):
                fields |= spec["components"]["schemas"][body]["properties"]
            listed = (f"- `{name}` {each.get('description', '')}" for name, each in fields.items())
            parts += [f"## `{method.upper()} {path}`", f"{route['summary'].capitalize()}."]
            parts += [route.get("description", ""), "\n".join(listed)]
    return "\n\n".join(parts)


def write_reference(pages: Path) -> list[str]:
    app = application()
    commands = (
        app[name].generate_docs(heading_level=2, usage_name=f"untildone {name}")
        for name in app
        if not name.startswith("-")
    )
    texts = {"commands": "\n\n".join(["# Commands and flags", *commands]), "http": routes()}
    for module in PUBLIC_MODULES:
        entries = (entry(module, name) for name in import_module(module).__all__)
        texts[module] = "\n\n".join([f"# {module}", *entries])
    (pages / "reference").mkdir()
    for name, text in texts.items():
        (pages / "reference" / f"{name}.md").write_text(text)
    return [f"reference/{name}.md" for name in texts]


def navigation(readme: str) -> list[dict[str, Any]]:
    """A section for each row of the README's table of pages."""
    rows = re.findall(r"^\| (\w+) \| (\[.*)", readme.partition("## Documentation")[2], re.M)
    return [{"Home": "README.md"}, *({title: LINK.findall(links)} for title, links in rows)]


def configure(root: Path, folder: Path) -> Path:
    pages = folder / "pages"
    copy_pages(root, pages)
    python = {"paths": [str(ROOT / "src")], "options": API_OPTIONS}
    settings = {
        "site_name": "untildone",
        "docs_dir": "pages",
        "nav": [
            *navigation((root / "README.md").read_text()),
            {"Reference": write_reference(pages)},
        ],
        "theme": {"font": False, "features": ["content.code.copy", "navigation.sections"]},
        "plugins": ["search", {"mkdocstrings": {"handlers": {"python": python}}}],
    }
    (config := folder / "mkdocs.yml").write_text(yaml.safe_dump(settings))
    return config


def main(root: Path, *, serve: bool = False) -> int:
    with tempfile.TemporaryDirectory() as folder:
        action = ["serve"] if serve else ["build", "--strict"]
        config = configure(root, Path(folder))
        code = subprocess.call([sys.executable, "-m", "zensical", *action, "-f", config])
        if not code and not serve:
            shutil.rmtree(root / "site", ignore_errors=True)
            shutil.move(Path(folder, "site"), root / "site")
        return code


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["serve"]):
        sys.exit("Usage: scripts/docs [serve]")
    sys.exit(main(ROOT, serve=bool(sys.argv[1:])))
