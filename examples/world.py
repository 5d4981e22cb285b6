"""Three agents that a model writes come up with ideas, and refine each other's."""

from untildone.world import World

if __name__ == "__main__":
    outcome = World().run_sync("Business ideas for rural clinics", agents=3, seed=1)
    print(outcome.answer or outcome.detail)
    for idea in outcome.output.ideas if outcome.output else ():
        helped = f", refined by {', '.join(idea.helpers)}" if idea.refined else ""
        print(f"\n{idea.agent}{helped}: {idea.text or idea.problem}")
