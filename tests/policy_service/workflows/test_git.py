"""The git layer against real servers on loopback."""

import http.client
import os
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pygit2
import pytest
from pydantic import SecretStr

from harness_policy.errors import RefusedError
from policy_service.config.remotes import PolicyRepoConfig
from policy_service.workflows import git
from policy_service.workflows.git import Clone
from policy_service.workflows.git_login import Login
from tests.policy_service.workflows.remotes import Checkout, configure, from_repos, rules, sync_only

TOKEN = "not-a-real-token"


def clone_of(remote, folder, token=None):
    return Clone(folder / "clone.git", PolicyRepoConfig(remote=str(remote)), token and SecretStr(token))


@pytest.fixture(scope="module")
def repo(gitea, tmp_path_factory):
    """A private repository with the rule `a` on `main`, which is protected."""
    repo, checkout = gitea.new_repo(), Checkout(tmp_path_factory.mktemp("repo") / "checkout")
    checkout.commit(rules("a"))
    repo.push(checkout.path)
    repo.api("POST", "/branch_protections", {"rule_name": "main", "enable_push": False})
    return repo


@contextmanager
def serving(answer, tls=None):
    """`answer(request)` gives the status, headers and body. Yields the port and the logins that were sent."""
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.extend(self.headers.get_all("Authorization", []))
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body), "Connection": "close"}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port, logins
        finally:
            server.shutdown()


def asks_for_login(request):
    return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""


def test_commits_are_pushed_without_force(tmp_path):
    remote = tmp_path / "remote.git"
    subprocess.run(["git", "init", "-q", "--bare", remote], check=True)
    clone = clone_of(remote, tmp_path)
    first = clone.commit({"rules/a.toml": "a", "rules/b.toml": b"b"}, [], "First")
    second = clone.commit({"rules/a.toml": None, "rules/c.toml": "c", "absent": None}, [first], "Second")
    clone.push(second, "topic/x")

    with pytest.raises(RefusedError, match="has moved on the remote"):
        clone.push(clone.commit({"other": ""}, [first], "Rival"), "topic/x")

    fresh = clone_of(remote, tmp_path / "fresh")
    fresh.fetch()
    assert (fresh.tip("topic/x"), fresh.tip("main")) == (second, None)
    assert fresh.list_folder(second, "rules") == ["b.toml", "c.toml"]
    assert [fresh.read_file(each, "rules/a.toml", 1) for each in (first, second)] == [b"a", None]
    assert (fresh.is_ancestor(first, second), fresh.is_ancestor(second, first)) == (True, False)
    subprocess.run(["git", "-C", remote, "update-ref", "-d", "refs/heads/topic/x"], check=True)
    fresh.fetch()
    assert fresh.branches() == []


def test_a_rejected_push_is_an_error_with_the_servers_reason(repo, tmp_path):
    clone = clone_of(repo.url, tmp_path, repo.server.tokens["bot"])
    clone.fetch()
    tip = clone.tip("main")
    with pytest.raises(RefusedError, match=r"rejected it .*protected branch main"):
        clone.push(clone.commit({"x": ""}, [tip], "Straight to main"), "main")
    assert clone.tip("main") == repo.api("GET", "/branches/main")["commit"]["id"] == tip


def test_sync_over_http_needs_the_right_token_and_stores_none(repo, home, tmp_path):
    token_file, token = tmp_path / "token", repo.server.tokens["bot"]
    configure(home, ops=repo.url)
    assert "set credential_file" in sync_only(home).error
    configure(home, ops={"remote": repo.url, "credential_file": token_file})
    token_file.write_text(TOKEN)
    error = sync_only(home).error
    assert f"refused the token in {token_file}" in error and TOKEN not in error

    token_file.write_text(f"\ufeff{token}\r\n")
    assert (sync_only(home).error, from_repos(home)) == (None, ["a"])
    assert not any(token.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_refused_token_is_offered_once(tmp_path):
    with serving(asks_for_login) as (port, logins), pytest.raises(RefusedError, match="refused the token"):
        clone_of(f"http://127.0.0.1:{port}/r.git", tmp_path, TOKEN).fetch()
    assert len(logins) == 1


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
@pytest.mark.parametrize("pushing", [False, True])
def test_the_token_follows_no_redirect_to_another_server(tmp_path, host, pushing):
    with serving(asks_for_login) as (other_port, logins):

        def redirect(request):
            return 302, {"Location": f"http://{host}:{other_port}{request.path}"}, b""

        with serving(redirect) as (port, _), pytest.raises(RefusedError):
            clone = clone_of(f"http://127.0.0.1:{port}/r.git", tmp_path, TOKEN)
            clone.push(clone.commit({}, [], "Empty"), "main") if pushing else clone.fetch()
    assert logins == []


@pytest.mark.parametrize(
    ("remote", "asking", "said"),
    [
        ("http://forge.example/r", "http://forge.example/r", "plain http"),
        ("https://forge.example/r", "http://forge.example/r", "not meant for it"),
        ("https://forge.example/r", "https://other.example/r", "not meant for it"),
    ],
)
def test_the_token_is_withheld(remote, asking, said):
    """Only the callback is called; nothing connects."""
    with pytest.raises(RefusedError, match=said):
        Login(PolicyRepoConfig(remote=remote), SecretStr(TOKEN)).credentials(asking, None, 1)


def test_a_token_that_the_server_echoes_is_struck_out(tmp_path):
    def echo(request):
        return 200, {"Content-Type": TOKEN}, b""

    with serving(echo) as (port, _), pytest.raises(RefusedError, match=r"content-type: '\[token\]'"):
        clone_of(f"http://127.0.0.1:{port}/r.git", tmp_path, TOKEN).fetch()


def test_a_silent_server_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(git, "_TIMEOUT_MS", 50)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for scheme in ("http", "https", "ssh"):
            with pytest.raises(RefusedError, match="cannot fetch from"):
                clone_of(f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/r.git", tmp_path).fetch()


def test_sync_over_https_checks_the_certificate(repo, home, tmp_path, harness):
    key, certificate, token_file = tmp_path / "key.pem", tmp_path / "certificate.pem", tmp_path / "token"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    token_file.write_text(repo.server.tokens["bot"])

    def pass_on(request):
        forge = http.client.HTTPConnection(repo.server.url.removeprefix("http://"))
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        forge.request(request.command, request.path, body, dict(request.headers))
        with forge.getresponse() as answer:
            kept = [name for name in ("Content-Type", "WWW-Authenticate") if name in answer.headers]
            return answer.status, {name: answer.headers[name] for name in kept}, answer.read()

    with serving(pass_on, tls) as (port, logins):
        remote = f"https://127.0.0.1:{port}/{repo.full_name}.git"
        configure(home, ops={"remote": remote, "credential_file": token_file})
        assert ("set SSL_CERT_FILE" in sync_only(home).error, logins) == (True, [])
        harness("policy", "sync", env=os.environ | {"SSL_CERT_FILE": str(certificate)})
    assert from_repos(home) == ["a"]


def new_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return " ".join(path.with_suffix(".pub").read_text().split()[:2])


@pytest.fixture
def ssh(repo, home, monkeypatch):
    """`~/.ssh`, which knows the server's key, and holds `deploy`, a key that the server knows."""
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.setattr(pygit2.settings, "homedir", str(home.parent))  # libgit2 reads HOME once.
    folder = home.parent / ".ssh"
    folder.mkdir()
    repo.server.api("POST", "/user/keys", {"title": home.parent.name, "key": new_key(folder / "deploy")})
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{repo.server.ssh_port} {repo.server.host_key}\n")
    configure(home, ops=repo.ssh_url)
    return folder


def test_ssh_accepts_only_a_known_host_key(repo, ssh, home):
    configure(home, ops={"remote": repo.ssh_url, "ssh_key": ssh / "deploy"})
    known_hosts = ssh / "known_hosts"
    known = known_hosts.read_text()
    known_hosts.unlink()
    assert "is not in ~/.ssh/known_hosts, or has changed" in sync_only(home).error
    known_hosts.write_text(known.replace(repo.server.host_key, new_key(ssh / "other")))
    assert "is not in ~/.ssh/known_hosts, or has changed" in sync_only(home).error
    known_hosts.write_text(known)
    subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True)
    assert (sync_only(home).error, from_repos(home)) == (None, ["a"])


def test_ssh_tries_each_usual_key(ssh, home, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(ssh / "agent-that-is-gone"))
    new_key(ssh / "id_ed25519", passphrase="locked away")
    new_key(ssh / "id_ecdsa")
    assert "accepted no SSH key" in sync_only(home).error
    (ssh / "deploy").rename(ssh / "id_rsa")
    assert sync_only(home).error is None


def test_ssh_uses_the_agent(ssh, home, monkeypatch):
    monkeypatch.chdir(ssh)  # A socket's path must be short.
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
    with subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", "deploy"], check=True)
            assert sync_only(home).error is None
        finally:
            agent.terminate()
