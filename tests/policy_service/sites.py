"""A policy repo on the real Gitea or on the stand-in for GitHub, and what people do there."""

import json
import time
from contextlib import contextmanager

import httpx2
import pygit2
from pydantic import SecretStr

from policy_service.config.remotes import PolicyRepoConfig
from policy_service.workflows.forges.connect import locate, open_forge
from policy_service.workflows.git import Clone
from tests.github import running_github, serving

KINDS = ["gitea", "github"]


@contextmanager
def site_of(kind, request, folder):
    if kind == "gitea":
        gitea = request.getfixturevalue("gitea")
        tokens = {"bot": gitea.tokens["bot"], "reviewer": gitea.tokens["reviewer"]}
        with _Gitea(gitea.url, gitea.new_repo().full_name, tokens, folder).running() as site:
            yield site
        return
    with running_github(folder / "github.git") as github:
        tokens = {user: github.token_of(user) for user in ("bot", "reviewer")}
        with _GitHub(github.url, "acme/policy", tokens, folder).running() as site:
            site.server = github
            yield site


class _Site:
    """The product reaches the forge through a relay, which calls `after(request)` before it answers."""

    def __init__(self, url, full_name, tokens, folder):
        self.url, self.full_name, self.tokens = url, full_name, tokens
        self.requests, self.after = [], lambda request: None
        self._folder = folder

    @contextmanager
    def running(self):
        # Plain HTTP, so it need not load certificates.
        self._client = httpx2.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)
        with self._client, serving(self._relay) as relay:
            self.remote = f"{relay}/{self.full_name}.git"
            direct = PolicyRepoConfig(remote=f"{self.url}/{self.full_name}.git")
            self.git = Clone(self._folder / "a/person/clone", direct, SecretStr(self.tokens["reviewer"]))
            yield self

    def _relay(self, request):
        kept = {name: request.headers[name] for name in request.headers.keys() & _RELAYED}
        answer = self._client.request(request.method, request.target, headers=kept, content=request.content)
        self.requests.append(request)
        if self.after(request) == "hang up":
            return None
        headers = {name: answer.headers[name] for name in answer.headers.keys() & _RELAYED}
        return answer.status_code, answer.content, headers

    @property
    def writes(self):
        return [request for request in self.requests if is_write(request)]

    def forge(self, user="bot"):
        return open_forge(
            *locate(self.remote, self.kind),
            SecretStr(self.tokens[user]),
            sleep=lambda seconds: time.sleep(seconds / 2 if self.kind == "gitea" else 0),
        )

    def configure(self, home, user="bot", **keys):
        home.mkdir(exist_ok=True)
        (home / "ops.token").write_text(self.tokens[user] + "\n")
        keys = {"remote": self.remote, "forge": self.kind, "credential_file": str(home / "ops.token")} | keys
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None]
        (home / "policy.toml").write_text("[policy_repo.ops]\n" + "".join(lines))

    def api(self, method, path, body=None, user="reviewer"):
        url = f"{self.api_root}/repos/{self.full_name}{path}"
        headers = {"Authorization": f"Bearer {self.tokens[user]}"}
        answer = self._client.request(method, url, json=body, headers=headers)
        assert answer.is_success, (method, path, answer.status_code, answer.text)
        return answer.json() if answer.content else None

    def commit(self, branch, files):
        self.git.fetch()
        parent = self.git.tip(branch) or self.git.tip("main")
        self.git.push(self.git.commit(files, [parent] if parent else [], "By hand"), branch)

    def commits(self, branch):
        """Those that main lacks, newest first."""
        self.git.fetch()
        walk = self.git.repository.walk(self.git.tip(branch), pygit2.enums.SortMode.TOPOLOGICAL)
        walk.hide(self.git.tip("main"))
        return [str(commit.id) for commit in walk]

    def read(self, branch, path):
        self.git.fetch()
        content = self.git.read_file(self.git.tip(branch), path, 2**20)
        return content and content.decode()

    def pulls(self):
        return sorted(self.api("GET", "/pulls?state=all&limit=50"), key=lambda pull: pull["number"])

    def close(self, number, **changes):
        self.api("PATCH", f"/pulls/{number}", {"state": "closed", **changes})


class _Gitea(_Site):
    kind, api_root = "gitea", "/api/v1"

    def merge(self, number, how="merge"):
        """Gitea declines until it has checked the newest commit for conflicts."""
        url = f"/api/v1/repos/{self.full_name}/pulls/{number}/merge"
        headers = {"Authorization": f"Bearer {self.tokens['reviewer']}"}
        for _ in range(300):
            if (answer := self._client.post(url, json={"Do": how}, headers=headers)).status_code != 405:
                break
            time.sleep(0.1)
        assert answer.is_success, answer.text

    def delete_branch(self, branch):
        self.api("DELETE", f"/branches/{branch}")

    def protect(self):
        self.api("POST", "/branch_protections", {"rule_name": "harness-rules/*"}, user="bot")


class _GitHub(_Site):
    kind, api_root = "github", "/api/v3"

    def merge(self, number, how="merge"):
        self.api("PUT", f"/pulls/{number}/merge", {"merge_method": how})

    def delete_branch(self, branch):
        self.api("DELETE", f"/git/refs/heads/{branch}")

    def protect(self):
        self.server.protect()


_RELAYED = {"authorization", "content-type", "accept", "www-authenticate", "link", "x-total-count"}


def is_write(request):
    return request.method != "GET" and not request.path.endswith("git-upload-pack")
