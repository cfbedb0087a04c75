"""The event schema, the DuckDB journal and the windowed aggregates over it."""
