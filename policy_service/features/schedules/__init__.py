"""Schedules and what they fire: one-shots, and the service's built-in jobs."""
