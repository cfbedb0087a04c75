"""The git repositories that `policy.toml` names."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from harness_policy.models import KeyFault, Model
from policy_engine.rules.source import Scope, repo_patterns
from policy_service.config.address import Address
from policy_service.config.crontab import Schedule
from policy_service.config.values import FOLDER_NAME, TokenUrl, UserPath, absolute

_OTHER_SOURCES = ("starter", "local", "file")
_NOT_IN_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|\.lock(/|$)|[/.]$|^$")


class RemoteConfig(Model):
    """A git repository, and its forge."""

    model_config = ConfigDict(hide_input_in_errors=True)

    remote: str
    """An address, or an absolute path."""
    branch: str = "main"
    forge: Literal["gitea", "github"] = "gitea"
    """By default `github` for a remote on github.com."""
    api_url: TokenUrl | None = None
    credential_file: UserPath | None = None
    ssh_key: UserPath | None = None

    @property
    def address(self) -> Address:
        return Address.parse(self.remote)

    @field_validator("remote")
    @classmethod
    def _is_an_address(cls, remote: str) -> str:
        remote = str(absolute(Path(remote))) if remote.startswith("~") else remote
        Address.parse(remote)
        return remote

    @field_validator("branch")
    @classmethod
    def _is_a_branch(cls, branch: str) -> str:
        if _NOT_IN_A_BRANCH.search(branch):
            raise ValueError("git allows no branch of that name")
        return branch

    @model_validator(mode="after")
    def _knows_github(self) -> Self:
        if "forge" not in self.model_fields_set and self.address.is_on_github:
            self.forge = "github"
        return self


def folder_in_repo(folder: str) -> str:
    parts = folder.removeprefix("./").removesuffix("/").split("/")
    if not all(re.fullmatch(r"\.?\w[\w.-]*", part) and part.lower() != ".git" for part in parts):
        raise ValueError(
            'give a path from the top of the repository, such as ".harness" or "tools/policy", '
            "in letters, digits, dots, - and _"
        )
    return "/".join(parts)


class PolicyRepoConfig(RemoteConfig):
    """`[policy_repo.NAME]`."""

    folder: str = ""
    """Where `rules/` and `tests/` are, in a project's own repository."""
    only: Annotated[tuple[str, ...], AfterValidator(lambda only: tuple(repo_patterns(only)))] | None = None
    sync_schedule: Schedule = None
    reviewers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    public: Annotated[bool, Field(strict=True)] = True
    branch_prefix: str = "harness-rules/"
    max_proposals_per_week: Annotated[int, Field(strict=True, ge=0)] = 3

    @property
    def root(self) -> str:
        return f"{self.folder}/" if self.folder else ""

    @property
    def follows_default_branch(self) -> bool:
        return bool(self.folder) and "branch" not in self.model_fields_set

    def scope(self, name: str) -> Scope | None:
        return Scope(source=name, only=list(self.only)) if self.only else None

    @field_validator("folder")
    @classmethod
    def _is_a_folder(cls, folder: str) -> str:
        return folder_in_repo(folder)

    @model_validator(mode="after")
    def _confines_a_project(self) -> Self:
        if self.folder and not self.only:
            remedy = 'add only = ["HOST/OWNER/NAME"], or only = ["*"] for all'
            raise KeyFault(["folder"], f"say whose events a project's rules see: {remedy}")
        return self

    @field_validator("branch_prefix")
    @classmethod
    def _starts_a_branch(cls, prefix: str) -> str:
        if not prefix or _NOT_IN_A_BRANCH.search(prefix + "name"):
            raise ValueError('give the start of a branch\'s name, such as "harness-rules/"')
        return prefix

    @model_validator(mode="after")
    def _proposes_to_other_branches(self) -> Self:
        if self.branch.startswith(self.branch_prefix):
            raise ValueError("a proposal could be pushed to branch itself; choose another branch_prefix")
        return self


def _has_usable_names(repos: dict[str, PolicyRepoConfig]) -> dict[str, PolicyRepoConfig]:
    """A name is a folder's, also where case is ignored, and a rule's source."""
    for name in repos:
        if name in _OTHER_SOURCES:
            raise ValueError(f'"{name}" is the name of another source of rules; choose another')
        if not FOLDER_NAME.fullmatch(name):
            raise ValueError(f'"{name}" cannot name a repo; use up to 63 of a-z, 0-9, - and _')
    return repos


PolicyRepos = Annotated[dict[str, PolicyRepoConfig], AfterValidator(_has_usable_names)]
