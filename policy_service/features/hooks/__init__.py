"""The service's side of the agents' hooks, and their installer."""
