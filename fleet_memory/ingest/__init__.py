"""Importing files into the journal."""
