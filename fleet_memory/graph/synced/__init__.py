"""What `harness graph sync` reads from git and forges, and the edges that follow from it."""
