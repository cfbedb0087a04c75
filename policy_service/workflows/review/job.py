"""What GitHub Actions or Gitea Actions tells a job about itself."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import SecretStr

from harness_policy.errors import RefusedError, UsageError
from policy_service.workflows.credentials import token_in
from policy_service.workflows.forges.connect import Kind, open_forge
from policy_service.workflows.forges.rest import ForgeError

MARKER = "<!-- harness-policy review -->"


def running_forge(environment: Mapping[str, str]) -> Kind | None:
    """Whose Actions this process runs in. Gitea's runner sets GitHub's variables too."""
    if environment.get("GITEA_ACTIONS") == "true":
        return "gitea"
    return "github" if environment.get("GITHUB_ACTIONS") == "true" else None


def add_to_summary(environment: Mapping[str, str], markdown: str) -> None:
    if path := environment.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as summary:
            summary.write(markdown)


@dataclass(frozen=True)
class CommentPlace:
    """The pull request on which a review keeps its comment."""

    kind: Kind
    api_url: str
    repo: str
    number: int
    token: SecretStr
    read_only_expected: bool
    """A run for a fork, or for Dependabot, gets a token that cannot write."""

    @classmethod
    def find(
        cls,
        environment: Mapping[str, str],
        *,
        kind: Kind | None = None,
        api_url: str | None = None,
        repo: str | None = None,
        number: int | None = None,
        token_file: Path | None = None,
    ) -> Self:
        """What is not given comes from the job. There is no default address to send a token to."""
        pull = _pull_request(environment)
        kind = kind or running_forge(environment)
        api_url = api_url or environment.get("GITHUB_API_URL")
        repo = repo or environment.get("GITHUB_REPOSITORY")
        number = number or pull.get("number")
        names = ("GITEA_TOKEN", "GITHUB_TOKEN") if kind == "gitea" else ("GITHUB_TOKEN",)
        token = next(filter(None, map(environment.get, names)), "")
        if token_file:
            token = token_in(token_file, "--forge-token-file").get_secret_value()
        if not (kind and api_url and repo and number and token):
            needs = {"--forge": kind, "--api-url": api_url, "--repo": repo, "--pull": number}
            needs[f"--forge-token-file (or {names[0]})"] = bool(token)
            raise UsageError(
                "--comment finds its pull request by itself only in a pull_request job of Actions; give "
                + ", ".join(flag for flag, value in needs.items() if not value)
            )
        if repo.count("/") != 1:
            raise UsageError(f'--repo takes OWNER/NAME, not "{repo}"')
        if kind == "gitea":
            api_url = api_url.rstrip("/").removesuffix("/api/v1") + "/api/v1"
        read_only = _is_from_fork(pull) or environment.get("GITHUB_ACTOR") == "dependabot[bot]"
        return cls(kind, api_url, repo, number, SecretStr(token.strip()), read_only)

    def keep(self, markdown: str) -> str | None:
        """The comment's URL, or None where the token is read-only and was expected to be."""
        owner, name = self.repo.split("/")
        try:
            with open_forge(self.kind, self.api_url, owner, name, self.token) as forge:
                return forge.keep_comment(self.number, MARKER, markdown)
        except ForgeError as error:
            if error.status == 403 and self.read_only_expected:
                return None
            raise RefusedError(f"the comment was not written: {error}") from None


def _pull_request(environment: Mapping[str, str]) -> dict[str, Any]:
    """Empty unless a pull request started the job."""
    if not (path := environment.get("GITHUB_EVENT_PATH")):
        return {}
    try:
        return dict(json.loads(Path(path).read_bytes()).get("pull_request") or {})
    except (OSError, ValueError, TypeError, AttributeError):
        raise RefusedError(
            f"GITHUB_EVENT_PATH names {path}, which holds no event; correct or unset it"
        ) from None


def _is_from_fork(pull: dict[str, Any]) -> bool:
    head, base = (((pull.get(side) or {}).get("repo") or {}).get("full_name") for side in ("head", "base"))
    return bool(head != base)
