"""The reader of Claude Code transcripts."""
