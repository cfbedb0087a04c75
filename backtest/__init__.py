"""Replaying rules over history, and reporting what they would have done."""
