"""A scripted creator and scripted agents, for `ScriptedModel` and for `ScriptedServer`."""

import json
import re
import textwrap

from untildone.core.text import digest
from untildone.testing import ScriptedModel
from untildone.world import World


def agent(body="return await ctx.ask(message)", persona="PERSONA", top=""):
    """An agent's source. The creator below fills in a PERSONA that is unlike any other."""
    indented = textwrap.indent(textwrap.dedent(body).strip(), " " * 8)
    return (
        f'{top}\nclass Agent:\n    system_message = "{persona}"\n\n'
        f"    async def handle(self, message, ctx):\n{indented}\n"
    ).lstrip()


def persona_of(name):
    return f"You are {name} " + " ".join(f"w{digest(name, n)[:6]}" for n in range(12))


FORWARDER = agent("""
    idea = await ctx.ask(message)
    if ctx.random() < 0.5 and (peers := ctx.peers()):
        try:
            return await ctx.send(peers[int(ctx.random() * len(peers))], "Refine: " + idea)
        except RuntimeError:
            pass
    return idea
""")
# A -> B -> A, begun by every agent.
PING_PONG = agent("""
    if message.startswith("pong"):
        return await ctx.ask(message)
    if message.startswith("ping"):
        return await ctx.send(message.split()[1], "pong " + ctx.name)
    return await ctx.send(ctx.peers()[0], "ping " + ctx.name) if ctx.peers() else "alone"
""")


class Script:
    """`sources` gives an agent's source by its name, or a list with one for each attempt."""

    def __init__(self, sources=None, default=FORWARDER, answer=None):
        self.sources, self.default = sources or {}, default
        self.answer = answer or (lambda name, prompt: f"{name} on <{prompt}>")

    def reply(self, system, texts):
        if system.startswith("You create agents"):
            name = ordered(texts[0])
            given = self.sources.get(name, self.default)
            attempts = [given] if isinstance(given, str) else given
            source = attempts[min(len(texts) // 2, len(attempts) - 1)]
            return source.replace("PERSONA", persona_of(name))
        if system.startswith("You invent personas"):
            return self.spec(ordered(texts[0]), json.loads(system.splitlines()[1]))
        name = re.search(r"agent\d+", system)
        return self.answer(name[0] if name else "template", texts[0])

    def spec(self, name, example):
        def filled(field, value):
            words = f"{name} " + " ".join(digest(name, field, n)[:6] for n in range(3))
            return (
                0.5 if isinstance(value, float) else [words] if isinstance(value, list) else words
            )

        return json.dumps({field: filled(field, value) for field, value in example.items()})

    def model(self, **options):
        def reply(request):
            return self.reply(request.system, [message.text for message in request.messages])

        return ScriptedModel(reply, **options)

    def __call__(self, request):
        """As a `ScriptedServer`'s script, on chat completions."""
        system, *texts = (message["content"] for message in request["messages"])
        return self.reply(system, texts)


def ordered(commission):
    return re.findall(r"Make (agent\d+)\.", commission)[-1]


async def lived(script, *, agents=2, seed=1, run=None, **options):
    """The outcome of a world on this script, with the model that served it."""
    model = script.model()
    outcome = await World(model, **options).run("Go", agents=agents, seed=seed, **(run or {}))
    return outcome, model


def texts(outcome):
    return {idea.agent: idea.text for idea in outcome.output.ideas}


def asks(model):
    return [
        each for each in model.requests if not each.system.startswith(("You create", "You inv"))
    ]
