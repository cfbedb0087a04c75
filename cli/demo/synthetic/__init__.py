"""A seeded synthetic fleet, for the demo, the tests and the benchmarks."""
