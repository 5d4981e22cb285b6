"""`go test`, through its `-json` output."""

import contextlib
import os
import re
import shlex
from collections import defaultdict

import msgspec

from untildone.checks.tests import trees
from untildone.checks.tests.probe import Probe
from untildone.checks.tests.results import Case, Results, Status, reports

_GO = """\
if [[ $1 == test && -z $UNTILDONE_INSIDE ]]; then
    shift; set -o pipefail
    UNTILDONE_INSIDE=1 "$real" test -json -count=1 {flags} "$@" 2>&1 | tee {out}/go-$$-$RANDOM
    exit
fi"""
_CANARY = """package {package}

import "testing"

func Test_{name}(t *testing.T) {{ t.Error("expected") }}
"""
_STATUSES: dict[str, Status] = {"pass": "passed", "fail": "failed", "skip": "skipped"}


class _Event(msgspec.Struct, rename="pascal"):
    action: str
    package: str = ""
    test: str = ""
    output: str = ""


def set_up(probe: Probe) -> None:
    flags = ["-shuffle=on"] if probe.reorder else []
    if probe.only is not None:
        names = {re.escape(test.partition("::")[2].partition("/")[0]) for test in probe.only}
        flags.append(f"-run=^({'|'.join(sorted(names - {''} | {f'Test_{probe.canary}'}))})$")
    probe.wrap("go", _GO.format(flags=shlex.join(flags), out=shlex.quote(str(probe.out))))
    for folder in {case.file for case in probe.watched.values()}:
        for file in sorted((probe.copy / folder).glob("*_test.go"))[:1]:
            source = trees.text(probe.copy, os.path.join(folder, file.name))
            if package := re.search(r"^package (\w+)", source, re.M):
                canary = _CANARY.format(package=package[1], name=probe.canary)
                trees.write(
                    probe.copy, os.path.join(folder, f"z{probe.canary}_test.go"), canary.encode()
                )


def read(probe: Probe, results: Results) -> None:
    for _, text in reports(probe.out, "go-*"):
        results.runners.add("go test")
        printed: dict[tuple[str, str], list[str]] = defaultdict(list)
        ends: dict[tuple[str, str], Status] = {}
        for line in text.split("\n"):
            event = _Event("output", output=f"{line}\n")  # older releases print build errors bare
            with contextlib.suppress(msgspec.MsgspecError):
                event = msgspec.json.decode(line, type=_Event)
            if not event.output.startswith("=== "):
                printed[event.package, event.test].append(event.output)
            if event.action in _STATUSES or event.action == "run":
                ends[event.package, event.test] = _STATUSES.get(event.action, "failed")
        failing = {package for (package, test), end in ends.items() if test and end == "failed"}
        folders = {package: _folder(probe, package) for package, _ in ends}
        for (package, test), status in ends.items():
            message = "".join(printed[package, test]) if status == "failed" else ""
            if test:
                results.add(f"{package}::{test}", Case(status, message, folders[package]))
            elif status == "failed" and package not in failing:
                message = "".join(printed["", ""]) + message
                results.add(package, Case(status, message, folders[package], group=True))
        plain = "".join(piece for pieces in printed.values() for piece in pieces)
        results.output = (
            re.sub(r'^\{"(Time|ImportPath)".*\n', "", results.output, flags=re.M) + plain
        )


def _folder(probe: Probe, package: str) -> str:
    """The longest end of an import path that is a folder here."""
    steps = package.split("/")
    ends = ("/".join(steps[start:]) for start in range(1, len(steps)))
    inside = (end for end in ends if ".." not in end and any((probe.copy / end).glob("*_test.go")))
    return next(inside, ".")
