import os
import re
import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support.cli import wait_until
from tests.support.tooling import children, stepping
from tests.support.workspaces import Worked, in_both, lay_out, shell, use_sandbox, write
from untildone import Agent, Command
from untildone.core import secrets
from untildone.core.permissions import Permissions
from untildone.sandbox.session import Session
from untildone.testing import call
from untildone.tools.shell import KEPT, LOST, RESUMED, STOPPED
from untildone.workspace import changed_files


@pytest.fixture
def sandbox(request, monkeypatch):
    use_sandbox(request.param, monkeypatch)


async def test_result_tells_success_from_failure(tmp_path):
    worked = await Worked(
        tmp_path, shell("echo hi"), shell("true"), shell("echo no; exit 2"), shell(" ")
    )
    assert worked.results == [
        "hi",
        "It succeeded, and printed nothing.",
        "no\n(failed with exit code 2)",
        "Error: The command is empty. Give one, such as: ls",
    ]
    (spec,) = [each for each in worked.model.requests[0].tools if each.name == "shell"]
    assert spec.parameters["required"] == ["command"]


@pytest.mark.slow
async def test_time_out_is_an_error_that_the_model_can_mend(tmp_path):
    worked = await Worked(tmp_path, shell("sleep 90", timeout=1), shell("ls", timeout=10**6))
    assert "stopped after 1 s" in worked.results[0] and "from 1 to 3600" in worked.results[1]


async def test_without_a_sandbox_each_call_waits_for_approval_and_says_why(tmp_path, monkeypatch):
    use_sandbox("none", monkeypatch)
    worked = await Worked(tmp_path, shell("touch a"), shell("touch b"), until=Command("ls a b"))
    outcome = worked.outcome
    for name in "ab":
        (pending,) = outcome.pending
        assert "no sandbox" in pending.preview and not (tmp_path / name).exists()
        outcome = await worked.agent.approve(outcome.run, pending.id)
    assert outcome.status == "passed" and "no sandbox" in outcome.notes[0]


SERVE = f"{sys.executable} -m http.server 8123 --bind 127.0.0.1 &"
FETCH = (
    f"until {sys.executable} -c 'import urllib.request as u; "
    """print(u.urlopen("http://127.0.0.1:8123/page").read())' 2>/dev/null; do sleep 0.1; done"""
)


def notices(request):
    return [m.text for m in request.messages if getattr(m, "origin", "") == "notice"]


def log_in(result):
    return re.search(r"/\S+\.log", result)[0]


@in_both
async def test_folder_variables_functions_and_temporary_files_last(tmp_path, sandbox):
    worked = await Worked(
        lay_out(tmp_path, {"sub/f": ""}),
        shell(
            "cd sub; export A='x y'; unset NO_COLOR; f() { echo fun; }; echo t > $TMPDIR/t; exit 3"
        ),
        shell("set -eu; trap : EXIT; export B=b"),
        shell("false; echo $A $B ${NO_COLOR-unset}; f; cat $TMPDIR/t; ls; rm -r ../sub"),
        shell("touch lost"),
        shell("touch found"),
    )
    assert worked.results[0] == f"(The shell is now in {tmp_path}/sub.)\n(failed with exit code 3)"
    assert worked.results[2].startswith("x y b unset\nfun\nt\nf")
    assert os.listdir(tmp_path) == ["found"] and "is gone" in worked.results[3]


@pytest.mark.slow
@in_both
async def test_server_lives_until_the_checks_and_its_output_can_be_read(tmp_path, sandbox):
    alive = []
    model = stepping(
        shell(f"export A=kept; {SERVE}"),
        shell("sleep 90", timeout=1),
        shell(FETCH),
        lambda _: call("search_files", text="GET", path=log_in(model.results[0].text)),
        "Done.",
        shell("echo $A; touch fixed"),
    )

    def no_server(attempt):
        alive.extend(children("http.server"))
        return (tmp_path / "fixed").exists()

    agent = Agent(model, ["files", "shell"], workspace=lay_out(tmp_path, {"page": "hello"}))
    assert (await agent.run("go", until=no_server)).status == "passed" and not alive
    _, late, page, log, after = (result.text for result in model.results)
    assert "stopped after 1 s" in late and page == "b'hello'" and "GET /page" in log
    assert after == "kept" and notices(model.requests[-1]) == [STOPPED]
    assert not Path(log_in(model.results[0].text)).parents[1].exists()


@in_both
async def test_what_a_background_process_changes_is_recorded_or_put_back(tmp_path, sandbox):
    root = lay_out(tmp_path, {"test": "strict", ".git/config": "mine"})
    os.link(root / "test", root / "twin")
    damage = "echo x > twin; echo x > .git/config; touch late"
    worked = await Worked(
        root,
        shell(f"(until [ -e go ]; do sleep 0.01; done; {damage}; sleep 90) &"),
        (root / "go").touch,
        lambda: wait_until((root / "late").exists),
        protect=["test"],
    )
    assert "late" in [change.path for change in changed_files(await worked.state())]
    assert [(root / name).read_text() for name in ("test", ".git/config")] == ["strict", "mine"]
    assert not children("sleep 90")


async def test_what_the_user_changes_between_commands_is_not_the_runs(tmp_path):
    worked = await Worked(tmp_path, shell("touch a"), (tmp_path / "mine").touch, shell("touch b"))
    assert [change.path for change in changed_files(await worked.state())] == ["a", "b"]


async def test_long_output_is_kept_whole_with_its_true_size(tmp_path):
    model = stepping(
        shell("seq 100000"),
        lambda result: [
            call("read_file", path=log_in(result), from_line=50_000, to_line=50_000),
            shell(f"grep -c . {log_in(result)}; echo x 2>/dev/null > {log_in(result)}"),
        ],
    )
    await Agent(model, ["files", "shell"], workspace=tmp_path).run("go")
    first, middle, counted = (result.text for result in model.results)
    assert "588,895 bytes in 100,000 lines" in first and first.endswith("\n100000")
    assert middle.startswith("50000\t50000\n") and counted == "100000\n(failed with exit code 1)"


@pytest.mark.parametrize("files_kept", [True, False])
async def test_after_a_resume_the_model_is_told_what_is_left_of_its_shell(
    tmp_path, tmp_path_factory, monkeypatch, files_kept
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("tmp")))
    steps = shell("cd sub; export A=a; sleep 90 &"), write("g", ""), shell("echo $A; ls")
    worked = await Worked(lay_out(tmp_path, {"sub/f": ""}), *steps, ask=["write_file"])
    assert not children("sleep 90")
    if not files_kept:
        shutil.rmtree(*Path(tempfile.tempdir).glob("untildone-shell-*"))
    await worked.agent.approve(worked.outcome.run, worked.outcome.pending[0].id)
    assert notices(worked.model.requests[-1]) == [RESUMED + (KEPT if files_kept else LOST)]
    assert worked.results[-1] == ("a\nf" if files_kept else "\nf")
    assert not os.listdir(tempfile.tempdir)


async def test_shell_that_a_command_has_ended_starts_again(tmp_path):
    worked = await Worked(tmp_path, shell("kill -9 $PPID"), shell("kill 0"), shell("echo back"))
    assert "The shell has ended" in worked.results[0] and worked.results[2] == "back"


async def test_link_in_place_of_the_sandboxs_tmp_leads_nowhere(tmp_path, monkeypatch):
    use_sandbox("bubblewrap", monkeypatch)
    outside = lay_out(tmp_path / "outside", {"canary": "feathers"})
    swap = shell(f"mv ~/tmp ~/old && ln -s {outside} ~/tmp && echo swapped")
    worked = await Worked(lay_out(tmp_path / "work", {}), swap, shell("ls /tmp/canary"))
    assert worked.results[0] == "swapped" and "No such file" in worked.results[1]


async def test_variables_of_ours_follow_the_permissions_unless_a_command_set_them(tmp_path):
    root, folder = lay_out(tmp_path / "work", {"package.json": ""}), lay_out(tmp_path / "shell", {})

    async def run(command, **allowed):
        session = Session(Permissions(str(root), **allowed), folder, lambda: nullcontext([]))
        return (await session.run(command, 60)).ran.output

    assert await run("export TERM=mine; echo $npm_config_offline") == "true\n"
    assert await run("echo $TERM $npm_config_offline", network=True) == "mine\n"


async def test_command_cannot_write_a_hidden_keys_mark_over_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_keys", ("sk-canary-key",))
    lay_out(tmp_path, {".env": "K=sk-canary-key"})
    await Worked(tmp_path, shell(f"echo 'K={secrets.MARK}' > .env"))
    assert (tmp_path / ".env").read_text() == "K=sk-canary-key"


@pytest.mark.parametrize("has_bash", [True, False])
async def test_error_names_the_commands_own_line_in_either_shell(tmp_path, monkeypatch, has_bash):
    if not has_bash:
        which = shutil.which
        monkeypatch.setattr(shutil, "which", lambda n, **k: None if n == "bash" else which(n, **k))
    worked = await Worked(tmp_path, shell("export A='a\nb'"), shell('echo "$A"\nnosuch\n:'))
    assert re.match(r"a\nb\n.* 2: .*nosuch", worked.results[1]), worked.results
