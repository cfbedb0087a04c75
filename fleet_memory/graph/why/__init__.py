"""Fixed answers to "why": a run's story, and what changed on a branch since it was green."""
