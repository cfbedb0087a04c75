"""The API over ConnectRPC. Only `probe` and `config` are cheap to import."""
