"""The `harness` command. It parses and prints, and decides nothing."""
