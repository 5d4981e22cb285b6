"""`cargo test`, through its plain output. Rust also keeps tests inside its source files."""

import itertools
import os
import re
import shlex

from untildone.checks.tests import trees
from untildone.checks.tests.probe import Probe
from untildone.checks.tests.results import Case, Results, Status, reports

_CARGO = """\
if [[ ($1 == test || $1 == +* && $2 == test) && -z $UNTILDONE_INSIDE ]]; then
    words=(); set -o pipefail
    for word; do
        [[ $word =~ ^(-q|--quiet|--no-fail-fast|--nocapture)$ ]] || words+=("$word")
        [[ $word == test && -z $seen ]] && seen=1 && words+=(--no-fail-fast)
    done
    [[ " $* " == *" -- "* ]] || words+=(--)
    UNTILDONE_INSIDE=1 "$real" "${{words[@]}}" {names} 2>&1 | tee {out}/cargo-$$-$RANDOM
    exit
fi"""
_MOST_NAMED = 200
_STATUSES: dict[str, Status] = {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}
_BINARY = re.compile(
    r"^ +(?:Running (?:unittests )?(\S+) \(.*?([^/]+?)-[0-9a-f]{16}\)|Doc-tests \S+)$", re.M
)
_TEST = re.compile(
    r"^test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (ok|FAILED|ignored)\b", re.M
)
_TOTALS = re.compile(r"^test result: \w+\. (\d+) passed; (\d+) failed", re.M)
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\[^']+|\\'|[^'\\])'"""
    r"|(?P<test>\#\[(?:cfg\((?:all\()?test\b|(?:\w+::)?test\b))|[][(){};]",
    re.S,
)


def set_up(probe: Probe) -> None:
    names: list[str] = []
    if probe.only is not None and len(probe.only) <= _MOST_NAMED:
        names = [probe.canary, *(test.partition("::")[2].split(" ")[0] for test in probe.only)]
    probe.wrap(
        "cargo",
        _CARGO.format(names=shlex.join(filter(None, names)), out=shlex.quote(str(probe.out))),
    )
    # The worker can write to target/, and Cargo trusts what is newer there than the source.
    probe.exports.append(f"export CARGO_TARGET_DIR={shlex.quote(str(probe.build / 'cargo'))}")
    if not (any(probe.copy.glob("Cargo.toml")) or any(probe.copy.glob("*/Cargo.toml"))):
        return
    for file in (path for path in trees.listing(probe.copy) if path.endswith(".rs")):
        if probe.switched:
            os.utime(probe.copy / file, follow_symlinks=False)
        if probe.watched and split(trees.text(probe.copy, file))[1]:
            canary = f"\n#[test]\nfn {probe.canary}() {{ assert_eq!(1 + 1, 3); }}\n"
            trees.append(probe.copy, file, canary)


def read(probe: Probe, results: Results) -> None:
    for _, text in reports(probe.out, "cargo-*"):
        results.runners.add("cargo test")
        _, *pieces = _BINARY.split(text)
        for file, binary, output in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
            found = _TEST.findall(output)
            for name, status in found:
                said = (
                    re.search(
                        rf"^---- {re.escape(name)} stdout ----\n(.*?)^(?=---- |failures:)",
                        output,
                        re.M | re.S,
                    )
                    if status == "FAILED"
                    else None
                )
                test = re.sub(r" \(line \d+\)", "", name)  # an example moves with any edit above it
                case = Case(_STATUSES[status], said[1] if said else "", file or "")
                results.add_numbered(f"{binary or 'doc'}::{test}", case)
            counts = [sum(status == each for _, status in found) for each in ("ok", "FAILED")]
            totals = [[int(count) for count in each] for each in _TOTALS.findall(output)]
            if not totals and "\nrunning " in output:
                results.add(binary or "doc", Case("failed", output, file or "", group=True))
            elif totals and counts != [sum(each) for each in zip(*totals, strict=True)]:
                results.faults.append(
                    f"The totals of {file or 'the examples'} differ from its list."
                )


def split(source: str) -> tuple[str, str]:
    """A source file without its tests, and those tests."""
    edges = [0, *(edge for span in test_spans(source) for edge in span), len(source)]
    pieces = [source[start:end] for start, end in itertools.pairwise(edges)]
    return "".join(pieces[::2]), "".join(f"\n{test}\n" for test in pieces[1::2])


def test_spans(source: str) -> list[tuple[int, int]]:
    """Where each item at the top level that is only for tests starts and ends."""
    spans: list[tuple[int, int]] = []
    depth, start = 0, None
    for token in _TOKEN.finditer(source):
        if token["test"]:
            if depth == 0 and start is None:
                start = _with_attributes(source, token.start(), spans[-1][1] if spans else 0)
            depth += token["test"].count("[") + token["test"].count("(")
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if start is not None and depth == 0 and token[0] in ("}", ";"):
            spans.append((start, token.end() + source.startswith("};", token.start())))
            start = None
    return spans


def _with_attributes(source: str, start: int, earliest: int) -> int:
    above = re.search(
        r"(?:(?:#\[[^\n]*\]|///[^\n]*\n)\s*)*\Z", source[max(earliest, start - 1000) : start]
    )
    return start - len(above[0] if above else "")
