"""Pull requests and their reviews, as records."""

import re
from collections.abc import Iterator

from fleet_memory.synced.records import PullRequest, Review
from policy_service.forges.forge import ChangedPull, Forge

BATCH = 200
"""Each pull request costs a call for its reviews, so a long history is stored in parts: a rate limit then
loses one part, and the next sync goes on from there."""


def read_pulls(forge: Forge, full_name: str, since: int) -> Iterator[list[PullRequest]]:
    """Batches, the least recently changed first."""
    # As GitHub's Revert button writes it. The commit of a squashed revert may not say so itself.
    reverts = re.compile(rf"\s*Reverts (?:{re.escape(full_name)})?#([0-9]{{1,18}})\b", re.IGNORECASE)
    changed = forge.pulls_changed_since(since)
    for start in range(0, len(changed), BATCH):
        yield [_record(forge, each, reverts) for each in changed[start : start + BATCH]]


def _record(forge: Forge, changed: ChangedPull, reverts: re.Pattern[str]) -> PullRequest:
    pull = changed.pull
    return PullRequest(
        number=pull.number,
        # A fork's branch is not the repo's branch of that name.
        branch=f"refs/pull/{pull.number}/head" if pull.from_fork else pull.branch,
        created_us=pull.created,
        updated_us=changed.updated,
        merge_commit=changed.merge_commit,
        merged_us=changed.merged,
        reverts=int(found[1]) if (found := reverts.match(pull.body)) else 0,
        reviews=[
            Review(reviewer=verdict.reviewer, state=verdict.state, at_us=verdict.submitted)
            for verdict in forge.verdicts(pull.number)
            if verdict.reviewer
        ],
    )
