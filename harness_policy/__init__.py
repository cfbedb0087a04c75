"""What every package stands on, and the launcher."""
