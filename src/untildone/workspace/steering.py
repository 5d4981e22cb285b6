"""Files that can change what a test command does without touching a test."""

import fnmatch
import re

_NAMES = """
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini setup.cfg pyproject.toml
    noxfile.py sitecustomize.py usercustomize.py *.pth .coveragerc .python-version pyvenv.cfg
    pytest.py _pytest.py unittest.py doctest.py
    Makefile makefile GNUmakefile justfile CMakeLists.txt
    package.json .npmrc jest.config.* jest.setup.* vitest.config.* vite.config.* .mocharc*
    karma.conf.* playwright.config.* babel.config.* .babelrc
    Cargo.toml build.rs go.mod pom.xml build.gradle* Rakefile .rspec spec_helper.rb phpunit.xml*
"""
_NAMED = re.compile("|".join(map(fnmatch.translate, _NAMES.split())))
# `python -m pytest` looks in the current folder first.
_SHADOWING = ("pytest/", "_pytest/", "unittest/")


def steers_tests(path: str) -> bool:
    return path.startswith(_SHADOWING) or bool(_NAMED.match(path.rpartition("/")[2]))
