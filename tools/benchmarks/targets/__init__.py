"""One module for each benchmark. Each has `measure(bench)`, which yields rows of the table."""
