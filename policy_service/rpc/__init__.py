"""The API over ConnectRPC. Only `probe` and `settings` are cheap to import."""
