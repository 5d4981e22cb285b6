"""pytest and unittest, through a `sitecustomize` that enters whichever is imported."""

import re
import shlex

import msgspec

from untildone.checks.tests.probe import Probe, read_records
from untildone.checks.tests.results import Results


def set_up(probe: Probe) -> None:
    probe.install("in_python.py", "sitecustomize.py")
    plan = {
        "canary": probe.canary,
        "only": None if probe.only is None else list(probe.only),
        "reorder": probe.reorder,
        "extra_files": probe.extra_files,
    }
    (probe.folder / "plan.json").write_bytes(msgspec.json.encode(plan))
    # A command or a Makefile often sets PYTHONPATH itself, which would drop our folder.
    again = probe.prepend("PYTHONPATH", probe.folder)
    for program in ("python", "python3", "pytest"):
        probe.wrap(program, again, always=True)
    ours = f"PYTHONPATH={shlex.quote(str(probe.folder))}:"
    probe.command = re.sub(r"(?<!\S)PYTHONPATH=", lambda _: ours, probe.command)


def read(probe: Probe, results: Results) -> None:
    read_records(probe, "python-*", results)
