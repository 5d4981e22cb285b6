import os
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.cli import untildone
from tests.support.needs import need
from tests.support.server import ScriptedServer
from tests.world.creator import Script
from untildone.testing import call

ROOT = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent
CONSTRAINTS = str(ROOT / "constraints.txt")
EMBEDDED = {"xllamacpp", "gguf", "huggingface_hub", "numpy"}
TESTS = ["--tests", "python3 -m unittest"]
FIXED = (ROOT / "examples/demo/shop.py").read_text().replace("19", "21")
SCRIPT = [call("write_file", path="shop.py", content=FIXED), call("shell", command="ls"), "Done."]


def check(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder, **variables):
    check(PROGRAMS / "uv", "build", "-q", "--wheel", "-o", folder, ROOT, env=os.environ | variables)
    return next(folder.glob("*.whl"))


def without_manylinux(folder):
    """PEP 600's switch, by which a Python says that it has no glibc, as on Alpine."""
    (folder / "_manylinux.py").write_text("def manylinux_compatible(*tag): return False")
    return {"PYTHONPATH": str(folder)}


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(ROOT / "examples/demo", tmp_path / "project")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm Start"
    check("sh", "-c", commit, cwd=folder)
    return folder


@pytest.fixture
def model():
    with ScriptedServer(SCRIPT) as server:
        yield ["--model", "compatible:test", "--base-url", server.url]


@pytest.mark.slow
def test_verify_and_a_hosted_model_import_nothing_of_the_embedded_model(project, model):
    for arguments in (["run", "Raise the tax.", *TESTS, *model], ["verify", *TESTS]):
        done = untildone(*arguments, cwd=project, env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert done.returncode == 0, done.stderr[-2000:]
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "msgspec" in imported and not imported & EMBEDDED


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_uvx_runs_the_main_job_from_a_wheel_and_names_missing_extras(tmp_path, project, model):
    uvx = [PROGRAMS / "uvx", "-q", "-p", sys.executable, "-c", CONSTRAINTS]
    uvx += ["--from", wheel(tmp_path)]
    assert check(*uvx, "untildone", "run", "Tax.", *TESTS, *model, cwd=project) == "Done.\n"
    probe = "import sys, xllamacpp, untildone.models.embedded.conversion; print(sys.prefix, end='')"
    installed = Path(check(*uvx, "python", "-c", probe), "bin/untildone")
    with ScriptedServer(Script()) as creator:
        check(installed, "world", "Go.", "--agents", "1", *model[:-1], creator.url, cwd=tmp_path)
    assert (tmp_path / "world/idea1.md").exists()
    (project / "cases.jsonl").write_text('{"task": "Add.", "expect": "3"}')
    (project / "cases.xlsx").write_bytes(b"PK")
    needing_extras = {
        "serve": ["serve"],
        "web": ["run", "Go.", "--tools", "web", *model],
        "reports": ["eval", "cases.jsonl", "--report", "report.html", *model],
        "documents": ["eval", "cases.xlsx", *model],
    }
    for extra, arguments in needing_extras.items():
        done = subprocess.run([installed, *arguments], capture_output=True, cwd=project)
        assert done.returncode == 2 and f"pip install '.[{extra}]'" in done.stderr.decode()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_pipx_installs_from_a_git_url_without_the_embedded_model(tmp_path, project):
    need((ROOT / ".git").exists(), "this is no git clone")
    places = {f"PIPX_{name}": str(tmp_path / name) for name in ("HOME", "BIN_DIR", "MAN_DIR")}
    variables = os.environ | places | {"UNTILDONE_EMBEDDED": "0", "PIP_CONSTRAINT": CONSTRAINTS}
    check(PROGRAMS / "pipx", "install", "-q", f"git+{ROOT.as_uri()}", env=variables)

    def command(*arguments):
        line = [tmp_path / "BIN_DIR/untildone", *arguments]
        return subprocess.run(line, capture_output=True, text=True, cwd=project)

    (project / "shop.py").write_text(FIXED)
    first, second = command("verify", *TESTS), command("run", "Go.")
    assert first.returncode == 0 and "has no embedded model" in first.stderr
    assert "has no embedded model" not in second.stderr
    assert "pip install '.[embedded]'" in second.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("libc", "python", "kept"),
    [
        ("gnu", "3.14", {"nono-py", "xllamacpp"}),
        ("gnu", "3.15", {"xllamacpp"}),
        ("musl", "3.13", set()),
    ],
)
def test_every_dependency_has_a_wheel_or_is_left_out(tmp_path, libc, python, kept):
    built = wheel(tmp_path, **(without_manylinux(tmp_path) if libc == "musl" else {}))
    with zipfile.ZipFile(built) as archive:
        [name] = (each for each in archive.namelist() if each.endswith("/METADATA"))
        needed = message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    base = "\n".join(line for line in needed if "extra ==" not in line)
    target = ["--python-version", python, "--python-platform", f"x86_64-unknown-linux-{libc}"]
    only_wheels = ["--only-binary", ":all:", "--no-header", "--no-annotate"]
    resolved = check(
        PROGRAMS / "uv", "pip", "compile", "-q", "-", *target, *only_wheels, input=base
    )
    names = {Requirement(line).name for line in resolved.splitlines()}
    assert "pygit2" in names and names & {"nono-py", "xllamacpp"} == kept


def test_the_first_command_says_what_is_lost_without_nono(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['nono_py'] = None")
    first, second = (untildone("--version", env={"PYTHONPATH": str(tmp_path)}) for _ in range(2))
    assert "sandboxed only if bubblewrap works" in first.stderr
    assert (first.returncode, second.stderr) == (0, "")
