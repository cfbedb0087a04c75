"""A rule that is proposed from the user's own checkout of the policy repo."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

import pygit2
from pygit2.enums import FileStatus

from policy_service.client.git import Clone
from policy_service.client.propose.results import Proposal

_MOST_COMMITS = 1000


def files_in_the_way(proposal: Proposal, name: str, clone: Clone) -> list[Path]:
    """The proposal's uncommitted files that `git pull` will refuse to overwrite once it is merged."""
    texts = {f"rules/{name}.toml": proposal.rule, f"tests/{name}.toml": proposal.tests}
    given = {place: Path(text.path).resolve() for place, text in texts.items() if text}
    # The answer only decides on a warning, so a checkout that cannot be read has none.
    with suppress(pygit2.GitError, KeyError, OSError, ValueError):
        root = given[f"rules/{name}.toml"].parent.parent
        checkout = pygit2.Repository(root / ".git")
        commits = islice(checkout.walk(checkout.head.target), _MOST_COMMITS)
        if any(commit.id in clone.repository for commit in commits):
            return [
                path
                for place, path in given.items()
                if path == root / place
                and checkout.status_file(place) not in (FileStatus.CURRENT, FileStatus.IGNORED)
            ]
    return []
