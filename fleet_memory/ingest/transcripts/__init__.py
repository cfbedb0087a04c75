"""Transcripts: reading what is new in each, and admitting it together with its cursor."""
