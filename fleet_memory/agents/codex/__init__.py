"""The reader of Codex rollouts."""
