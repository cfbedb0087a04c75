"""A stand-in for GitHub on loopback, with one repository: git over HTTP, and the REST calls that we use.

It follows GitHub's documentation where that differs from Gitea. It has never been compared with GitHub.
"""

import base64
import gzip
import itertools
import json
import re
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pygit2

WORKFLOW_USER = "github-actions[bot]"
_MAX_BODY = 65_536


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    content: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.content)


@contextmanager
def serving(answer):
    """Gives the URL of a server. `answer(request)` gives (status, body[, headers]), or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            reply = answer(Request(self.command, self.path, headers, self.read_content()))
            if reply is None:
                return
            status, body, more = (*reply, {})[:3]
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {**more, "content-length": len(content)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        def read_content(self):
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            while self.headers.get("transfer-encoding") == "chunked":
                size = int(self.rfile.readline(), 16)
                content += self.rfile.read(size + 2)[:-2]
                if not size:
                    break
            return gzip.decompress(content) if self.headers.get("content-encoding") == "gzip" else content

        def log_message(self, *_):
            pass

        do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = handle_any

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def running_github(folder):
    github = GitHub(folder)
    with serving(lambda request: github.answer(request)) as github.url:
        yield github


class GitHub:
    """`acme/policy`, at the addresses of GitHub Enterprise. A user's token is `token_of(login)`."""

    owner, name = "acme", "policy"
    collaborators = ("acme", "bot", "reviewer")

    def __init__(self, folder):
        self.url = ""
        self.git = pygit2.init_repository(folder, bare=True, initial_head="main")
        self.pulls, self.labels, self.comments, self.reviews, self.line_comments = [], [], [], [], []
        self.requests = []
        self._ids = itertools.count(1000)

    @property
    def remote(self):
        return f"{self.url}/acme/policy.git"

    @property
    def api_url(self):
        return f"{self.url}/api/v3"

    @staticmethod
    def token_of(login):
        return "ghp_" + login.encode().hex()

    def answer(self, request):
        self.requests.append(request)
        kind, _, token = request.headers.get("authorization", "").partition(" ")
        token = base64.b64decode(token).decode().partition(":")[2] if kind == "Basic" else token
        users = (*self.collaborators, "stranger", WORKFLOW_USER)
        user = next((login for login in users if self.token_of(login) == token), None)
        if not user:
            return 401, {"message": "Bad credentials"}, {"www-authenticate": 'Basic realm="GitHub"'}
        if request.path.startswith("/acme/policy.git/"):
            return self._git(request)
        if request.path == "/api/v3/user":
            refusal = 403, {"message": "Resource not accessible by integration"}
            return refusal if user == WORKFLOW_USER else (200, {"login": user})
        call = f"{request.method} {request.path.removeprefix('/api/v3/repos/acme/policy/')}"
        for pattern, method in self._ROUTES.items():
            if found := re.fullmatch(pattern, call):
                if request.content and len(request.json.get("body", "")) > _MAX_BODY:
                    return _invalid(f"body is too long (maximum is {_MAX_BODY} characters)")
                return method(self, request, user, *map(int, found.groups()))
        return 404, {"message": "Not Found"}

    def protect(self):
        """Reject every push."""
        hook = Path(self.git.path, "hooks", "pre-receive")
        hook.write_text("#!/bin/sh\necho 'GH006: Protected branch update failed' >&2\nexit 1\n")
        hook.chmod(0o755)

    def _git(self, request):
        service = request.query.get("service") or request.path.rpartition("/")[2]
        assert service in ("git-upload-pack", "git-receive-pack")
        listing = request.method == "GET"
        options = ["--stateless-rpc", *["--advertise-refs"] * listing]
        command = ["git", service.removeprefix("git-"), *options, self.git.path]
        output = subprocess.run(command, input=request.content, capture_output=True).stdout
        if listing:
            output = f"{len(service) + 15:04x}# service={service}\n0000".encode() + output
        self._follow_branches()
        form = "advertisement" if listing else "result"
        return 200, output, {"content-type": f"application/x-{service}-{form}"}

    def _follow_branches(self):
        for pull in self.pulls:
            if pull["state"] == "open" and pull["head"]["repo"] == pull["base"]["repo"]:
                if branch := self.git.branches.get(pull["head"]["ref"]):
                    pull["head"]["sha"] = str(branch.target)
                    self.git.references.create(f"refs/pull/{pull['number']}/head", branch.target, force=True)
                else:
                    pull["state"] = "closed"

    def _page(self, request, items):
        size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
        following = f"{self.url}{request.path}?{urlencode(request.query | {'page': page + 1})}"
        headers = {"link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        return 200, items[(page - 1) * size : page * size], headers

    def _made(self, user, **fields):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {"id": next(self._ids), "user": {"login": user}, "created_at": now} | fields

    def _list_pulls(self, request, _):
        wanted = request.query.get("state", "open")
        pulls = [pull for pull in self.pulls if wanted in ("all", pull["state"])]
        if request.query.get("sort") == "updated":
            pulls.sort(key=lambda pull: pull["updated_at"])
        return self._page(request, pulls if request.query.get("direction") == "asc" else pulls[::-1])

    def _open_pull(self, request, user):
        """`head` may be `login:branch`, for a fork whose branch is like ours of that name."""
        asked = request.json
        fork, _, branch = asked["head"].rpartition(":")
        label = f"{fork or self.owner}:{branch}"
        if branch not in self.git.branches:
            return _invalid("head is invalid")
        if any(pull["head"]["label"] == label and pull["state"] == "open" for pull in self.pulls):
            return _invalid(f"A pull request already exists for {label}.")
        tip, base = self.git.branches[branch].target, self.git.branches[asked["base"]].target
        if self.git.merge_base(tip, base) == tip:
            return _invalid(f"No commits between {asked['base']} and {branch}")
        number = len(self.pulls) + 1
        pull = self._made(user, number=number, html_url=f"{self.url}/acme/policy/pull/{number}", state="open")
        pull |= {"title": asked["title"], "body": asked.get("body") or None, "merged_at": None, "labels": []}
        pull |= {"requested_reviewers": [], "requested_teams": [], "updated_at": pull["created_at"]}
        pull["head"] = {"ref": branch, "label": label, "sha": str(tip), "repo": {"id": 2 if fork else 1}}
        pull["base"] = {"ref": asked["base"], "repo": {"id": 1}}
        self.git.references.create(f"refs/pull/{number}/head", tip)
        self.pulls.append(pull)
        return 201, pull

    def _get_pull(self, _request, _user, number):
        return 200, self.pulls[number - 1]

    def _edit_pull(self, request, _, number):
        self.pulls[number - 1] |= {k: v for k, v in request.json.items() if k in ("title", "body", "state")}
        return 200, self.pulls[number - 1]

    def _merge(self, request, user, number):
        pull = self.pulls[number - 1]
        ours, theirs = self.git.branches[pull["base"]["ref"]], self.git[pull["head"]["sha"]].id
        index = self.git.merge_commits(ours.target, theirs)
        if index.conflicts or pull["state"] != "open":
            return 405, {"message": "Pull Request is not mergeable"}
        parents = [ours.target] if request.json.get("merge_method") == "squash" else [ours.target, theirs]
        who = pygit2.Signature(user, "user@example.invalid")
        made = self.git.create_commit(ours.name, who, who, pull["title"], index.write_tree(self.git), parents)
        now = self._made(user)["created_at"]
        pull |= {"state": "closed", "merged_at": now, "updated_at": now, "merge_commit_sha": str(made)}
        return 200, {"merged": True}

    def _delete_branch(self, request, _):
        self.git.branches.delete(request.path.partition("/refs/heads/")[2])
        self._follow_branches()
        return 204, b""

    def _request_review(self, request, _, number):
        pull, logins = self.pulls[number - 1], [login.lower() for login in request.json.get("reviewers", ())]
        if pull["user"]["login"] in logins:
            return 422, {"message": "Review cannot be requested from pull request author."}
        if not set(logins) <= set(self.collaborators):
            return 422, {"message": "Reviews may only be requested from collaborators."}
        users = pull["requested_reviewers"]
        users += [{"login": login} for login in logins if {"login": login} not in users]
        pull["requested_teams"] += [{"slug": slug} for slug in request.json.get("team_reviewers", ())]
        return 201, pull

    def _review(self, request, user, number):
        pull, asked = self.pulls[number - 1], request.json
        states = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}
        review = self._made(user, on=number, body=asked.get("body", ""), commit_id=pull["head"]["sha"])
        review |= {
            "state": states.get(asked.get("event"), "PENDING"),
            "submitted_at": review.pop("created_at"),
        }
        self.reviews.append(review)
        pull["updated_at"] = review["submitted_at"]
        self.line_comments += [self._made(user, on=number, **each) for each in asked.get("comments", ())]
        pull["requested_reviewers"] = [each for each in pull["requested_reviewers"] if each["login"] != user]
        return 200, review

    def _create_label(self, request, user):
        name = request.json["name"]
        if not re.fullmatch("[0-9a-f]{6}", request.json["color"]) or self._label(name):
            return _invalid("the colour is invalid, or the name is taken")
        self.labels.append(self._made(user, name=name))
        return 201, self.labels[-1]

    def _label(self, name):
        return next((label for label in self.labels if label["name"].lower() == name.lower()), None)

    def _add_labels(self, request, _, number):
        """The documentation does not say what an unknown label does, so here it is an error."""
        labels = [self._label(str(name)) for name in request.json["labels"]]
        if None in labels:
            return _invalid("no such label")
        attached = self.pulls[number - 1]["labels"]
        attached += [label for label in labels if label not in attached]
        return 200, attached

    def _comment(self, request, user, number):
        comment = self._made(user, on=number, body=request.json["body"])
        comment["html_url"] = f"{self.url}/acme/policy/pull/{number}#issuecomment-{comment['id']}"
        self.comments.append(comment)
        return 201, comment

    def _edit_comment(self, request, _, comment_id):
        (comment,) = (each for each in self.comments if each["id"] == comment_id)
        comment["body"] = request.json["body"]
        return 200, comment

    def _listing(name):
        def listed(self, request, _, number=None):
            return self._page(request, [each for each in getattr(self, name) if each.get("on") == number])

        return listed

    _ROUTES = {
        "GET pulls": _list_pulls,
        "POST pulls": _open_pull,
        r"GET pulls/(\d+)": _get_pull,
        r"PATCH pulls/(\d+)": _edit_pull,
        r"PUT pulls/(\d+)/merge": _merge,
        r"POST pulls/(\d+)/requested_reviewers": _request_review,
        r"GET pulls/(\d+)/reviews": _listing("reviews"),
        r"POST pulls/(\d+)/reviews": _review,
        r"GET pulls/(\d+)/comments": _listing("line_comments"),
        "GET labels": _listing("labels"),
        "POST labels": _create_label,
        r"POST issues/(\d+)/labels": _add_labels,
        r"GET issues/(\d+)/comments": _listing("comments"),
        r"POST issues/(\d+)/comments": _comment,
        r"PATCH issues/comments/(\d+)": _edit_comment,
        "DELETE git/refs/heads/.+": _delete_branch,
    }


def _invalid(reason):
    return 422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": reason}]}
