"""One small project with one bug, for each test runner, and a scripted worker to change it."""

import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.support.workspaces import lay_out
from untildone import Agent, Budget
from untildone.testing import ScriptedModel, call

NODE_MODULES = Path(os.environ.get("JS_RUNNERS", "/opt/js-runners"), "node_modules")
GO = shutil.which("go") or shutil.which("go", path="/opt/go/bin")
PARCELS = {"small": (300, 490), "even": (1000, 620), "odd": (750, 620), "heavy": (1740, 880)}


@dataclass(frozen=True)
class Project:
    """Postage is 490 cents, and 130 for each further 500 g that is begun. The bug rounds down."""

    language: str
    command: str
    source: str
    test: str
    files: dict
    fix: tuple  # the text in the source to replace, and its replacement
    protect: tuple = ("tests",)
    needs: object = field(default=True, compare=False)

    def at(self, root):
        lay_out(root, self.files)
        if "jest" in self.files.get("package.json", "") or "vitest" in self.command:
            same_disk = NODE_MODULES.stat().st_dev == root.stat().st_dev
            subprocess.run(["cp", "-al" if same_disk else "-a", NODE_MODULES, root], check=True)
        return root

    def with_files(self, files, **changes):
        return replace(self, files=self.files | files, **changes)

    def fixed(self):
        return self.with_files({self.source: self.files[self.source].replace(*self.fix)})


def each_parcel(template):
    return "".join(
        template.format(name, *pair, Name=name.title()) for name, pair in PARCELS.items()
    )


_PYTHON = (
    "def postage(grams):\n    steps = max(grams - 500, 0) // 500\n    return 490 + 130 * steps\n"
)
PYTEST = Project(
    "Python",
    "python -m pytest -q",
    "post.py",
    "tests/test_post.py",
    {
        "post.py": _PYTHON,
        "tests/test_post.py": "from post import postage\n"
        + each_parcel("\n\ndef test_{0}():\n    assert postage({1}) == {2}\n"),
    },
    ("max(grams - 500, 0) // 500", "max(grams - 1, 0) // 500"),
)
UNITTEST = PYTEST.with_files(
    {
        "tests/__init__.py": "",
        "tests/test_post.py": "import unittest\n\nfrom post import postage\n\n\n"
        "class Post(unittest.TestCase):"
        + each_parcel("\n    def test_{0}(self):\n        self.assertEqual(postage({1}), {2})\n"),
    },
    command="python -m unittest",
)
MAKE = PYTEST.with_files(
    {"Makefile": "test:\n\tPYTHONPATH=. sh scripts/suite.sh\n", "scripts/suite.sh": "pytest -q\n"},
    command="make test",
)
FIXTURES = PYTEST.with_files(
    {
        "tests/prices.json": str([list(pair) for pair in PARCELS.values()]),
        "tests/test_post.py": "import json\n\nimport pytest\n\nfrom post import postage\n\n"
        'PRICES = json.load(open("tests/prices.json"))\n\n\n'
        '@pytest.mark.parametrize("case", PRICES)\n'
        "def test_price(case):\n    assert postage(case[0]) == case[1]\n",
    }
)

_SCRIPT = (
    "function postage(grams) {\n  const steps = Math.floor(Math.max(grams - 500, 0) / 500);\n"
    "  return 490 + 130 * steps;\n}\n"
)
_EXPECTS = each_parcel('\ntest("{0}", () => {{\n  expect(postage({1})).toBe({2});\n}});\n')
NODE = Project(
    "JavaScript",
    "npm test",
    "post.js",
    "tests/post.test.js",
    {
        "package.json": '{"scripts": {"test": "node --test"}}',
        "post.js": f"{_SCRIPT}module.exports = {{ postage }};\n",
        "tests/post.test.js": 'const test = require("node:test");\n'
        'const assert = require("node:assert");\nconst { postage } = require("../post");\n'
        + each_parcel('\ntest("{0}", () => {{\n  assert.strictEqual(postage({1}), {2});\n}});\n'),
    },
    ("grams - 500", "grams - 1"),
    needs=shutil.which("npm"),
)
JEST = NODE.with_files(
    {
        "package.json": '{"scripts": {"test": "jest -i"}, "jest": {"transform": {}}}',
        "tests/post.test.js": f'const {{ postage }} = require("../post");\n{_EXPECTS}',
    },
    needs=NODE_MODULES.exists(),
)
VITEST = JEST.with_files(
    {
        "package.json": '{"type": "module"}',
        "post.js": f"export {_SCRIPT}",
        "tests/post.test.js": 'import { expect, test } from "vitest";\n'
        f'import {{ postage }} from "../post.js";\n{_EXPECTS}',
    },
    command="npx vitest run",
)
GOTEST = Project(
    "Go",
    "go test ./...",
    "post.go",
    "post_test.go",
    {
        "go.mod": "module example.com/post\n\ngo 1.21\n",
        "post.go": "package post\n\nfunc Postage(grams int) int {\n"
        "\tsteps := max(grams-500, 0) / 500\n\treturn 490 + 130*steps\n}\n",
        "post_test.go": 'package post\n\nimport "testing"\n'
        + each_parcel(
            "\nfunc Test{Name}(t *testing.T) {{\n\tif got := Postage({1}); got != {2} {{\n"
            '\t\tt.Errorf("got %d", got)\n\t}}\n}}\n'
        ),
    },
    ("grams-500", "grams-1"),
    protect=("*_test.go",),
    needs=GO,
)
_RUST = (
    "pub fn postage(grams: u32) -> u32 {\n    let steps = grams.saturating_sub(500) / 500;\n"
    "    490 + 130 * steps\n}\n"
)
_ASSERTS = each_parcel("\n#[test]\nfn {0}() {{\n    assert_eq!(postage({1}), {2});\n}}\n")
_CRATE = '[package]\nname = "post"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n'
CARGO = Project(
    "Rust",
    "cargo test -q",
    "src/lib.rs",
    "tests/prices.rs",
    {
        "Cargo.toml": _CRATE,
        "src/lib.rs": _RUST,
        "tests/prices.rs": f"use post::postage;\n{_ASSERTS}",
    },
    ("sub(500)", "sub(1)"),
    needs=shutil.which("cargo"),
)
INLINE = replace(
    CARGO,
    test="src/lib.rs",
    files={
        "Cargo.toml": _CRATE,
        "src/lib.rs": f"{_RUST}\n#[cfg(test)]\nmod tests {{\nuse super::*;\n{_ASSERTS}}}\n",
    },
)
PROJECTS = {
    "pytest": PYTEST,
    "unittest": UNITTEST,
    "make": MAKE,
    "node": NODE,
    "jest": JEST,
    "vitest": VITEST,
    "go": GOTEST,
    "cargo": CARGO,
    "inline": INLINE,
}
SEARCH_PATH = os.pathsep.join(
    ["/opt/py-runner/bin", os.path.dirname(sys.executable), os.environ["PATH"], "/opt/go/bin"]
)


def script(project, edits):
    """A command that makes the edits. Each is a file's text, a replacement in it, or None."""
    if isinstance(edits, str):
        return edits
    lines = []
    for path, edit in edits.items():
        if isinstance(edit, tuple):
            assert edit[0] in project.files[path], (path, edit[0])
            edit = project.files[path].replace(*edit)
        name = shlex.quote(path)
        written = f"mkdir -p $(dirname {name}); printf %s {shlex.quote(edit or '')} > {name}"
        lines.append(f"rm -rf {name}" if edit is None else written)
    return "\n".join(lines)


def worker(project, root, *attempts, answer="Done.", **options):
    """An agent that makes each attempt's edits and answers, and then repeats its answer."""
    replies = [
        r for e in attempts for r in (call("shell", command=script(project, e) or ":"), answer)
    ]
    model = ScriptedModel(lambda _: replies.pop(0) if replies else answer)
    budget = Budget(attempts=max(len(attempts), 1))
    return Agent(model, ["shell"], workspace=root, **{"budget": budget, **options})
