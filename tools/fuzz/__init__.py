"""A seeded mutation fuzzer for the parsers and readers. It is no part of the wheel."""
