"""The commands that say what was shown: `verify` for any change, and `report` for a run."""

import asyncio
import sys

from untildone.cli.options import AccessOptions, Flag, Flags, flags
from untildone.core.errors import SetupError
from untildone.spec.settings import Access, TestsSettings, workspace_path

_EXIT_CODES = {"passed": 0, "review": 3, "unmet": 4}


@flags("The tests", 0, TestsSettings)
class TestsOptions(Flags):
    pass


def verify(
    *,
    tests: TestsOptions | None = None,
    base: str = "HEAD",
    workspace: str = ".",
    access: AccessOptions | None = None,
    json: Flag = False,
    markdown: Flag = False,
) -> int:
    """Check that a change earns its pass. It needs no model, and changes no file.

    The tests that failed at --base must pass as they were written there, and none that passed may
    fail. If none failed, the change must add one that fails without it. The exit code is 0 for
    passed, 4 for unmet, and 3 when the tests pass but a person should look.

    Args:
        base: The commit before the change. The working tree is the change.
        workspace: The project's folder.
        json: Print the evidence as JSON.
        markdown: Print it as Markdown, for a pull request.
    """
    from pathlib import Path

    from msgspec import structs

    from untildone.checks.tests import Tests
    from untildone.checks.tests.commits import rewinder
    from untildone.core.text import as_data, as_json

    if (check := Tests.of((tests or TestsOptions()).table(TestsSettings))) is None:
        raise SetupError('Name the command that runs the tests, as in --tests "pytest -q".')
    root = workspace_path(workspace)
    allowed = (access or AccessOptions()).table(Access).permissions()
    permissions = structs.replace(allowed, workspace=root, private=check.spec.private)
    evidence = asyncio.run(check.verify(permissions, rewinder(Path(root), base)))
    evidence.not_shown.append("That the installed packages are untouched: git does not keep them.")
    if not evidence.files:
        evidence.problems.insert(
            0,
            f"The working tree is the same as {base}. For work that is committed, name the commit "
            "before it, as in --base main.",
        )
    if json:
        print(as_json({**as_data(evidence), "status": evidence.status, "shown": evidence.shown}))
        return _EXIT_CODES[evidence.status]
    from untildone.cli.terminal import plain

    verdict = f"{evidence.status}: {', '.join(evidence.shown)}"
    if markdown:
        from untildone.checks.report import evidence_sections

        sections = [f"## {evidence.status.capitalize()}", *evidence_sections(evidence)]
        print(plain("\n\n".join(filter(None, sections))))
        print(verdict, file=sys.stderr)  # for a CI log, when the rest goes to a file
    else:
        print(plain("\n".join([*evidence.lines(), verdict])))
    return _EXIT_CODES[evidence.status]


def report(run: str, /, *, json: Flag = False) -> int:
    """Print what a run showed, as Markdown for a pull request.

    Args:
        run: Its id, or a unique start of it.
        json: Print the same as JSON.
    """
    from untildone.checks import report as reports
    from untildone.cli.terminal import plain
    from untildone.core.text import as_json
    from untildone.runtime import Runtime

    state = asyncio.run(Runtime().state(run))
    sys.stdout.write(
        as_json(reports.report_data(state)) + "\n" if json else plain(reports.report(state))
    )
    return 0
