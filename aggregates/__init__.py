"""The event schema, the journal and the windowed aggregates."""
