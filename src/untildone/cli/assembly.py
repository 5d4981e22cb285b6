"""From flags and an agent file to a blueprint."""

import math
import os
from dataclasses import fields, replace

from msgspec import structs

from untildone import models, tools
from untildone.blueprint import Blueprint, as_tools, workspace_path
from untildone.cli.options import AgentOptions, ModelOptions
from untildone.core.errors import SetupError
from untildone.core.messages import ModelSettings, Price
from untildone.core.permissions import Permissions


def model_settings(options: ModelOptions, stored: ModelSettings | None) -> ModelSettings:
    given = {f.name: getattr(options, f.name) for f in fields(options) if f.name != "model"}
    given["price"] = None if options.price is None else _price(options.price)
    spec = options.model or (stored.spec if stored else models.default_spec())
    if stored is None or spec.partition(":")[0] != stored.spec.partition(":")[0]:
        stored = ModelSettings(spec)  # one provider's address must not get another's key
    elif spec != stored.spec:
        stored = structs.replace(stored, spec=spec, price=None, context=None)
    return structs.replace(stored, **{name: v for name, v in given.items() if v is not None})


def _price(text: str) -> Price:
    try:
        price = Price(*map(float, text.split(",")))
        if 0 <= price.input < math.inf and 0 <= price.output < math.inf:
            return price
    except (TypeError, ValueError):
        pass
    raise SetupError(f"--price {text} is not IN,OUT in USD per million tokens, such as 3,15.")


def assemble(
    options: AgentOptions, default_tools: tuple[str, ...] | None, ask_user: bool
) -> Blueprint:
    sets = tools.DEFAULT_SETS if default_tools is None else default_tools
    if options.agent and not options.created_agent:
        from untildone.agentfile import read_agent_file

        file = read_agent_file(options.agent)
        model = models.connect(options.models.settings(file.model))
        blueprint = file.blueprint(model, default_tools=sets)
    else:
        model = models.connect(options.models.settings())
        blueprint = Blueprint(model, tools=() if options.tools else as_tools(sets))
    chosen = as_tools(_tool_names(options.tools)) if options.tools else blueprint.tools
    if ask_user and all(getattr(each, "recipe", None) != {"set": "ask_user"} for each in chosen):
        chosen += as_tools(["ask_user"])
    judge = blueprint.judge
    if options.judge_model or options.judge_base_url:
        judge = models.connect_judge(model.settings, options.judge_model, options.judge_base_url)
    return replace(
        blueprint,
        judge=judge,
        instructions=options.instructions or blueprint.instructions,
        tools=chosen,
        permissions=_permissions(options, blueprint.permissions),
    )


def _tool_names(given: list[str]) -> list[str]:
    names = [part for name in given for part in ([name] if "." in name else name.split(","))]
    return [name for name in dict.fromkeys(map(str.strip, names)) if name != "none"]


def _permissions(options: AgentOptions, filed: Permissions) -> Permissions:
    return structs.replace(
        filed,
        workspace=workspace_path(options.workspace) if options.workspace else filed.workspace,
        ask=(*filed.ask, *options.ask),
        approve_all=options.yes,
        protect=(*filed.protect, *options.protect),
        network=filed.network or options.allow_network,
        readable=(*filed.readable, *map(os.path.realpath, options.allow_read)),
        writable=(*filed.writable, *map(os.path.realpath, options.allow_write)),
        environment=(*filed.environment, *options.allow_env),
        hosts=(*filed.hosts, *options.allow_host),
    )
