import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from untildone import tools
from untildone.core.errors import SetupError
from untildone.tools.configfile import _strict_json, read_config
from untildone.tools.mcp import McpServers
from untildone.tools.mcp.config import read_servers

ENTRY = '{"time": {"command": "uvx", "args": ["a b", "8"]}}'


def servers(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    path, _, config = read_config(path)
    return [server.expanded() for server in read_servers(path, config)]


@pytest.mark.parametrize(
    "text",
    [
        f'{{"globalShortcut": "", "mcpServers": {ENTRY}}}',
        f'{{"inputs": [], "servers": {ENTRY}}}',
        f'{{"editor.tabSize": 2, "mcp": {{"servers": {ENTRY}}}}}',
        ENTRY,
        f'\ufeff{{\r\n// mine\r\n"mcpServers": /* all */ {ENTRY},\r\n}}',
        '{"mcpServers": {"time": {"command": "uvx \'a b\' 8"}}}',
        '{"mcpServers": {"time": {"command": "uvx", "args": ["a b", 8], "env": null}}}',
        '{"mcp": {"time": {"type": "local", "command": ["uvx", "a b", "8"], "enabled": true}}}',
        '{"servers": {"time": {"command": "uvx \'a b\' 8", "gallery": true}}}',
        '{"servers": {"time": {"command": "uvx \'a b\' 8"}, "x": {"disabled": true}}}',
    ],
)
def test_every_usual_form_reads_the_same(tmp_path, text):
    [server] = servers(tmp_path / "mcp.json", text)
    assert (server.name, server.command, server.args) == ("time", "uvx", ("a b", "8"))


def test_variables_are_filled_as_the_editors_do(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "t")
    args = ["${MY_TOKEN}", "${env:MY_TOKEN}", "${input:my-token}", "${UNSET_ONE:-d}", "$MY_TOKEN"]
    entry = {"command": "./run", "args": [*args, "${workspaceFolder}"]}
    [server] = servers(tmp_path / ".vscode/mcp.json", json.dumps({"servers": {"a": entry}}))
    assert server.args == ("t", "t", "t", "d", "$MY_TOKEN", str(tmp_path))
    assert server.command == f"{tmp_path}/./run"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ('{"comand": "x"}', "unknown key 'comand'. Did you mean command?"),
        ("{}", "either a command or a url"),
        ('"x"', "must be a table"),
        ('{"command": "x", "timeout": 0}', "timeout"),
        ('{"command": "x \'"}', "No closing quotation"),
        ('{"url": "x", "type": "ws"}', "Use stdio, http or sse"),
        ('{"command": "${UNSET_ONE}"}', "needs the variable UNSET_ONE"),
        ('{"command": "x", "disabled": true}', "no MCP server that is enabled"),
        ("// note\n{oops}", "line 2 column 2"),
        ("[" * 5000, "nested too deeply"),
    ],
)
def test_fault_is_named(tmp_path, entry, said):
    with pytest.raises(SetupError) as caught:
        servers(tmp_path / "mcp.json", f'{{"mcpServers": {{"a": {entry}}}}}')
    assert said in str(caught.value)


@given(st.lists(st.text('/*,]}"\\\n a')))
def test_comment_marks_inside_strings_are_left_alone(strings):
    assert json.loads(_strict_json(json.dumps(strings) + " // end")) == strings


def test_spec_has_the_script_but_no_data_file_and_no_setting(tmp_path):
    for name in ("server.py", "notes.db"):
        (tmp_path / name).write_text("")
    entry = {"command": "python", "args": ["server.py", "notes.db", "hush"], "env": {"A": "hush"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry}}))
    spec = McpServers.from_file(tmp_path / "mcp.json").spec
    assert list(spec.sources) == [str(tmp_path / "server.py")]
    assert "hush" not in repr(spec)
    assert tools.restore(spec).spec == spec
