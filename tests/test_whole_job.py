"""A day's work in small: the command line, a web project, a kill -9 and a word from the user."""

import shutil
import subprocess
import threading

import psutil
import pytest

from tests.support.cli import events, spawn, untildone, wait_until
from tests.support.needs import need
from tests.support.server import ScriptedServer
from tests.support.workspaces import in_both, lay_out, shell, use_sandbox, write
from untildone.testing import call

TEST = """const assert = require('node:assert'), test = require('node:test');
const {{ page }} = require('../src/pages');
test('{0}', () => assert.match(page('/{0}'), /{1}/));
"""
PROJECT = {
    "AGENTS.md": "Start the site with `npm start`. Each page needs a test.\n",
    "package.json": '{"scripts": {"start": "node src/server.js", "test": "node --test"}}\n',
    "src/server.js": """require('node:http').createServer((request, response) => {
  console.log('GET', request.url);
  response.end(require('./pages').page(request.url));
}).listen(process.env.PORT);
""",
    "src/pages.js": """const pages = {
  '/home': 'Welcome',
};
exports.page = (path) => pages[path] ?? 'Oops';
""",
    "test/home.test.js": TEST.format("home", "Welcome"),
}
GET = shell("until curl -s localhost:$PORT/about; do sleep 0.1; done")
EDITS = [
    {"old": "'Welcome',", "new": "'Welcome',\n  '/about': 'About us',"},
    {"old": "'Oops'", "new": "'No such page'"},
]
STEPS = [
    shell("export PORT=8321; npm start &"),
    GET,
    call("search_files", text=r"pages\[\w+\]", regex=True, glob="*.js", context_lines=1),
    call("edit_file", path="src/pages.js", edits=EDITS),
    write("test/about.test.js", TEST.format("about", "About")),  # killed while this is asked for
    shell("npm start &"),
    GET,  # the user speaks while this is asked for
    call("edit_file", path="src/pages.js", old="About us", new="About the shop"),
    "Added the page and its test.",
]


@pytest.fixture
def sandbox(request, monkeypatch):
    use_sandbox(request.param, monkeypatch)


@pytest.mark.slow
@in_both
def test_worker_adds_a_page_to_a_web_site(tmp_path, sandbox):
    for program in ("npm", "curl", "git"):
        need(shutil.which(program), f"{program} is not installed")
    subprocess.run(["git", "init", "-q", lay_out(tmp_path, PROJECT)], check=True)
    half_way, killed = threading.Event(), threading.Event()

    def script(request):
        if (step := len(request.results)) == 4:
            half_way.set()
            killed.wait(60)
        if step == 6:
            assert untildone("tell", run_id(), "Call it 'About the shop'.").returncode == 0
        return STEPS[step]

    with ScriptedServer(script) as server:
        model = ["--model", "compatible:test", "--base-url", server.url]
        with spawn("run", "Add /about", *model, "--tests", "npm test", cwd=tmp_path) as first:
            wait_until(lambda: half_way.is_set() or first.poll() is not None, 100)
            assert half_way.is_set(), first.communicate()
            processes = psutil.Process(first.pid).children(recursive=True)
            assert any("src/server.js" in each.cmdline() for each in processes)
            first.kill()
        killed.set()
        wait_until(lambda: not any(map(is_alive, processes)), 30)
        resumed = untildone("resume", run_id(), cwd=tmp_path)
    assert resumed.returncode == 0, resumed.stderr
    start, end = server.requests[0], server.requests[-1]
    assert "Each page needs a test" in start.text and start["messages"][0] == end["messages"][0]
    assert (end.results[1], end.results[6]) == ("Oops", "About us")
    assert "src/pages.js:4: exports.page" in end.results[2]
    assert "the shell is new" in end.text and "Call it 'About the shop'" in server.requests[-2].text
    assert untildone("diff", run_id(), "--names").stdout.count(".js") == 2


def run_id():
    return events(untildone("runs", "--json"))[0]["run"]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
