"""Confining a query to some repos."""

import json
from collections.abc import Collection

Repos = Collection[str] | None
"""The repos that a caller may see; None for the operator, who sees all. What names no repo is in none."""


def within(repos: Repos) -> tuple[str, dict[str, object]]:
    """A condition on the column `repo`, and its values."""
    if repos is None:
        return "true", {}
    return "list_contains($repos::JSON::VARCHAR[], repo)", {"repos": json.dumps(sorted(set(repos) - {""}))}
