"""What each test runner needs in order to report single tests, and how to read its report.

Every runner is set up for every command, and those that the command starts will report. So it
does not matter whether `make`, `npm test` or a script stands in between.
"""

from typing import Protocol

from untildone.checks.tests.probe import Probe
from untildone.checks.tests.results import Results
from untildone.checks.tests.runners import cargo, go, javascript, junit, python


class Runner(Protocol):
    def set_up(self, probe: Probe) -> None: ...

    def read(self, probe: Probe, results: Results) -> None: ...


RUNNERS: tuple[Runner, ...] = (python, javascript, go, cargo, junit)
