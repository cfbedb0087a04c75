"""A git checkout that changes, and facts that are anchored to it."""

import json
import subprocess

from policy_service.api.facts import Assertion, FactId
from policy_service.rpc.connect import connect
from policy_service.workflows.graph_sync.run import sync_graph

LINES = [f"line {number}\n" for number in range(1, 31)]
TEXT = "".join(LINES)


class Project:
    def __init__(self, folder):
        self.folder, self.key = folder, f"local/{folder.name}"
        folder.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *words):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.invalid", *words]
        return subprocess.run(
            command, cwd=self.folder, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self, files):
        """None removes a file."""
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode())
        self.git("add", "-A")
        self.git("commit", "-qm", "Change")
        return self.git("rev-parse", "HEAD")


def list_repos(home, more="", **repos):
    tables = [
        f"[graph.repo.{name}]\n"
        + "".join(f"{key} = {json.dumps(str(value))}\n" for key, value in keys.items())
        for name, keys in repos.items()
    ]
    (home / "policy.toml").write_text(more + "".join(tables))


def sync():
    (repo,) = sync_graph(connect(), sleep=lambda _: None).repos
    assert repo.error is None
    return repo


def anchored(repo, anchor):
    said = Assertion(subject=f"repo:{repo}", predicate="convention", value=f"On {anchor}", anchors=[anchor])
    return connect().facts.assert_fact(said).id


def standing(fact_id):
    fact = connect().facts.show(FactId(id=fact_id)).fact
    return fact.status, *fact.anchors


def rows(query):
    with connect().workspace.reading() as db:
        return db.execute(query).fetchall()


def whole_store():
    with connect().workspace.reading() as db:
        tables = db.execute("SELECT table_name FROM duckdb_tables() WHERE NOT temporary").fetchall()
        return {name: sorted(map(repr, db.execute(f'FROM "{name}"').fetchall())) for (name,) in tables}
