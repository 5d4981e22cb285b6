import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.needs import need
from tests.support.server import ScriptedServer
from untildone.testing import call

ROOT = Path(__file__).parent.parent
SCRIPT = [
    call("write_file", path="hello.txt", content="hello\n"),
    call("shell", command="cat hello.txt"),
    "Written.",
]


def check(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder):
    check(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    need((ROOT / ".git").exists(), "this is no git clone")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_base_install_runs_the_main_job_outside_the_checkout(tmp_path, source):
    venv.create(tmp_path / "venv", with_pip=True)
    programs, work = tmp_path / "venv" / "bin", tmp_path / "work"
    check(programs / "pip", "install", "-q", "-c", ROOT / "constraints.txt", source(tmp_path))
    work.mkdir()
    with ScriptedServer(SCRIPT) as server:
        model = ["--model", "compatible:test", "--base-url", server.url]
        command = [programs / "untildone", "run", "Greet.", "--check", "grep hello hello.txt"]
        assert check(*command, *model, cwd=work) == "Written.\n"
    assert "hello" in server.requests[-1].results[-1]
    needing_extras = {"serve": ["serve"], "web": ["run", "go", "--tools", "web", *model]}
    for extra, arguments in needing_extras.items():
        result = subprocess.run([programs / "untildone", *arguments], capture_output=True, cwd=work)
        assert f"pip install '.[{extra}]'" in result.stderr.decode()
