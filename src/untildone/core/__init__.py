"""The vocabulary of a run: messages, events, state, budget, tools and protocols. No I/O."""
