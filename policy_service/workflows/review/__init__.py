"""`rules review` in the caller's process: the checkout, the CI job, and the comment."""
