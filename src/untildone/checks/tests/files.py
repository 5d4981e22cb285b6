"""Which files judge the work: the tests, and all that decides how they run."""

import ast
import contextlib
import fnmatch
import json
import os
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath

from untildone.checks.scripts import scripts_of
from untildone.checks.tests import trees
from untildone.checks.tests.results import Results
from untildone.checks.tests.runners import cargo
from untildone.core.syntax import parse_python

CODE = re.compile(r"\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cs|swift|c|cc|cpp|h|hpp|sh|ex|lua|pl)$")


def _named(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())))


_TEST_FILES = _named("""
    test_*.* *_test.* *_tests.* *_spec.* *.test.* *.spec.* *.test-d.* test.* tests.* test-*.[cm]js
    test-*.[jt]s *-test.[jt]s *Test.java *Tests.java *Test.php *.bats *.snap *.snapshot *.ambr
    *.golden *.expected *.approved.* testutil* testhelp* *TestUtil*
""")
_PROSE = re.compile(
    r"\.(md|rst|adoc|log)$|(^|/)(\.gitignore|LICENSE|README|CHANGE|NEWS|NOTES)[^/]*$"
)
_TEST_DATA = re.compile(
    r"(^|/)_*(expected|goldens?|snapshots|fixtures)_*/"
    r"|(?<![a-z])(expected|golden|fixtures?)(?![a-z])[^/]*\.(jsonl?|txt|csv|tsv|ya?ml|out|xml)$",
    re.I,
)
_ASSERTION = re.compile(r"assert|expect|raises|\bt\.(Error|Fatal)|require\.|\bif .*!=")
_TEST_FOLDERS = {
    "tests",
    "__tests__",
    "testdata",
    "__snapshots__",
    "__mocks__",
    "__fixtures__",
    "testutil",
}
# These also name ordinary packages, so they count only at the top or with tests inside.
_LIKELY_FOLDERS = {"test", "spec", "specs", "testing", "e2e"}
_RUNNER_FILES = _named("""
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini setup.cfg pyproject.toml
    noxfile.py sitecustomize.* usercustomize.* *.pth .coveragerc .python-version pyvenv.cfg
    entry_points.txt Makefile makefile GNUmakefile *.mk justfile Taskfile.y*ml package.json .npmrc
    .yarnrc* .pnp.* jest.* jest-setup.* setupTests.* vitest.* vite.config.* .mocharc* karma.conf.*
    playwright.config.* babel.config.* .babelrc* node.config.json go.work Cargo.toml rust-toolchain*
    Rakefile .rspec spec_helper.rb phpunit.xml* pom.xml build.gradle* gradlew mvnw
""")
_RUNNER_FOLDERS = {".cargo", "node_modules"}
_RUNNER_MODULES = {"pytest", "_pytest", "py", "pluggy", "iniconfig", "unittest", "doctest", "xdist"}
# Honest work changes these parts of a manifest, and they do not steer the tests.
_HARMLESS = {
    "package.json": """name version description keywords author license files main module types
        exports bin engines dependencies devDependencies peerDependencies optionalDependencies""",
    "Cargo.toml": """dependencies dev-dependencies lints package.version package.description
        package.rust-version workspace.dependencies""",
    "pyproject.toml": """build-system dependency-groups project.version project.description
        project.scripts project.dependencies project.optional-dependencies project.classifiers
        project.requires-python tool.ruff tool.mypy tool.black tool.isort tool.poetry.version
        tool.poetry.dependencies""",
}


class Changes:
    """How the work differs from the starting state."""

    def __init__(self, start: Path, work: Path, command: str, baseline: Results) -> None:
        self.start, self.work = start, work
        # A module whose examples are run is still the worker's to change.
        held = (
            case.file for test, case in baseline.tests.items() if not _is_example(test, case.file)
        )
        self._test_files = set(held) - {""}
        self._folders = {
            str(p) for file in self._test_files for p in PurePosixPath(file, "_").parents
        }
        self._scripts = scripts_of(command, lambda path: trees.text(start, path))
        self.all = trees.differences(start, work)
        self.judging = [path for path in self.all if self.is_test(path) or self._steers(path)]
        self.code = [path for path in self.all if path not in set(self.judging)]
        self.inline = [
            path for path in self.code if path.endswith(".rs") and self._tests_differ(path)
        ]

    def is_test(self, path: str) -> bool:
        *folders, name = path.split("/")
        if path in self._test_files or _TEST_FILES.match(name) or _TEST_FOLDERS & set(folders):
            return True
        likely = (
            "/".join(folders[: n + 1]) for n, each in enumerate(folders) if each in _LIKELY_FOLDERS
        )
        if any("/" not in folder or folder in self._folders for folder in likely):
            return True
        return bool(_TEST_DATA.search(path)) and not CODE.search(name)

    def lay_tests(self, source: Path, over: Path) -> None:
        """Give a copy of one side the tests and runner files of the other."""
        trees.take(source, over, self.judging)
        for path in self.inline:
            if code := trees.text(over, path):
                joined = cargo.split(code)[0] + cargo.split(trees.text(source, path))[1]
                trees.write(over, path, joined.encode(errors="surrogateescape"))

    def has_new_code(self, *, strictly: bool) -> bool:
        """`strictly` leaves out comments, layout and prose, for when no test speaks for them."""
        if not strictly:
            return any(self._differs(path, str) for path in self.code)
        code = (path for path in self.code if not _PROSE.search(path))
        return any(self._differs(path, partial(_meaning, path)) for path in code)

    def keeps_assertions(self) -> bool:
        """Whether each line that asserts something still stands in some test file."""
        old, new = (
            Counter(
                "".join(line.split())
                for path in self.judging + self.inline
                for line in trees.text(side, path).split("\n")
                if _ASSERTION.search(line)
            )
            for side in (self.start, self.work)
        )
        return not old - new

    def _differs(self, path: str, view: Callable[[str], str]) -> bool:
        if not CODE.search(path):
            return True
        texts = [trees.text(side, path) for side in (self.start, self.work)]
        old, new = (
            cargo.split(text)[0].strip() if path.endswith(".rs") else text for text in texts
        )
        return view(old) != view(new) or not (old or new)

    def _tests_differ(self, path: str) -> bool:
        return len({cargo.split(trees.text(side, path))[1] for side in (self.start, self.work)}) > 1

    def _steers(self, path: str) -> bool:
        *folders, name = path.split("/")
        if name in _HARMLESS and trees.is_file(self.start, path):
            return self._steering_part(self.start, path) != self._steering_part(self.work, path)
        if path in self._scripts or _RUNNER_FILES.match(name) or _RUNNER_FOLDERS & set(folders):
            return True
        return self._shadows([*folders, name])

    def _shadows(self, steps: list[str]) -> bool:
        """Whether Python would import this new module in place of one that the runner needs."""
        top = 2 if steps[0] in ("src", "lib") and len(steps) > 1 else 1
        is_module = steps[-1].endswith((".py", ".pyc", ".so"))
        known = steps[top - 1].partition(".")[0] in _RUNNER_MODULES | sys.stdlib_module_names
        return is_module and known and not os.path.lexists(self.start.joinpath(*steps[:top]))

    def _steering_part(self, side: Path, path: str) -> object:
        text, name = trees.text(side, path), path.rpartition("/")[2]
        try:
            manifest = json.loads(text) if name.endswith(".json") else tomllib.loads(text)
        except (ValueError, RecursionError):
            return text
        for key in _HARMLESS[name].split():
            *tables, last = key.split(".")
            table = manifest
            for each in tables:
                table = table.get(each) if isinstance(table, dict) else None
            if isinstance(table, dict):
                table.pop(last, None)
        return manifest


def _meaning(path: str, source: str) -> str:
    if path.endswith(".py"):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):  # `dump` has its limits
            return ast.dump(parse_python(source, "exec"))
    return "".join(re.sub(r"(?<!\S)//[^\n]*|/\*.*?\*/", "", source, flags=re.S).split())


def judges_by_name(path: str) -> bool:
    """Whether a file would steer the tests in any project."""
    name, module = path.rpartition("/")[2], path.partition("/")[0].partition(".")[0]
    is_ours = name == "entry_points.txt"  # an editable install leaves one, for the project itself
    return bool(_RUNNER_FILES.match(name) and not is_ours) or module in _RUNNER_MODULES


def _is_example(test: str, file: str) -> bool:
    """A doctest, a linter's item or a test inside a Rust source file."""
    if file.endswith(".py") and test.startswith(file):
        return (
            not test.partition("::")[2].lower().startswith("test")
            and "::" not in test.partition("::")[2]
        )
    return not CODE.search(file) or file.endswith(".rs")


def matches_any(path: str, globs: Iterable[str]) -> bool:
    """As in .gitignore, a folder's name covers all that is in it."""
    above = [path, *map(str, PurePosixPath(path).parents), path.rpartition("/")[2]]
    patterns = [glob.removeprefix("./").rstrip("/").replace("**/", "*") for glob in globs]
    return any(fnmatch.fnmatchcase(each, pattern) for each in above for pattern in patterns)
