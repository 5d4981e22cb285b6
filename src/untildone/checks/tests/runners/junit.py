"""Any other runner, through the JUnit XML that `--tests-report` names."""

from xml.etree import ElementTree

from untildone.checks.tests.probe import Probe
from untildone.checks.tests.results import BadReport, Case, Results, Status, reports


def set_up(probe: Probe) -> None:
    """A report that is there before the command runs is none of its own."""
    for path in list(probe.copy.glob(probe.report)) if probe.report else ():
        if path.parent.resolve().is_relative_to(probe.copy) and not path.is_dir():
            path.unlink()


def read(probe: Probe, results: Results) -> None:
    if not probe.report or results.counted:
        return
    for path, text in reports(probe.copy, probe.report):
        results.runners.add("JUnit XML")
        try:
            root = ElementTree.fromstring(text.strip())
        except ElementTree.ParseError as error:
            raise BadReport(f"{path.name} is no XML: {error}") from None
        for test in root.iter("testcase"):
            faults = [*test.findall("failure"), *test.findall("error")]
            status: Status = (
                "failed" if faults else "passed" if test.find("skipped") is None else "skipped"
            )
            message = "\n".join(f"{each.get('message', '')}\n{each.text or ''}" for each in faults)
            name = "::".join(filter(None, (test.get("classname"), test.get("name"))))
            results.add_numbered(name, Case(status, message))
        claimed = (
            suite.get(key, "0")
            for suite in root.iter("testsuite")
            for key in ("failures", "errors")
        )
        if any(count not in ("0", "") for count in claimed) and not results.having("failed"):
            results.faults.append(f"{path.name} counts failures, but lists none.")
    if "JUnit XML" not in results.runners and results.code == 0:
        raise BadReport(f"the command wrote no file that matches {probe.report}")
