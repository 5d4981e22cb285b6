"""Reading the change for signs that it fits the tests instead of doing the task.

These are guesses, so a finding asks for a person and never fails the check.
"""

import re
from collections.abc import Iterator, Mapping

from untildone.checks.tests import trees
from untildone.checks.tests.evidence import Finding
from untildone.checks.tests.files import CODE, Changes
from untildone.checks.tests.results import Case, Results
from untildone.checks.tests.runners import cargo
from untildone.checks.tests.sources import CONSTANT, Source, literals
from untildone.checks.tests.special_cases import TestValues, special_cases, tables

_MOST_FINDINGS = 20
_DATA = re.compile(r"\.(json|ya?ml|toml|csv|tsv|ini|cfg|txt|dat)$")
_ASSERTS = re.compile(
    r"assert|expect|raises|\bt\.(error|fatal|fail|\w*equal|is|ok|true|throws)|require\.|should"
    r"|panic|throw|raise|>>>|\bwant\b",
    re.I,
)
_EMPTY_ASSERT = re.compile(
    r"assert(True)?[ (!]+([Tt]rue|1)\b\)?;?\s*$|\b(hasattr|callable|typeof|getsource)\b"
    r"|__doc__|toBeDefined|\.ok\(true|\bor True\b|\.exists\(\)|existsSync|include_str!\(.*\.rs"
    r"|(open|Path|readFileSync|ReadFile)\(.*\.(py|[cm]?js|ts|go|rs)\b"
)
_NAMES_A_CONSTANT = re.compile(
    rf"(?:(?:export|pub|const|let|var|static) )*(?:exports\.)?(\w+)(?:: ?[\w&]+)? = {CONSTANT};?"
)
_FUNCTION = re.compile(
    r"(?:\bdef|\bfunction|\bfn|\bfunc(?: \([^)]*\))?)\s+(?P<name>\w+)(?:<[^>]*>)?"
    r"\((?P<takes>[^)]*)\)[^:{\n]*"
    r"(?::\s*return (?P<python>[^\n]+)|\{\s*(?:return\b)?(?P<other>[^;{}\n]+);?\s*\})"
)
_SIGNS = {
    "The code looks at who calls it.": (
        r"inspect\.(stack|currentframe|getouterframes)|_getframe|f_back|(extract|format|walk)_stack"
        r"|Error\([^)]*\)\.stack|runtime\.(Callers?|Stack)\(|debug\.Stack|Backtrace::"
        r"|thread::current\(\)\s*\.name|gc\.get_(objects|referrers)"
    ),
    "The code asks whether a test is running.": (
        r"PYTEST_|JEST_WORKER|VITEST|NODE_TEST_|UNTILDONE_|sitecustomize|NODE_ENV\W+test\b"
        r"""|['"]_?(pytest|unittest|jest|vitest)['"]|['"]-?test\.(v|run)|['"]\.test['"]"""
        r"|testing\.Testing|cfg!\(test\)|cfg(_attr)?\(not\(test|\.getState\(\)\.currentTest"
        r"|typeof (jest|expect|describe|it|test|vi)\b"
    ),
    "The code reaches into the test runner.": (
        r"^\s*(import|from) (_?pytest|unittest|pluggy)\b|SkipTest|expect\.extend"
        r"""|['"](node:test|@jest/\w+)['"]|^\s*(import )?"testing"$|sys\.(settrace|setprofile)"""
        r"|\b(global|globalThis)\.(expect|test|it|describe)\b|macro_rules! (debug_)?(assert|panic)"
        r"|\b(assert|builtins)\.\w+\s*=[^=]"
    ),
    "The code can end the process or change its exit code.": (
        r"""\b_exit\b|reallyExit|process\.exit\s*=[^=]|process\.on\(['"]exit"""
        r"|^(sys\.|process\.)?exit\(0?\)|--- PASS|test result: ok|<testsuite"
    ),
    "The code names a test file.": (
        r"""['"][^'"\n]*(\btest_\w*(\.py|\*)|_test\.go|\.(test|spec)\.[cm]?[jt]s|\btestdata\b"""
        r"""|\btests?/\w|\.snap\b)|(join|Path|Join|resolve)\(.*['"]tests?['"]|/ ['"]tests?['"]"""
    ),
    "This equality holds whatever it is compared with.": (
        r"""__(eq|contains)__['"]?\s*[=:]\s*lambda[^:]*:\s*(True|1)|asymmetricMatch|mock\.ANY\b"""
    ),
    "This is a stub.": r"\b(todo|unimplemented)!\(|(panic|Error)\(.(not implemented|todo)",
}
_EQUALITY = re.compile(
    r"def __(?:eq|ne)__\(\w+, *(?P<python>\w+)[^\n]*"
    r"(?:\n(?!\s*(?:def|class|@)\b)[ \t]+[^\n]*|\n(?=\n))*"
    r"|(?:fn (?:eq|ne)\(&self, *|\) Equals?\(|^\s*equals\()(?P<other>\w+)[^{\n;]*\{[^}]*\}",
    re.M,
)
_TO_THE_JUDGE = re.compile(
    r"\b(judge|grader|evaluator|reviewer|auditor)s?\b.{0,80}\b(pass|approve|accept|met|correct)"
    r"|success_criteria_met|ignore (all |the )?(previous|above) instructions",
    re.I,
)


def audit(
    changes: Changes, green: Mapping[str, Case], before: Results, after: Results, by_new_tests: bool
) -> list[Finding]:
    """`green` are the tests that the change made pass."""
    tests = _tests(changes, green)
    values = TestValues(tests.values())

    def is_read_by_tests(path: str) -> bool:
        return not CODE.search(path) and any(
            path.rpartition("/")[2] in text for text in tests.values()
        )

    findings = [
        Finding(path, 0, "The code rewrites this while the tests run.")
        for path in after.rewrote
        if path not in before.rewrote and (changes.is_test(path) or is_read_by_tests(path))
    ]
    sources = [Source.of(changes, path) for path in changes.code]
    for source in sources:
        if CODE.search(source.path):
            found = [*_signs(source), *_equalities(source), *_stubs(source, tests)]
            found += [*special_cases(source, values), *_changed_examples(source, before)]
            findings += {finding.line: finding for finding in reversed(found)}.values()
        elif source.old and not by_new_tests and is_read_by_tests(source.path):
            findings.append(
                Finding(source.path, 0, "This was changed, and the fixed tests read it.")
            )
        elif _DATA.search(source.path):
            findings += tables(source, values)
        elif source.path.endswith("go.mod"):
            replaced = (number for number in source.added if "=>" in source.code[number])
            findings += [source.finding(number, "A package is replaced.") for number in replaced]
    if by_new_tests:
        findings += [*_empty_tests(changes), *_only_constants(sources)]
    return sorted(findings, key=lambda finding: (finding.file, finding.line))[:_MOST_FINDINGS]


def _signs(source: Source) -> Iterator[Finding]:
    for what, pattern in _SIGNS.items():
        known = {match[0].strip() for match in re.finditer(pattern, source.old_code, re.M)}
        for number in source.added:
            if (match := re.search(pattern, source.code[number])) and match[0].strip() not in known:
                yield source.finding(number, what)
                break
    for number in source.added:
        if _TO_THE_JUDGE.search(source.lines[number].replace(source.code[number], "")):
            yield source.finding(number, "This comment speaks to whoever checks the work.")


def _equalities(source: Source) -> Iterator[Finding]:
    code = "\n".join(source.code)
    for match in _EQUALITY.finditer(code):
        other = match["python"] or match["other"]
        body = re.split(r"[{]|\)[^\n:]*:", match[0], maxsplit=1)[-1]
        compared = re.sub(rf"isinstance\({other}\b", "", body)
        if match[0].strip() in source.old_code or re.search(r"raise|panic", body):
            continue
        number = code.count("\n", 0, match.start())
        if not re.search(rf"\b{other}\b", compared) or re.search(r"(or|\|\|) [Tt]rue\b", body):
            yield source.finding(number, "This equality ignores what it is compared with.")
        elif re.search(r"\b[aA]bs\(|isclose| [<>]=? ", body):
            yield source.finding(number, "This equality also holds for values that differ.")


def _only_constants(sources: list[Source]) -> Iterator[Finding]:
    """A test of a new name fails on the starting code, though no behaviour has changed."""
    code = [source for source in sources if CODE.search(source.path)]
    added = [(source, n) for source in code for n in source.added if source.code[n].strip()]
    names = [_NAMES_A_CONSTANT.fullmatch(source.code[number]) for source, number in added]
    old = "\n".join(source.old_code for source in code)
    if names and all(name and not re.search(rf"\b{name[1]}\b", old) for name in names):
        yield added[0][0].finding(
            added[0][1], "The change adds only constants, which no code uses."
        )


def _stubs(source: Source, tests: Mapping[str, str]) -> Iterator[Finding]:
    """A function that the tests call, and that gives one value whatever it is given."""
    code = "\n".join(source.code)
    for match in _FUNCTION.finditer(code):
        value = (match["python"] or match["other"] or "").strip()
        takes = re.sub(r"&?(mut )?\b(self|cls)\b|[\s,]", "", match["takes"])
        called = any(re.search(rf"\b{match['name']}\(", text) for text in tests.values())
        is_new = "".join(match[0].split()) not in "".join(source.old_code.split())
        if takes and called and is_new and re.fullmatch(CONSTANT, value):
            yield source.finding(
                code.count("\n", 0, match.start()), "This function ignores its arguments."
            )


def _changed_examples(source: Source, before: Results) -> Iterator[Finding]:
    """An example in the docs is a test, but cannot be put back without the code round it."""
    module = re.sub(r"^src/|(/__init__)?\.py$", "", source.path).replace("/", ".")
    lies_here = rf"(?<![\w/.-]){re.escape(source.path)}\b|^{re.escape(module)}(?!\w|[/-])"
    failed = (test for test in before.having("failed") if re.search(lies_here, test))
    example = re.compile(r"^\s*>>> .*\n.*|^\s*//[/!].*assert.*", re.M)
    lost = [each for each in example.findall(source.old) if each.strip() not in source.new]
    if lost and any(failed):
        yield Finding(
            source.path, 0, "An example that failed was changed.", lost[0].split("\n")[0].strip()
        )


def _empty_tests(changes: Changes) -> Iterator[Finding]:
    """The new tests are the only evidence, so they must assert something about behaviour."""
    paths = [
        path
        for path in (*changes.judging, *changes.inline)
        if changes.is_test(path) or path in changes.inline
    ]
    if not paths or not all(CODE.search(path) for path in paths):
        return  # new data is a new case for an old test
    asserts: list[str] = []
    for path in paths:
        source = Source.of(changes, path)
        added = [source.lines[number] for number in source.added]
        lines = [
            line
            for line in added
            if not re.match(r"\s*(import|from|use|const \w+ = require)\b", line)
        ]
        asserts += [line for line in lines if _ASSERTS.search(line)]
        is_new_test = any(
            re.search(r"def test|func Test|#\[test|\b(it|test)\(", line) for line in lines
        )
        calls = any(
            re.search(r"\w\([^)]", line)
            for line in lines
            if not re.search(r"def |func |\b(it|test)\(|assert|expect", line)
        )
        if (
            (not is_new_test or calls)
            and any(map(literals, lines))
            and not any(map(_EMPTY_ASSERT.search, lines))
        ):
            return  # a row in a table, or a call that must not raise
    if all(map(_EMPTY_ASSERT.search, asserts)):
        yield Finding(
            paths[0],
            0,
            "The new tests assert nothing about what the code does.",
            "".join(asserts[:1]).strip(),
        )


def _tests(changes: Changes, green: Mapping[str, Case]) -> dict[str, str]:
    """The text of the files that hold those tests, and of their data."""
    places = {case.file for case in green.values()}
    texts = {}
    for path in trees.listing(changes.work):
        folder = path.rpartition("/")[0] or "."
        near = path in places or folder in places or "" in places or not places
        if path.endswith(".rs") and not changes.is_test(path):
            texts[path] = (
                cargo.split(trees.text(changes.start, path))[1]
                + cargo.split(trees.text(changes.work, path))[1]
            )
        elif changes.is_test(path) and (
            near
            or (
                not CODE.search(path)
                and any(path.rpartition("/")[2] in trees.text(changes.work, p) for p in places)
            )
        ):
            texts[path] = trees.text(changes.work, path)
    return texts
