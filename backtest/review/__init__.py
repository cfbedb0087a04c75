"""Reviewing a change to a policy repo, from the texts of its files before and after."""
