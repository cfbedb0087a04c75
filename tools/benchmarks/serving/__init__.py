"""A real service, and a fleet that sends to it."""
