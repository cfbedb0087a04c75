"""Which provider keeps the episodes, and when it is given them."""
