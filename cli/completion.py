"""What the shell offers for an argument. Each TAB starts a process, so these read little and never fail."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from harness_policy.errors import RefusedError

if TYPE_CHECKING:
    from policy_service.config.settings import Config

# Zsh evaluates what it is offered, and a file's name may be anything.
_PLAIN_WORD = re.compile(r"\w[\w.-]*", re.ASCII)


def own_rule_names() -> list[str]:
    """The drafts in `./rules` and the local rules, by their files' names: nothing is compiled."""
    from policy_service.config.home import Home

    files: list[Path] = []
    for folder in (Path("rules"), Home.of_user().rules_folder):
        with suppress(OSError):
            files += folder.glob("*.toml")
    return _plain([file.stem for file in files])


def rule_names() -> list[str]:
    from policy_service.config.home import Home
    from starter_pack import RULES_FOLDER

    synced = _synced_files() if Home.of_user().clones_folder.exists() else []
    return _plain([*own_rule_names(), *(file.stem for file in (*synced, *RULES_FOLDER.glob("*.toml")))])


def policy_repo_names() -> list[str]:
    return _plain(list(_config().policy_repo))


def graph_repo_names() -> list[str]:
    return _plain(list(_config().graph.repo))


def one_shot_names() -> list[str]:
    return _plain(list(_config().one_shot))


def _synced_files() -> list[Path]:
    from policy_service.config.home import Home
    from policy_service.runtime.rule_sources import policy_repos

    repos = policy_repos(Home.of_user(), _config())
    return [Path(file.path) for repo in repos for file in repo.rules]


def _config() -> "Config":
    from policy_service.config.home import Home
    from policy_service.config.loading import load_config
    from policy_service.config.settings import Config

    try:
        return load_config(Home.of_user().config_file)
    except (RefusedError, OSError):
        return Config()


def _plain(words: list[str]) -> list[str]:
    return sorted(set(filter(_PLAIN_WORD.fullmatch, words)))
