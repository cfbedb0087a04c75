"""The fleet graph. It is read from the journal when asked for, so it costs an event nothing."""
