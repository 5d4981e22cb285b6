"""A support desk on FastAPI. Each customer reaches only their own orders and conversations.

UNTILDONE_MODEL=openai:NAME uvicorn examples.support_service:app
curl -N localhost:8000/chats -H "X-User: ann" --json '{"text": "Refund order 2"}'
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse

from untildone import Agent, RunConflict, RunNotFound, ToolContext, ToolError, UntildoneError, tool
from untildone.events import Delta, Event, Outcome

ORDERS = {"ann": {1: 30, 2: 250}, "bob": {3: 45}}  # stands in for your database
REFUNDS: dict[tuple[str, int], int] = {}


@dataclass
class Customer:
    name: str
    orders: dict[int, int]  # the price of each


@tool(safe_to_repeat=True)
def orders(context: ToolContext[Customer]) -> dict[int, int]:
    """The customer's orders, with their prices."""
    return context.deps.orders


@tool(ask=lambda order, context: context.deps.orders.get(order, 0) > 100)
def refund(order: int, context: ToolContext[Customer]) -> str:
    """Pay an order back."""
    customer = context.deps
    if order not in customer.orders or (customer.name, order) in REFUNDS:
        raise ToolError(f"{customer.name} has no order {order} to refund.")
    REFUNDS[customer.name, order] = customer.orders[order]
    return f"Refunded {customer.orders[order]} EUR to {customer.name}."


def customer(x_user: Annotated[str, Header()]) -> Customer:  # stands in for your login
    return Customer(x_user, ORDERS.get(x_user, {}))


User = Annotated[Customer, Depends(customer)]
Text = Annotated[str, Body(embed=True)]
agent = Agent(tools=[orders, refund], instructions=lambda run: f"You help {run.deps.name}.")
app = FastAPI()


async def streamed(events: AsyncIterator[Event]) -> StreamingResponse:
    first = await anext(events)  # a refusal comes here, while it can still be a status code

    async def lines() -> AsyncIterator[str]:
        event: Event | None = first
        while event:
            if isinstance(event, Delta | Outcome):
                yield event.to_json() + "\n"
            event = await anext(events, None)

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.post("/chats")
async def start(text: Text, user: User) -> StreamingResponse:
    return await streamed(agent.stream(text, deps=user, metadata={"user": user.name}))


@app.post("/chats/{run}")
async def say(run: str, text: Text, user: User) -> StreamingResponse:
    if (await agent.summary(run)).metadata.get("user") != user.name:
        raise HTTPException(404)
    return await streamed(agent.resume_stream(run, text, deps=user))


@app.get("/chats")
async def chats(user: User) -> dict[str, str]:
    return {each.run: each.status for each in await agent.runs(metadata={"user": user.name})}


@app.post("/chats/{run}/calls/{call}")
async def decide(run: str, call: str, allow: bool, user: User) -> StreamingResponse:
    if user.name != "staff":
        raise HTTPException(403)
    owner = customer((await agent.summary(run)).metadata["user"])
    decision = agent.approve_stream if allow else agent.deny_stream
    return await streamed(decision(run, call, deps=owner))


@app.exception_handler(UntildoneError)
def refused(request: Request, error: UntildoneError) -> JSONResponse:
    status = {RunNotFound: 404, RunConflict: 409}.get(type(error), 400)
    return JSONResponse({"detail": str(error)}, status)
