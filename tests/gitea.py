"""A real Gitea on loopback, as the `gitea` fixture. Each pytest process starts its own on first use."""

import itertools
import json
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

import pytest

_TOOLS = Path(__file__).parents[1] / ".tools" / "bin"
_SCOPES = "write:repository,write:issue,write:user,write:misc,write:organization"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SETTINGS = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_DOMAIN = 127.0.0.1
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {folder}/host_key
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
# The usual queues are polled, as rarely as every two seconds.
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[security]
INSTALL_LOCK = true
DISABLE_WEBHOOKS = true
[service]
DISABLE_REGISTRATION = true
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[mailer]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""


def find_tool(name):
    """`gitea` or `actionlint`: by GITEA_BIN or ACTIONLINT_BIN, on PATH, or in .tools/bin. Skips without."""
    found = os.environ.get(f"{name.upper()}_BIN") or shutil.which(name) or shutil.which(name, path=_TOOLS)
    if not found:
        give_up = pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip
        give_up(f"not tested against {name}, which is not installed; `make tools` installs it")
    return Path(found).resolve()


@dataclass
class Gitea:
    url: str
    ssh_port: int
    host_key: str
    """The SSH server's public key, as known_hosts spells it."""
    tokens: dict[str, str] = field(repr=False)
    """Of the users `bot` and `reviewer`."""
    folder: Path
    _numbers: itertools.count = field(default_factory=itertools.count)

    def api(self, method, path, body=None, user="bot"):
        """Call `/api/v1<path>`, and give the answer's JSON, text or None. An error status fails the test."""
        headers = {"Authorization": f"token {self.tokens[user]}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self.url}/api/v1{path}", data, headers, method=method)
        try:
            with _DIRECT.open(request, timeout=60) as answer:
                text, is_json = answer.read().decode(), "json" in answer.headers.get_content_type()
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{method} {path}: {error.code} {error.read().decode()}") from None
        return json.loads(text) if text and is_json else text or None

    def new_repo(self, private=True):
        """An empty repository of `bot`, to which `reviewer` may write too."""
        name = f"policy-{next(self._numbers)}"
        self.api("POST", "/user/repos", {"name": name, "private": private, "default_branch": "main"})
        # Each hook starts Gitea anew at every push, and this one only guards refs/pull.
        (self.folder / f"data/gitea-repositories/bot/{name}.git/hooks/update").unlink()
        repo = GiteaRepo(self, f"bot/{name}")
        repo.api("PUT", "/collaborators/reviewer", {"permission": "write"})
        return repo


@dataclass
class GiteaRepo:
    server: Gitea
    full_name: str

    @property
    def url(self):
        return f"{self.server.url}/{self.full_name}.git"

    @property
    def ssh_url(self):
        return f"ssh://git@127.0.0.1:{self.server.ssh_port}/{self.full_name}.git"

    def api(self, method, path, body=None, user="bot"):
        """Call `/api/v1/repos/OWNER/REPO<path>`."""
        return self.server.api(method, f"/repos/{self.full_name}{path}", body, user)

    def push(self, checkout, refspec="HEAD:refs/heads/main", user="bot"):
        """Push from a local repository with the git command."""
        header = f"http.extraHeader=Authorization: token {self.server.tokens[user]}"
        command = ["git", "-C", checkout, "-c", header, "-c", "http.proxy=", "push", "-q", self.url, refspec]
        subprocess.run(command, check=True, timeout=60)
        # Gitea takes note of a push a moment later; until then, calls about an empty repository fail.
        deadline = time.monotonic() + 30
        while self.api("GET", "")["empty"] and time.monotonic() < deadline:
            time.sleep(0.05)


@pytest.fixture(scope="session")
def gitea():
    program = find_tool("gitea")
    # Not under pytest's own folder, which `nobody` cannot enter.
    with tempfile.TemporaryDirectory(prefix="gitea-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        port, ssh_port = _free_ports()
        (folder / "custom/conf").mkdir(parents=True)
        settings = _SETTINGS.format(port=port, ssh_port=ssh_port, folder=folder)
        (folder / "custom/conf/app.ini").write_text(settings)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "host_key"], check=True)
        options = _process_options(program, folder)

        def run(*arguments):
            done = subprocess.run([program, *arguments], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        def create_user(user):
            account = ["--username", user, "--email", f"{user}@example.invalid", "--random-password"]
            token = ["--access-token", "--access-token-scopes", _SCOPES]
            said = run("admin", "user", "create", *account, "--must-change-password=false", *token)
            return next(word for word in said.split() if len(word) == 40)

        run("migrate")
        tokens = {user: create_user(user) for user in ("bot", "reviewer")}
        host_key = " ".join((folder / "host_key.pub").read_text().split()[:2])
        log = folder / "web.log"
        with (
            log.open("w") as output,
            subprocess.Popen([program, "web"], stdout=output, stderr=output, **options) as process,
        ):
            try:
                _wait_until_up(f"http://127.0.0.1:{port}", process, log)
                yield Gitea(f"http://127.0.0.1:{port}", ssh_port, host_key, tokens, folder)
            finally:
                process.kill()


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def _process_options(program, folder):
    """Gitea refuses to run as root, so root runs it as `nobody`, who must be able to reach the program."""
    user = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
    path = f"{program.parent}:{os.defpath}"
    environment = {"HOME": str(folder), "USER": user.pw_name, "PATH": path, "GITEA_WORK_DIR": str(folder)}
    options = {"cwd": folder, "env": environment}
    if os.getuid() != 0:
        return options
    for each in (folder, *folder.rglob("*")):
        os.chown(each, user.pw_uid, user.pw_gid)
    return options | {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def _wait_until_up(url, process, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return _DIRECT.open(f"{url}/api/healthz", timeout=5).close()
        except OSError:
            time.sleep(0.05)
    pytest.fail(f"Gitea did not start:\n{log.read_text()}")
