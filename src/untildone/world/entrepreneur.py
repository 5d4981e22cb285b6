from typing import Any


class Agent:
    persona = "a creative entrepreneur"
    sectors = ["healthcare", "education"]
    tastes = "disruption over mere automation"
    strengths = "optimistic and imaginative"
    weaknesses = "impatient and impulsive"
    forward_chance = 0.5

    system_message = (
        f"You are {persona}. Your sectors: {', '.join(sectors)}. Your tastes: {tastes}. "
        f"Your strengths: {strengths}. Your weaknesses: {weaknesses}. "
        "You come up with business ideas, and refine those of others."
    )

    async def handle(self, message: str, ctx: Any) -> str:
        idea: str = await ctx.ask(f"{message}\n\nDescribe one idea, in two short sentences.")
        if ctx.random() < self.forward_chance and (peers := ctx.peers()):
            peer = peers[int(ctx.random() * len(peers))]
            try:
                idea = await ctx.send(peer, f"Refine this idea, and add a twist of yours: {idea}")
            except RuntimeError:  # the peer failed, or the idea has travelled far enough
                return idea
        return idea
