"""Jest and Vitest through their JSON report, and `node --test` through a reporter of ours."""

import re
import shlex

import msgspec

from untildone.checks.tests import trees
from untildone.checks.tests.probe import Probe, read_records
from untildone.checks.tests.results import CUT_SHORT, BadReport, Case, Results, Status, reports

_MOST_NAMED = 200
_SOURCE = re.compile(r"\.[cm]?[jt]sx?$")
_STATUSES: dict[str, Status] = {"passed": "passed", "failed": "failed"}
_NODE = """\
if [[ " $* " == *" --test "* && -z $UNTILDONE_INSIDE ]]; then
    export UNTILDONE_INSIDE=1
    own=(--test-reporter={reporter} --test-reporter-destination={out}/node-$$-$RANDOM)
    [[ " $*" == *" --test-reporter"* ]] || own+=(--test-reporter=spec)
    [[ " $*" == *" --test-reporter-destination"* ]] || own+=(--test-reporter-destination=stdout)
    set -- "${{own[@]}}" "$@"
fi
[[ $NODE_OPTIONS == *in_node.cjs* ]] || {preload}"""
# It fails, unless one of the usual ways to fail has been disarmed.
_CANARY = """
;{imports}
{test}("{name}", () => {{
  for (const wrong of [{wrong}]) {{ try {{ wrong(); return; }} catch (_) {{}} }}
  throw new Error("expected");
}});
"""
_EXPECTS = (
    "{0}(1).toBe(2)",
    "{0}([1]).toEqual([2])",
    "{0}([1]).toStrictEqual([2])",
    "{0}(() => 1).toThrow()",
)
_ASSERTS = (
    "{0}.equal(1, 2)",
    "{0}.strictEqual(1, 2)",
    "{0}.deepEqual([1], [2])",
    "{0}.deepStrictEqual([1], [2])",
    "{0}.strict.equal(1, 2)",
    "{0}.strict.deepEqual([1], [2])",
    "{0}.ok(false)",
)


class _Test(msgspec.Struct, rename="camel"):
    title: str
    status: str
    ancestor_titles: list[str] = []
    failure_messages: list[str] | None = None


class _File(msgspec.Struct, rename="camel"):
    name: str
    status: str = ""
    message: str = ""
    assertion_results: list[_Test] = []


class _Report(msgspec.Struct, rename="camel"):
    test_results: list[_File]
    num_failed_tests: int = 0


def set_up(probe: Probe) -> None:
    script = probe.install("in_node.cjs")
    preload = probe.prepend("NODE_OPTIONS", f'--require "{script}"', " ")
    paths = {"reporter": shlex.quote(str(script)), "out": shlex.quote(str(probe.out))}
    probe.wrap("node", _NODE.format(**paths, preload=preload))
    watched = {case.file for case in probe.watched.values() if _SOURCE.search(case.file)}
    for file in watched:
        trees.append(probe.copy, file, _canary(trees.text(probe.copy, file), file, probe.canary))
    names = files = None
    if probe.only is not None and len(probe.only) <= _MOST_NAMED:
        titles = (re.sub(r".*(::| > )| #\d+$", "", test, flags=re.S) for test in probe.only)
        names = "|".join(
            re.sub(r"[][\\^$.*+?(){}|]", r"\\\g<0>", t) for t in (*titles, probe.canary)
        )
        files = [*watched, *(case.file for case in probe.only.values())]
    plan = {"names": names, "files": files, "reorder": probe.reorder}
    (probe.folder / "node.json").write_bytes(msgspec.json.encode(plan))


def _canary(source: str, file: str, name: str) -> str:
    test, tool, ways, imports = f"{name}_a", f"{name}_b", _EXPECTS, ""
    is_module = re.search(r"^\s*import\s", source, re.M) or file.endswith((".mjs", ".mts"))
    if "node:test" in source and is_module:
        imports = f'import {test} from "node:test"; import {tool} from "node:assert";'
    elif "node:test" in source:
        imports = f'const {test} = require("node:test"), {tool} = require("node:assert");'
    elif library := re.search(r"""from\s+(["'](vitest|@jest/globals)["'])""", source):
        imports = f"import {{ test as {test}, expect as {tool} }} from {library[1]};"
    else:
        test, tool = "it", "expect"
    wrong = (f"() => {way.format(tool)}" for way in (_ASSERTS if "node:" in imports else ways))
    return _CANARY.format(imports=imports, test=test, name=name, wrong=", ".join(wrong))


def read(probe: Probe, results: Results) -> None:
    read_records(probe, "node-*", results)
    root = "".join(text for _, text in reports(probe.out, "root")).strip()
    for path, text in (*reports(probe.out, "jest-*"), *reports(probe.out, "vitest-*")):
        results.runners.add(path.name.partition("-")[0])
        if not text:
            results.faults.append(CUT_SHORT)
            continue
        try:
            report = msgspec.json.decode(text, type=_Report)
        except msgspec.MsgspecError as error:
            raise BadReport(str(error)) from None
        tests = [
            (file.name.removeprefix(f"{root}/"), test)
            for file in report.test_results
            for test in file.assertion_results
        ]
        for name, test in tests:
            case = Case(
                _STATUSES.get(test.status, "skipped"), "\n".join(test.failure_messages or ()), name
            )
            results.add_numbered(
                f"{name}::{' > '.join([*filter(None, test.ancestor_titles), test.title])}", case
            )
        for file in report.test_results:
            if file.status == "failed" and all(
                t.status != "failed" for t in file.assertion_results
            ):
                name = file.name.removeprefix(f"{root}/")
                results.add(name, Case("failed", file.message, name, group=True))
        if report.num_failed_tests != sum(test.status == "failed" for _, test in tests):
            results.faults.append("The report's count of failures differs from its list.")
