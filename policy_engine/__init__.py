"""Rules: their language, their files, and what they match in the journal."""
