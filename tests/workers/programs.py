"""How to point each real agent at a scripted model, with its telemetry and updates off."""

import json
import os

from tests.checks.projects import SEARCH_PATH
from tests.support.server import Raw
from tests.support.workspaces import lay_out
from untildone.testing import call

PATH = os.pathsep.join(["/opt/agents/bin", SEARCH_PATH])
_CODEX = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
[analytics]
enabled = false
[feedback]
enabled = false
[features]
plugins = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}"
wire_api = "responses"
"""


def environment(home, url):
    opencode = {
        "model": "scripted/test",
        "share": "disabled",
        "snapshot": False,
        "provider": {
            "scripted": {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": url, "apiKey": "none"},
                "models": {"test": {"limit": {"context": 200_000, "output": 4_000}}},
            }
        },
    }
    gemini = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},
    }
    lay_out(
        home,
        {".codex/config.toml": _CODEX.format(url=url), ".gemini/settings.json": json.dumps(gemini)},
    )
    off = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    return {
        "PATH": PATH,
        "HOME": str(home),
        "NO_BROWSER": "1",
        "npm_config_offline": "true",
        "OPENCODE_CONFIG_CONTENT": json.dumps(opencode),
        **{f"OPENCODE_DISABLE_{name}": "1" for name in off},
        "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
        "ANTHROPIC_API_KEY": "not-a-real-key",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "GOOGLE_GEMINI_BASE_URL": url.removesuffix("/v1"),
        "GEMINI_API_KEY": "not-a-real-key",
        "GEMINI_TELEMETRY_ENABLED": "false",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }


def shell(agent, command):
    """A call to the agent's own shell tool."""
    if agent == "codex":
        return call("exec_command", cmd=command)
    name = {"opencode": "bash", "claude": "Bash", "gemini": "run_shell_command"}[agent]
    return call(name, command=command, description="Edit a file")


def for_gemini(line):
    """Text or a call in Gemini's protocol, which the scripted server does not speak."""
    said = isinstance(line, str)
    part = {"text": line} if said else {"functionCall": {"name": line.name, "args": line.arguments}}
    chunk = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10},
    }
    return Raw(f"data: {json.dumps(chunk)}\n\n")
