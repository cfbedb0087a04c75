"""Tests of rules: timelines of events, each marked as firing or not."""
