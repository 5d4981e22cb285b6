"""Whether a stored run may continue in this process, and with what."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from msgspec import structs

from untildone.agents.live import LiveAgent, cannot_find
from untildone.checks import restore_checks
from untildone.core.budget import DEFAULT_BUDGET, Budget
from untildone.core.checks import Check
from untildone.core.events import CheckSpec
from untildone.core.permissions import GRANTED, Permissions
from untildone.core.settings import ModelSettings
from untildone.core.state import RunState
from untildone.core.tool import Delegate, Tool, ToolSetSpec
from untildone.dispatch import markers
from untildone.restore import matches
from untildone.restore.matches import NotAllowed, Offer
from untildone.spec import AgentSpec
from untildone.spec.settings import Strategy


@dataclass(frozen=True)
class Ceiling:
    """The most that a server or a cluster node gives to a run, whoever started that."""

    permissions: Permissions
    budget: Budget = field(default_factory=Budget)
    commands: Collection[str] = ()  # those that may be checks
    cluster: bool = False


class Grant(NamedTuple):
    agent: LiveAgent
    checks: tuple[Check, ...]  # one for each spec that was asked for
    permissions: Permissions


@dataclass(frozen=True)
class Policy:
    """By default a run is the user's own, and is loaded from the files that it names.

    The library puts its own agent in the place of the run's. Under a `ceiling` nothing is loaded:
    the run gets the offered parts that match its own, or is refused.
    """

    offers: Sequence[Offer] = ()
    workflows: Sequence[Delegate] = ()
    checks: Sequence[Check] = ()  # Python code, which the journal knows only by name
    ceiling: Ceiling | None = None
    # What the user changes from here on.
    model: Callable[[ModelSettings], ModelSettings] | None = None
    until: Sequence[Check] | None = None
    turn_until: Sequence[Check] | None = None
    allowed: Permissions = field(default_factory=Permissions)

    def grant(
        self,
        state: RunState,
        spec: AgentSpec,
        checks: Sequence[CheckSpec],
        *,
        made_here: bool = False,
    ) -> Grant:
        """A workspace that is `made_here`, as a trial's is, needs no permission."""
        if self.ceiling:
            return self._best_match(
                self.ceiling,
                state,
                spec,
                checks,
                None if made_here else state.permissions.home,
            )
        if self.offers:
            agent = self.offers[0].agent
            if missing := [name for name in spec.functions if not getattr(agent, name)]:
                raise cannot_find(state.run, (f"{name} function" for name in missing))
        else:
            model = self.model(spec.model) if self.model else spec.model
            agent = LiveAgent.load(state.run, structs.replace(spec, model=model))
        permissions = state.permissions.tightened(agent.permissions).widened(self.allowed)
        return Grant(agent, restore_checks(checks, (*agent.checks, *self.checks)), permissions)

    def require_folder(
        self, state: RunState, folder: str | None, inside: str | None = None
    ) -> None:
        if folder is None or self.ceiling is None:
            return
        inside = self.ceiling.permissions.workspace or inside
        if not self.ceiling.cluster:
            if folder != inside:
                raise NotAllowed("workspace", f"It does not work in {folder}.")
        # The marker shows that the run's starter can write there, so it gains nothing through us.
        elif not markers.is_shared(folder, state.permissions):
            raise NotAllowed(
                "workspace",
                f"It does not share the workspace {folder}. Mount that folder at the same path on "
                "every machine, or run without file tools and commands.",
            )
        elif inside and not PurePath(os.path.realpath(folder)).is_relative_to(inside):
            raise NotAllowed("workspace", f"It works only inside {inside}, and not in {folder}.")

    def _best_match(
        self,
        ceiling: Ceiling,
        state: RunState,
        spec: AgentSpec,
        checks: Sequence[CheckSpec],
        folder: str | None,
    ) -> Grant:
        """Of the agents that are most like the run's, all must do the same with it."""
        refusals: list[NotAllowed] = []
        for alike in matches.ranked(
            self.offers, spec, checks, is_child=bool(state.started.lineage)
        ):
            grants = []
            for offer in alike:
                try:
                    agent, own = self._matched(ceiling, offer, spec, checks)
                    inside = offer.agent.permissions.workspace
                    self.require_folder(state, folder, inside)
                    grants.append(Grant(agent, own, _permitted(ceiling, offer.agent, state)))
                except NotAllowed as refusal:
                    refusals.append(refusal)
            if grants:
                matches.require_same_code([(grant.agent, grant.checks) for grant in grants])
                if not state.started.lineage:
                    matches.require_one_origin(self.offers, spec, checks)
                return grants[0]
        raise (
            refusals[0]
            if refusals
            else NotAllowed("model", "It serves no agent. Start one with --model.")
        )

    def _matched(
        self, ceiling: Ceiling, offer: Offer, spec: AgentSpec, checks: Sequence[CheckSpec]
    ) -> tuple[LiveAgent, tuple[Check, ...]]:
        own = offer.agent
        models = [model for model in (own.model, own.judge) if model]
        if ceiling.cluster:
            judge = matches.own_model(spec.judge, models[::-1]) if spec.judge else None
            own = replace(
                own, model=matches.own_model(spec.model, [own.model]), judge=judge, checks=()
            )
        elif not spec.served and matches.addresses(spec) != matches.addresses(own.spec):
            # Only a run from the page is moved to this server's model unasked.
            raise NotAllowed("model", "It serves another model.")
        if spec.functions != own.spec.functions:
            differing = min({*spec.functions} ^ {*own.spec.functions})
            raise NotAllowed(
                f"{differing} function",
                f"It has no agent with this run's {differing}. Start one with --agent FILE.py.",
            )
        agent = replace(
            own,
            instructions=own.instructions if callable(own.instructions) else spec.instructions,
            project_instructions=spec.project_instructions,
            strategy=Strategy(worker=(spec.worker,) if spec.worker else ()),
            tools=matches.own_tools(spec.tools, own),
            output=own.output if spec.output else None,
        )
        if spec.worker not in (own.strategy.worker or [None]):
            raise NotAllowed("worker", f"Its worker is not {spec.worker or 'the built-in one'}.")
        any_command = ceiling.cluster and ToolSetSpec(set="shell") in own.spec.tools
        live = matches.own_checks(
            checks,
            (*offer.agent.checks, *offer.checks),
            functions=self.checks,
            judges=models,
            commands=[matches.ANY_COMMAND] if any_command else ceiling.commands,
        )
        if spec.output not in (None, own.spec.output):
            advice = "Start one with --agent FILE.py."
            raise NotAllowed(
                "output type", f"It has no agent whose output is {spec.output}. {advice}"
            )
        has_code = agent.output or any(isinstance(each, Tool) for each in agent.tools)
        if offer.named_by_instructions and has_code and spec.instructions != own.spec.instructions:
            raise NotAllowed(
                "tools", "Its agent with these tools has other instructions. Restart it."
            )
        return agent, live


def _permitted(ceiling: Ceiling, agent: LiveAgent, state: RunState) -> Permissions:
    """A run gets no more than it asks for, and this process's own files are out of its reach."""
    budget = state.budget
    if state.lasting and not state.lasting.steps and state.conversation.history[1:]:
        budget = structs.replace(budget, steps=DEFAULT_BUDGET.steps)  # each turn gets as many
    if budget.above(ceiling.budget):
        raise NotAllowed("budget", "Its limits are lower.")
    given = agent.permissions.widened(ceiling.permissions).tightened(ceiling.permissions)
    asked = structs.replace(
        state.permissions,
        readable=tuple(map(os.path.realpath, state.permissions.readable)),
        writable=tuple(map(os.path.realpath, state.permissions.writable)),
    )
    granted = asked.within(structs.replace(given, workspace=None))
    lacking = [
        f"{flag} {each}"
        for name, flag in GRANTED.items()
        for each in getattr(asked, name)
        if each not in getattr(granted, name)
    ]
    lacking += ["--allow-network"] * (asked.network and not given.network)
    lacking += ["--yes"] * (asked.approve_all and not given.approve_all)
    if lacking:
        raise NotAllowed(
            "permissions", f"It does not permit {lacking[0]}. Start one with that flag."
        )
    needed = [f"--ask {tool}" for tool in given.ask if tool not in asked.ask]
    needed += [
        f"--protect {glob}"
        for glob in ceiling.permissions.protect
        if asked.workspace and glob not in asked.protect
    ]
    if needed and not state.started.lineage:
        raise NotAllowed("permissions", f"Its agent is stricter. Give the run {needed[0]}.")
    return asked.tightened(
        structs.replace(given, ask=(), protect=given.protect if asked.workspace else ())
    )
