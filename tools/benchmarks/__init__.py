"""Measurements of the product against its targets. See docs/performance.md."""
