"""Holding anchors against the synced default branch: when a fact is recorded, and after each sync."""
