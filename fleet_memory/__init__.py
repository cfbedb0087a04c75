"""What rules read: events from their sources, and what is derived from them."""
