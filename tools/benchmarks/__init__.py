"""Measurements of the product against its targets. See docs/reference/performance.md."""
