"""The `graph` command."""

from pathlib import Path
from typing import TYPE_CHECKING

from untildone.cli.options import Flag

if TYPE_CHECKING:
    from untildone.diagram import Graph


def graph(
    source: str | None = None,
    /,
    *,
    agent: str | None = None,
    svg: Flag = False,
    out: Path | None = None,
) -> int:
    """Draw a workflow, or an agent's own loop, as Mermaid or SVG.

    Args:
        source: FILE.py or FILE.py:NAME for a workflow, an agent file, or a run. Without it,
            the agent loop in full.
        agent: An agent file, as for the other commands.
        svg: Give SVG. An --out file that ends in .svg implies it.
        out: Write to this file.
    """
    from untildone.core.errors import SetupError
    from untildone.diagram import to_mermaid, to_svg

    drawn = _graph_from(source or agent)
    text = to_svg(drawn) if svg or (out and out.suffix.lower() == ".svg") else to_mermaid(drawn)
    if out is None:
        print(text)
        return 0
    try:
        out.write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        raise SetupError(f"{out} cannot be written: {error.strerror}.") from None
    return 0


def _graph_from(source: str | None) -> "Graph":
    import asyncio

    from untildone.diagram import agent_graph, graph_of
    from untildone.runtime import Runtime

    if source is None:
        return agent_graph()
    file, _, name = source.partition(".py:")
    if name or source.endswith(".py"):
        return _workflow_in(f"{file}.py" if name else source, name)
    if source.endswith(".toml"):
        from untildone.agents.files import read_agent_file
        from untildone.testing import ScriptedModel

        # Drawing needs no model, and so no key.
        described = read_agent_file(source)
        agent = described.agent(ScriptedModel([]))
        return agent_graph(
            tools=bool(agent.tools) or described.settings.tools is None, checks=bool(agent.checks)
        )
    return graph_of(asyncio.run(Runtime().state(source)))


def _workflow_in(file: str, name: str) -> "Graph":
    from untildone.core.errors import SetupError
    from untildone.tools.pyfile import import_file
    from untildone.workflow import Workflow

    found = {k: v for k, v in vars(import_file(file)[0]).items() if isinstance(v, Workflow)}
    if not found:
        raise SetupError(f"{file} has no Workflow at its top level.")
    if name not in found and (name or len(found) > 1):
        raise SetupError(f"Name a workflow, as in {file}:NAME. It has: {', '.join(found)}.")
    return found[name or next(iter(found))]._plan().graph
