import contextlib

import pytest

from tests.web.serving import HoldingModel, on_a_thread
from untildone import tool
from untildone.blueprint import Blueprint, as_tools
from untildone.core.permissions import Permissions


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @tool(ask=True)
    def send(text: str) -> str:
        """Send a mail."""
        sent.append(text)
        return "It is sent."

    return send


@pytest.fixture
def serve():
    """Starts a server whose model follows a script, and gives a client for it."""
    with contextlib.ExitStack() as stack:

        def start(script=(), tools=(), *, workspace=None, names=(), **parts):
            model = HoldingModel(script, tokens=(100, 10))
            parts.setdefault("permissions", Permissions(workspace=workspace and str(workspace)))
            blueprint = Blueprint(model, tools=as_tools(tools), **parts)
            client = stack.enter_context(on_a_thread(blueprint, names=names))
            client.model = model
            return client

        yield start
