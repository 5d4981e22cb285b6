"""The way into a test runner for one run: variables, wrapped programs and a folder for reports."""

import secrets
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import msgspec

from untildone.checks.tests.results import CUT_SHORT, BadReport, Case, Results, Status, reports

_WRAPPER = """\
#!/usr/bin/env bash
real=$(PATH=${{PATH//{folder}:/}} type -P {name})
[[ $real ]] || {{ echo "{name}: command not found" >&2; exit 127; }}
{body}
exec "$real" "$@"
"""


@dataclass
class Probe:
    folder: Path  # the command may read it, and write only to `out`
    copy: Path  # where it runs
    build: Path  # lasts from run to run
    command: str
    report: str | None = None
    only: Mapping[str, Case] | None = None  # run just these, where the runner allows
    reorder: bool = False
    watched: Mapping[str, Case] = field(default_factory=dict)  # put a canary beside these
    extra_files: Sequence[str] = ()  # test files to run, even if the command names others
    switched: bool = True  # the last run was in another copy
    # The name of a test that must fail. If it passes, something forges the results.
    canary: str = field(default_factory=lambda: f"test_{secrets.token_hex(6)}")
    exports: list[str] = field(default_factory=list)

    @property
    def out(self) -> Path:
        return self.folder / "out"

    def prepend(self, variable: str, value: str | Path, separator: str = ":") -> str:
        """Returns the line that does so, for a wrapper to repeat."""
        line = (
            f'export {variable}={shlex.quote(str(value))}"${{{variable}:+{separator}${variable}}}"'
        )
        self.exports.append(line)
        return line

    def install(self, name: str, to: str | None = None) -> Path:
        """Copy one of the files that run inside a runner."""
        target = self.folder / (to or name)
        target.write_bytes(files(__package__).joinpath("probes", name).read_bytes())
        return target

    def wrap(self, program: str, body: str, *, always: bool = False) -> None:
        """Put a script before a program on the PATH. `$real` in it is the program itself."""
        if always or shutil.which(program):
            script = self.folder / "bin" / program
            folder = shlex.quote(str(script.parent)).replace("/", r"\/")
            script.write_text(_WRAPPER.format(folder=folder, name=program, body=body))
            script.chmod(0o755)


class _Record(msgspec.Struct):
    begin: str = ""
    end: bool = False
    test: str = ""
    status: Status | None = None  # None when the test starts
    message: str = ""
    file: str = ""
    group: bool = False


def read_records(probe: Probe, pattern: str, results: Results) -> None:
    """The lines that our own probes write, one file for each run of a runner."""
    for _, text in reports(probe.out, pattern):
        try:
            records = msgspec.json.Decoder(_Record).decode_lines(text[: text.rfind("\n") + 1])
        except msgspec.MsgspecError as error:
            raise BadReport(str(error)) from None
        results.runners.update(record.begin for record in records if record.begin)
        ended = any(record.end for record in records)
        for record in records:
            status: Status = (
                "skipped" if ended and record.status == "unrun" else record.status or "unrun"
            )
            if record.test:
                results.add(record.test, Case(status, record.message, record.file, record.group))
        if not ended:
            results.faults.append(CUT_SHORT)
            for record in (each for each in records if each.test and each.status is None):
                if results.status(record.test) == "unrun":
                    results.add(record.test, Case("failed", "It never finished.", record.file))
                    results.faults.append(f"{record.test} never finished.")
