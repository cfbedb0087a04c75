"""Facts as the service keeps and shows them."""
