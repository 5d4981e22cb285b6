"""From settings or a stored spec to an agent that can work, alone or as another's tool."""
