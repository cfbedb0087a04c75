"""Native events: JSON Lines in the journal's own schema, checked a batch at a time in SQL."""
