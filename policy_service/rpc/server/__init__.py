"""The service's side of the API."""
