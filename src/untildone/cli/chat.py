"""The `chat` command."""

from untildone.cli.options import AgentOptions, Criteria, Limits


def chat(
    run: str | None = None,
    /,
    *,
    criteria: Criteria | None = None,
    options: AgentOptions | None = None,
    limits: Limits | None = None,
) -> int:
    """Talk with an agent, and change what "done" means as you go.

    Args:
        run: An earlier run to carry on with. It keeps its own agent.
    """
    import asyncio

    from untildone.cli.talking import Chat

    talk = Chat((criteria or Criteria()).checks(), (limits or Limits()).budget())
    return asyncio.run(talk.hold(options or AgentOptions(), run))
