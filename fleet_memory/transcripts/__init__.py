"""Readers that turn the lines of an agent's transcript into observations."""
