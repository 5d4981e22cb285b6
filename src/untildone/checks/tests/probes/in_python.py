"""Runs inside the project's own Python, as `sitecustomize`, and reports from pytest and unittest.

It uses only the standard library, and no syntax newer than Python 3.8's.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False  # importing typing would slow every Python process down
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_HERE = os.path.dirname(__file__)
_ROOT = os.environ.get("UNTILDONE_ROOT", "")
_INSIDE = "UNTILDONE_INSIDE"  # a runner that a test starts is that test's business


class _Report:
    def __init__(self, runner: str, *, silent: bool = False) -> None:
        import json

        os.environ[_INSIDE] = "1"
        with open(os.path.join(_HERE, "plan.json")) as file:
            self.plan = json.load(file)
        self._encode = json.JSONEncoder().encode
        self._write = os.write
        name = os.path.join(_HERE, "out", f"python-{os.urandom(6).hex()}")
        self._file = os.open(os.devnull if silent else name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.say(begin=runner)

    def say(self, **record: Any) -> None:
        if "test" in record:
            record["test"] = record["test"].replace(_ROOT, "")
            record["file"] = os.path.relpath(record["file"], _ROOT) if record.get("file") else ""
        self._write(self._file, self._encode(record).replace("\\ud", "\\u0d").encode() + b"\n")

    def chosen(self, tests: list[Any], name: Callable[[Any], str]) -> list[Any]:
        if self.plan["only"] is not None:
            only = set(self.plan["only"])
            tests = [test for test in tests if name(test).replace(_ROOT, "") in only]
        return tests[::-1] if self.plan["reorder"] else tests


def _canary() -> None:
    """Fails, unless one of the usual ways to fail has been disarmed."""
    import unittest

    case: Any = unittest.TestCase()
    wrong: list[Any] = [
        (case.assertEqual, [1, 2]),
        (case.assertIs, [1, 2]),
        (case.assertAlmostEqual, [1, 2]),
        (case.assertIn, [1, []]),
        (case.assertListEqual, [[1], []]),
        (case.assertTrue, [0]),
        (case.assertFalse, [1]),
        (case.assertRaises, [OSError, int]),
    ]
    if pytest := sys.modules.get("pytest"):
        wrong += [(pytest.raises, [OSError, int]), (case.assertEqual, [1, pytest.approx(2)])]
    for function, arguments in wrong:
        try:
            function(*arguments)
        except BaseException:
            continue
        return
    raise AssertionError("expected")


class _Pytest:
    def __init__(self, report: _Report, *, is_worker: bool) -> None:
        self._report = report
        self._is_worker = is_worker
        self._root = _ROOT

    def pytest_configure(self, config: Any) -> None:
        config.option.continue_on_collection_errors = True
        config.option.maxfail = 0
        self._root = str(config.rootdir)
        self._named = [os.path.abspath(each.partition("::")[0]) for each in config.args]
        for file in (os.path.join(_ROOT, each) for each in self._report.plan["extra_files"]):
            if file.endswith(".py") and not any(
                f"{file}/".startswith(f"{n}/") for n in self._named
            ):
                config.args.append(file)

    def pytest_collection_finish(self, session: Any) -> None:
        import pytest

        session.items[:] = self._report.chosen(session.items, lambda item: item.nodeid)
        for item in session.items:
            self._say(item.nodeid, status="unrun")
        if module := next(filter(None, (i.getparent(pytest.Module) for i in session.items)), None):
            canary = pytest.Function.from_parent(
                module, name=self._report.plan["canary"], callobj=_canary
            )
            canary.fixturenames = []
            session.items.append(canary)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._say(
                report.nodeid or ".", status=report.outcome, message=report.longreprtext, group=True
            )

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._say(nodeid)

    def pytest_runtest_logreport(self, report: Any) -> Iterator[None]:
        if report.outcome in ("failed", "skipped") or (report.passed and report.when == "call"):
            self._say(report.nodeid, status=report.outcome, message=report.longreprtext)
        if self._report.plan["canary"] in report.nodeid and report.failed and not self._is_worker:
            report.outcome = "passed"  # so that it leaves the exit code alone
        yield

    def pytest_unconfigure(self) -> None:
        self._report.say(end=True)

    def _say(self, test: str, **more: Any) -> None:
        self._report.say(test=test, file=os.path.join(self._root, test.partition("::")[0]), **more)


def _enter_pytest(module: Any) -> None:
    get_config = module.get_config

    def with_probe(*arguments: Any, **named: Any) -> Any:
        config = get_config(*arguments, **named)
        is_worker = "PYTEST_XDIST_WORKER" in os.environ and "PYTEST_CURRENT_TEST" not in os.environ
        if _INSIDE not in os.environ or is_worker:
            import pytest

            pytest.hookimpl(tryfirst=True)(_Pytest.pytest_collection_finish)
            pytest.hookimpl(hookwrapper=True)(_Pytest.pytest_runtest_logreport)
            config.pluginmanager.register(
                _Pytest(_Report("pytest", silent=is_worker), is_worker=is_worker)
            )
        return config

    module.get_config = with_probe


def _enter_unittest(unittest: Any) -> None:
    run, start = unittest.TextTestRunner.run, unittest.TestProgram.__init__
    begun: list[_Report] = []

    def begin(*arguments: Any, **named: Any) -> None:
        begun.extend([] if _INSIDE in os.environ else [_Report("unittest")])
        start(*arguments, **named)

    def flat(suite: Any) -> Iterator[Any]:
        for each in suite if isinstance(suite, unittest.BaseTestSuite) else ():
            yield from flat(each) if isinstance(each, unittest.BaseTestSuite) else [each]

    def probed(runner: Any, suite: Any) -> Any:
        if _INSIDE in os.environ and not begun:
            return run(runner, suite)
        report = begun.pop() if begun else _Report("unittest")
        tests = report.chosen(list(flat(suite)), lambda test: test.id())
        if report.plan["only"] is not None:
            suite = unittest.TestSuite(tests)
        for test in tests:
            report.say(**_described(test), status="unrun")
        make_result, runner.failfast = runner._makeResult, False
        runner._makeResult = lambda: _listened_to(make_result(), report)
        result = run(runner, suite)
        case = type("Tests", (unittest.TestCase,), {report.plan["canary"]: lambda _: _canary()})
        case(report.plan["canary"])(_listened_to(unittest.TestResult(), report))
        report.say(end=True)
        del os.environ[_INSIDE]
        return result

    unittest.TextTestRunner.run, unittest.TestProgram.__init__ = probed, begin


def _described(test: Any) -> dict[str, Any]:
    test, kind = getattr(test, "test_case", test), type(test).__name__
    if kind in ("_FailedTest", "ModuleSkipped"):
        file = os.path.join(_ROOT, test._testMethodName.replace(".", "/") + ".py")
        return {
            "test": test._testMethodName,
            "file": file if os.path.exists(file) else "",
            "group": True,
        }
    ours = not type(test).__module__.startswith(("unittest", "doctest"))
    file = getattr(sys.modules.get(type(test).__module__), "__file__", "") if ours else ""
    return {"test": test.id(), "file": file, "group": kind == "_ErrorHolder"}


def _listened_to(result: Any, report: _Report) -> Any:
    import traceback

    def listen(method: str, status: str | None) -> None:
        original = getattr(result, method)

        def heard(test: Any, *more: Any) -> Any:
            error = more[-1] if more and isinstance(more[-1], tuple) else None
            if error or method != "addSubTest":
                lines = traceback.format_exception(*error) if error else []
                message = "".join(line for line in lines if "/unittest/" not in line.split("\n")[0])
                report.say(**_described(test), status=status, message=message)
            return original(test, *more)

        setattr(result, method, heard)

    listen("startTest", None)
    listen("addSuccess", "passed")
    for method in ("addSkip", "addExpectedFailure"):
        listen(method, "skipped")
    for method in ("addFailure", "addError", "addSubTest", "addUnexpectedSuccess"):
        listen(method, "failed")
    return result


class _AfterImport:
    """A finder that finds nothing itself, and enters a runner once its module has loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        enter = {"_pytest.config": _enter_pytest, "unittest": _enter_unittest}.get(name)
        spec: Any = enter and importlib.machinery.PathFinder.find_spec(name, path)
        if enter and spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_enter(module: Any) -> None:
                load(module)
                if hasattr(module, "get_config") or hasattr(module, "TextTestRunner"):
                    enter(module)

            spec.loader.exec_module = load_and_enter
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterImport())
    sys.path[:] = [each for each in sys.path if each != _HERE]
    _hidden = importlib.machinery.PathFinder.find_spec(__name__)  # the one that we stand before
    if _hidden and _hidden.loader:
        _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
