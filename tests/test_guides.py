"""The tutorial and the guides, followed block by block as a reader would, on a scripted model.

A block after a paragraph that ends with "`NAME`:" is saved as that file. A `sh` block is run, and
must exit with 0 unless it says "# exits with N". A `text` block is what that printed, in order,
with `...` for anything. RUN and CALL stand for the latest such ids.
"""

import contextlib
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.checks.projects import SEARCH_PATH
from tests.support.cli import wait_until
from tests.support.server import ScriptedServer
from tests.world.creator import Script, agent
from untildone.testing import call

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"(?:`([~\w/]+\.\w+)`:\n\n)?^```(\w+)\n(.*?)^```", re.S | re.M)
IDS = {"RUN": r"(?:[Rr]un|[Ee]val)\W+([0-9a-f]{16})\b", "CALL": r'"calls":\["(.*?)"'}
FIX = "from calendar import isleap as is_leap\n"
pytestmark = pytest.mark.slow


class Reader:
    def __init__(self, home, stack):
        self.home = self.folder = home
        self.stack, self.output, self.ids = stack, "", {}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (home / ".gitconfig").write_text("[user]\nname = reader\nemail = reader@example.com\n")
        self.environment = os.environ | {
            "HOME": str(home),
            "PATH": SEARCH_PATH,
        }

    def use(self, script):
        server = self.stack.enter_context(ScriptedServer(script))
        model = f"--model compatible:test --base-url {server.url} --price 1,1"
        self.ids[r"(?m)^untildone (run|eval|world) "] = rf"untildone \1 {model} "
        return server

    def follow(self, page, until="no such heading"):
        text = (ROOT / page).read_text().partition(f"## {until}")[0]
        for name, language, code in BLOCK.findall(text):
            if name:
                file = self.folder / name.replace("~", str(self.home))
                file.parent.mkdir(exist_ok=True)
                file.write_text(code)
            elif language == "text":
                self.expect(code)
            elif language == "yaml":
                self.workflow = yaml.safe_load(code)
            elif "pip install" not in code:  # test_install.py does that
                assert language == "sh", code
                self.type(code)

    def type(self, code):
        for word, value in {**self.ids, "8000": str(self.port)}.items():
            code = re.sub(word, value, code)
        options = {"cwd": self.folder, "env": self.environment, "stdin": subprocess.DEVNULL}
        if code.startswith("uvicorn"):
            server = self.stack.enter_context(subprocess.Popen(code.split(), **options))
            self.stack.callback(server.kill)
            wait_until(lambda: server.poll() is not None or self.is_serving())
            return
        place = self.home / ".folder"
        script = f"exec 2>&1; trap 'pwd > {place}' EXIT\n{code}"
        done = subprocess.run(["bash", "-ec", script], stdout=subprocess.PIPE, text=True, **options)
        self.output, self.folder = done.stdout, Path(place.read_text().strip())
        wanted = re.search(r"# exits with (\d)", code)
        assert done.returncode == (int(wanted[1]) if wanted else 0), code + self.output
        for word, pattern in IDS.items():
            if found := re.findall(pattern, self.output):
                self.ids[word] = found[-1]

    def is_serving(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def expect(self, lines):
        patterns = (".*".join(map(re.escape, line.split("..."))) for line in lines.splitlines())
        assert re.search(r"(?s:.*)".join(f"^{each}$" for each in patterns), self.output, re.M), (
            f"{lines}\nis not in\n{self.output}"
        )


@pytest.fixture
def reader(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Reader(tmp_path, stack)


@pytest.mark.timeout(300)
def test_the_tutorial_leads_to_a_branch_that_the_pull_request_guard_passes(reader):
    reader.follow("docs/tutorial.md")
    reader.type("git status --porcelain")
    assert reader.output == ""
    reader.follow("docs/guides/pull-request.md")
    reader.type("git switch -q main && git merge -q --no-ff -m Merge fix-leap")
    reader.environment["GITHUB_STEP_SUMMARY"] = str(summary := reader.home / "summary.md")
    reader.type(reader.workflow["jobs"]["verify"]["steps"][-1]["run"])
    assert summary.read_text().startswith("## Passed")


def test_the_readme_shows_real_output_and_its_program_passes(reader):
    reader.follow("docs/tutorial.md", until="Catch a cheat")
    blocks = {kind: code for _, kind, code in BLOCK.findall((ROOT / "README.md").read_text())}
    tests = reader.folder / "test_leap.py"
    tests.write_text(tests.read_text().replace(" and not is_leap(1900)", ""))
    reader.type("\n".join(re.findall(r"^\$ (.*)", blocks["console"], re.M)) + " # exits with 4")
    printed = re.sub(r"(?m)^\$ .*\n", "", blocks["console"])
    reader.expect(re.sub(r"\d\.\d+s", "...", printed))
    reader.type("git restore .")
    server = reader.use([call("write_file", path="leap.py", content=FIX), "Fixed."])
    reader.environment["ANTHROPIC_API_KEY"] = "a-key-for-the-scripted-server"
    program = blocks["python"].replace("tools=", f"base_url={server.url!r}, tools=")
    (reader.home / "program.py").write_text(program)
    reader.type(f"{sys.executable} ~/program.py")
    reader.expect("passed")


def test_fix_a_bug_unattended(reader):
    reader.follow("docs/tutorial.md", until="Catch a cheat")
    reader.use([call("write_file", path="leap.py", content=FIX), "Fixed."])
    reader.follow("docs/guides/unattended.md")
    reader.type("git show fix-centuries:leap.py")
    assert reader.output == FIX


def test_an_agent_in_a_web_service(reader):
    server = reader.use(
        lambda seen: seen.results[-1] if seen.results else call("refund", amount=250)
    )
    # The guide's program takes the default model, and a server's address has no variable.
    (reader.home / "sitecustomize.py").write_text(
        "import functools, untildone\n"
        "untildone.Agent = functools.partial(\n"
        f"    untildone.Agent, 'compatible:test', base_url={server.url!r})"
    )
    reader.environment["PYTHONPATH"] = str(reader.home)
    reader.follow("docs/guides/web-service.md")
    assert "Refunded 250 EUR to ann." in reader.output


def test_evaluate_a_change(reader):
    def guesses_unless_told(seen):
        if "Never guess" not in seen.text:
            return "About 10 EUR."
        item = "lamp" if "the lamp" in seen.text else "chair"
        return seen.results[-1] if seen.results else call("get_price", item=item)

    reader.use(guesses_unless_told)
    reader.follow("docs/guides/evaluate.md")
    assert "From 0% to 100% on 2 shared cases" in reader.output
    assert (reader.folder / "results.xml").read_text().count("<testcase") == 6


def test_let_agents_write_agents(reader):
    reader.use(Script(default=agent()))
    reader.follow("docs/guides/agents-write-agents.md")
    assert "held-out cases, and the template" in reader.output
    assert (reader.folder / "ideas/idea3.md").exists()
    assert (reader.folder / "solvers/agent4.py").exists()
