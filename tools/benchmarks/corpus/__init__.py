"""Synthetic Claude Code and Codex transcripts."""
