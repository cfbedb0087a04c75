"""First files: the operator's `policy.toml`, and a new policy repo."""

import os
from pathlib import Path

import tomlkit

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.table import AGENTS
from harness_policy.errors import RefusedError
from harness_policy.files import privately
from harness_policy.models import Model
from policy_repo_template import template_files
from policy_service.config.home import Home
from policy_service.workflows.repo_path import locate_path

_BRANCH = "main"
_FIRST_CONFIG = """\
# Settings of harness-policy. No command changes this file. Every key is optional.

[sources]
# What `harness ingest` reads and the service follows. A path starts with / or ~/.
{follow}
# More commands that count as checks.
# verify_commands = ["just ci"]

# Who hears of a fire. `harness doctor --notify` tries each.
# [notify]
# command = ["/usr/local/bin/page-me"]
# urls = ["ntfys://ntfy.example/agents"]

# How to stop a harness of the Harness supervisor, and start it when its hold ends.
# [supervisor]
# stop_command = ["/opt/harness/bin/harness", "stop", "{{harness}}"]
# start_command = ["/opt/harness/bin/harness", "start", "{{harness}}"]

# The API and /metrics over TCP, besides the socket. Each request needs a token.
# [server]
# listen = "127.0.0.1:7411"
# [server.tokens.dashboard]
# file = "~/.config/harness-policy/dashboard.token"
# tier = "read"

# Rules that a team reviews in git. `harness policy init DIR` makes such a repository.
# [policy_repo.ops]
# remote = "https://forge.example/acme/policy.git"
# credential_file = "~/.config/harness-policy/ops.token"
# When the service runs `harness policy sync` for it. Off unless set.
# sync_schedule = "*/15 * * * *"

# A hook that finds no service starts it.
# [service]
# on_demand = false

[memory.rules]
# Rules to leave out.
disable = []
# How long a new version from a policy repo only logs its fires; "0s" turns that off.
# shadow_period = "7d"
# Events are kept for good. With this, the service deletes those that are older; at least "37d".
# journal_retention = "365d"
# Below, `enforce` lists the rules that may advise, ask, deny, hold or stop. Any other rule notifies at most.
# `harness setup` prints that line, and `harness rules show NAME` an entry that allows one version only.
"""
_REVIEW = "          harness-policy rules review "
_IN_FOLDER = """\
          host="${GITHUB_SERVER_URL#*://}"
          options+=(--folder FOLDER --only "${host%%[:/]*}/$GITHUB_REPOSITORY")
"""
_USUAL_FOLDERS = ", ".join(
    f'"{agent.home}/{name}"' for agent in AGENTS.values() for name in agent.transcript_folders[:1]
)
_FOLLOW_EXAMPLE = f"# follow = [{_USUAL_FOLDERS}]"


class FirstConfig(Model):
    """The result of `harness init`."""

    path: str
    sources: list[str]
    """The folders of transcripts that were found."""


class NewPolicyRepo(Model):
    """The result of `harness policy init`."""

    path: str
    branch: str
    commit: str
    files: list[str]


class NewPolicyFolder(Model):
    """The result of `harness policy init --folder`."""

    path: str
    folder: str
    repo: str
    """The project, as events name it."""
    files: list[str]


def write_first_config(home: Home) -> FirstConfig:
    sources = [_as_typed(path) for agent in AGENTS.values() for path in _to_follow(agent)]
    follow = tomlkit.dumps({"follow": sources}).strip() if sources else _FOLLOW_EXAMPLE
    home.config_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with open(home.config_file, "x", encoding="utf-8", opener=privately) as file:
            file.write(_FIRST_CONFIG.format(follow=follow))
    except FileExistsError:
        raise RefusedError(f"{home.config_file} exists already and was left as it is; edit it") from None
    return FirstConfig(path=str(home.config_file), sources=sources)


def create_policy_repo(folder: Path) -> NewPolicyRepo:
    """A git repository whose one commit is the template."""
    import pygit2

    from policy_service.workflows.git import PRODUCT_AUTHOR

    folder = folder.absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RefusedError(f"{folder} exists and is not an empty folder; name a new or empty one")
    files = template_files()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    try:
        repository = pygit2.init_repository(folder, initial_head=_BRANCH)
        for name in files:
            repository.index.add(name)
        repository.index.write()
        try:
            author = repository.default_signature
        except (KeyError, ValueError, pygit2.GitError):
            author = pygit2.Signature(*PRODUCT_AUTHOR)
        tree = repository.index.write_tree()
        commit = repository.create_commit("HEAD", author, author, "Start the policy repo\n", tree, [])
    except pygit2.GitError as error:
        raise RefusedError(f"the files are in {folder}, but git could not commit them: {error}") from None
    return NewPolicyRepo(path=str(folder), branch=_BRANCH, commit=str(commit), files=list(files))


def add_policy_folder(checkout: Path, folder: str) -> NewPolicyFolder:
    """The template's example in `folder` of a project's work tree, and a workflow that reviews it."""
    checkout, template = checkout.resolve(), template_files()
    if not (checkout / ".git").exists():
        raise RefusedError(f"{checkout} is not the top folder of a git checkout; with --folder, name one")
    files = {
        f"{folder}/{name}": content
        for name, content in template.items()
        if name.startswith(("rules/", "tests/", ".gitattributes"))
    }
    # Gitea reads .github/workflows only while there is no .gitea/workflows.
    workflows = ".gitea/workflows" if (checkout / ".gitea/workflows").is_dir() else ".github/workflows"
    review = template[f"{workflows}/review.yml"].decode()
    review = review.replace("\non: pull_request\n", f'\non:\n  pull_request:\n    paths: ["{folder}/**"]\n')
    review = review.replace("group: review-", "group: review-rules-")
    review = review.replace(_REVIEW, _IN_FOLDER.replace("FOLDER", folder) + _REVIEW)
    files[f"{workflows}/review-rules.yml"] = review.encode()
    if taken := [name for name in files if os.path.lexists(checkout / name)]:
        raise RefusedError(f"{checkout / taken[0]} exists already, so nothing was written")
    for name, content in files.items():
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_bytes(content)
    repo, _ = locate_path(str(checkout))
    return NewPolicyFolder(path=str(checkout), folder=folder, repo=repo, files=list(files))


def _to_follow(agent: Agent) -> list[Path]:
    """An agent that is installed and has had no session yet will make its first."""
    sources = agent.sources()
    return [path for path in sources if path.exists()] or (sources[:1] if agent.folder().is_dir() else [])


def _as_typed(folder: Path) -> str:
    folder = folder.absolute()
    return f"~/{folder.relative_to(Path.home())}" if folder.is_relative_to(Path.home()) else str(folder)
