"""Workflows that hold a forge token or a child process, and so run in the caller's process."""
