"""Policy repos for tests, written with the git command, which is independent of the code under test."""

import subprocess

import tomlkit

from policy_service.config.home import Home
from policy_service.runtime.policy import loaded_rules
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.sync import sync
from tests.support import rule_text


class Checkout:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        command = ["git", "-C", self.path, "-c", "user.name=T", "-c", "user.email=t@example.invalid"]
        done = subprocess.run([*command, *arguments], check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self, files):
        """None removes a file. Returns the commit's id."""
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")


def rules(*names, when="event.is_error"):
    return {f"rules/{name}.toml": rule_text(when, name) for name in names}


def configure(home, settings=None, **repos):
    """Write policy.toml. A repo is given as its remote, or as its keys."""
    tables = {name: keys if isinstance(keys, dict) else {"remote": keys} for name, keys in repos.items()}
    tables = {name: {key: str(value) for key, value in keys.items()} for name, keys in tables.items()}
    text = tomlkit.dumps({"memory": {"rules": settings or {}}, "policy_repo": tables})
    (home / "policy.toml").write_text(text)


def workspace(home):
    return Workspace(Home.at(home))


def sync_only(home):
    (result,) = sync(workspace(home)).repos
    return result


def from_repos(home):
    """The names of the loaded rules that policy repos supply."""
    return [entry.file.name for entry in loaded_rules(workspace(home)) if entry.commit]
