"""Benchmarks, the fuzzer and generators. They are not in the wheel."""
