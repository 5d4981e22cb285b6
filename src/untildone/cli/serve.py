"""The command that serves the web page and the HTTP API."""

from untildone.cli.options import AgentOptions, Criteria, Limits, Several

_NO_NAMES: list[str] = []


def serve(
    *,
    port: int = 8765,
    host: str = "127.0.0.1",
    server_name: Several = _NO_NAMES,
    criteria: Criteria | None = None,
    options: AgentOptions | None = None,
    limits: Limits | None = None,
) -> int:
    """Serve a web page and an HTTP API to give tasks, watch them and approve.

    The agent, checks and limits given here hold for every run, and no request can widen them.
    Requests need the token in UNTILDONE_TOKEN, or else the random one in the printed link.

    Args:
        port: 0 takes any free one.
        host: The address to listen on.
        server_name: Another host name that the server answers to, such as a proxy's.
    """
    from dataclasses import replace

    from untildone.core.errors import SetupError, missing_extra

    try:
        from untildone.web.server import serve_forever
    except ModuleNotFoundError as error:
        raise missing_extra("serve", "The web page") from error
    from untildone.web.served import ServedAgent

    options = options or AgentOptions()
    if options.created_agent:
        raise SetupError("A created agent takes one message at a time. Use `untildone run`.")
    agent = options.live()
    agent = replace(
        agent,
        checks=(*agent.checks, *(criteria or Criteria()).checks()),
        budget=agent.budget.updated((limits or Limits()).budget()),
    )
    serve_forever(ServedAgent(agent), host, port, server_name)
    return 0
