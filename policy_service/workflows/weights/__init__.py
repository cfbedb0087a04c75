"""`harness memory weights refresh`: proposes public rankings to the policy repo."""
