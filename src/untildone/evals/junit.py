"""Results as JUnit XML, for CI servers. Each trial is one test."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from untildone.evals.results import CaseResult, Results, Trial

# XML 1.0 cannot hold these, not even as character references.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NOT_RUN = "The eval ended before this trial did."


def junit_xml(results: Results) -> str:
    root, summary = Element("testsuites"), results.summary
    suite = SubElement(
        root,
        "testsuite",
        name=results.title,
        tests=str(summary.trials),
        failures=str(summary.trials_done - summary.trials_passed - summary.errors),
        errors=str(summary.trials - summary.trials_done + summary.errors),
        skipped="0",
        time=f"{results.seconds:.3f}",
    )
    properties = SubElement(suite, "properties")
    for name, value in (("run", results.run), ("model", results.model)):
        SubElement(properties, "property", name=name, value=value)
    for number, case in enumerate(results.cases, 1):
        ended = {trial.repeat: trial for trial in case.trials}
        for repeat in range(1, results.repeats + 1):
            trial = ended.get(repeat) or Trial("", number, repeat, "error", detail=_NOT_RUN)
            suite.append(_test(results.title, case, trial))
    indent(root)
    text = tostring(root, encoding="unicode")
    text = _NOT_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def _test(title: str, case: CaseResult, trial: Trial) -> Element:
    name = f"{trial.case}. {case.label}" + (f" [{trial.repeat}]" if case.repeats > 1 else "")
    test = Element("testcase", classname=title, name=name, time=f"{trial.seconds:.3f}")
    if trial.verdict != "passed":
        kind = "error" if trial.verdict == "error" else "failure"
        fault = SubElement(test, kind, message=trial.why.partition("\n")[0])
        transcript = f"\nTranscript: untildone show {trial.run}" if trial.run else ""
        fault.text = f"{case.place}\n{trial.why}{transcript}"
    if trial.answer:
        SubElement(test, "system-out").text = trial.answer
    return test
