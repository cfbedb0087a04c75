"""The operator's folders and `policy.toml`."""
