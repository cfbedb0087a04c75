"""A hub and its members. `outgoing` and `member` run on a member, `incoming` and `hub` on its hub."""
