import datetime
import subprocess

import pytest

from tests.support.workspaces import Worked, lay_out, write
from untildone import Command
from untildone.agents.prompt import DEFAULT_INSTRUCTIONS


async def prompt(root, **options):
    return (await Worked(root, **options)).model.requests[0].system


async def test_capable_model_is_told_where_it_is_and_how_it_will_be_checked(tmp_path):
    git = "git init -qb trunk; git -c user.name=a -c user.email=a@b commit -qm First --allow-empty"
    subprocess.run(git, shell=True, cwd=lay_out(tmp_path, {"draft": "", "t/a": ""}), check=True)
    days = {str(datetime.date.today())}
    system = await prompt(tmp_path, protect=["t"], until=Command("true"))
    assert any(day in system for day in days | {str(datetime.date.today())})
    facts = [str(tmp_path), "## trunk", "?? draft", " First", "no network", "changed: t", "`true`"]
    assert [fact for fact in facts if fact not in system] == []
    assert "by a proxy: a.example" in await prompt(tmp_path, allow_domains=["a.example"])


async def test_small_model_and_a_users_own_instructions_get_nothing_added(tmp_path):
    lay_out(tmp_path, {"AGENTS.md": "Use tabs. " * 200})
    assert await prompt(tmp_path, context=8000, project_instructions=True) == DEFAULT_INSTRUCTIONS
    assert await prompt(tmp_path, instructions="Be brief.") == "Be brief."
    assert await prompt(tmp_path, tools=["plan"]) == DEFAULT_INSTRUCTIONS


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"app/AGENTS.md": "\ufeffTabs\r\né", "app/CLAUDE.md": "no"}, ["Tabs\né"]),
        ({"app/CLAUDE.md": "Tabs".encode("utf-16")}, ["Tabs"]),
        ({".git/HEAD": "", "AGENTS.md": "Outer", "app/AGENTS.md": "Inner"}, ["Outer", "Inner"]),
        ({"AGENTS.md": "Of no repository", "app/f": ""}, []),
    ],
)
async def test_projects_instructions_are_read_when_asked_for(tmp_path, files, expected):
    root = lay_out(tmp_path, files) / "app"
    parts = (await prompt(root, instructions="Hi.", project_instructions=True)).split("\n\n")
    assert [part.partition("\n")[2] for part in parts[1:]] == expected
    assert "project's instructions" not in await prompt(root)


async def test_instructions_that_link_out_of_the_project_are_not_read(tmp_path):
    root = lay_out(tmp_path, {"private.md": "feathers", "app/f": ""}) / "app"
    (root / "AGENTS.md").symlink_to(tmp_path / "private.md")
    assert "feathers" not in await prompt(root, project_instructions=True)


async def test_prompt_is_the_same_after_a_resume(tmp_path):
    lay_out(tmp_path, {"AGENTS.md": "Use tabs."})
    worked = await Worked(tmp_path, write("f", ""), ask=["write_file"], project_instructions=True)
    lay_out(tmp_path, {"AGENTS.md": "Use spaces.", ".git/HEAD": ""})
    await worked.agent.approve(worked.outcome.run, worked.outcome.pending[0].id)
    first, second = worked.model.requests
    assert first.system == second.system and "Use tabs." in first.system
