"""The one evaluator: what a rule matches in a span of the journal, and which matches fire."""
