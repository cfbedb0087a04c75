"""The API over ConnectRPC. Only `connect` is cheap to import."""
