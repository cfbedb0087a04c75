"""The baseline: Google's C++ CEL row by row, with aggregates from indexed SQLite in memory."""
