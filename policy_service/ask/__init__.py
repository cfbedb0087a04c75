"""`harness ask`: what the agent is told, and checking what it cites."""
