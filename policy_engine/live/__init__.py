"""Live evaluation: the evaluator on short spans, and the record of what it decided."""
