import json

import tomlkit

from tests.policy_service.workflows.remotes import Checkout
from tests.support import event, write_events

MINE = "forge.example/acme/api"


def test_a_projects_rule_is_proposed_into_its_folder_with_evidence_of_its_repos(
    site, rule, propose, home, inside, tmp_path
):
    settings = tomlkit.parse((home / "policy.toml").read_text())
    (table,) = settings["policy_repo"].values()
    table.update(folder=".harness", only=[MINE], public=True)
    (home / "policy.toml").write_text(tomlkit.dumps(settings))
    events = [
        event(n, tool="x", run=f"h#{n}", repo=MINE if n else "forge.example/me/diary") for n in range(3)
    ]
    inside("ingest", write_events(tmp_path / "events.jsonl", events))

    assert f'`only` names "{MINE}"' in propose(rule("a", "x"), code=1)[0]["detail"]
    table.update(public=False)
    (home / "policy.toml").write_text(tomlkit.dumps(settings))
    assert propose(rule("a", "x"))[0]["state"] == "opened"
    assert propose(rule("a", "x"))[0]["unchanged"]

    checkout = Checkout(work := tmp_path / "work")
    site.git.fetch()
    checkout.git("fetch", "-q", site.git.repository.path, "refs/remotes/origin/*:refs/remotes/origin/*")
    checkout.git("checkout", "-q", "--detach", "origin/harness-rules/a")
    assert (work / ".harness/rules/a.toml").exists()
    (fires,) = work.glob(".harness/evidence/a/artifacts/*.jsonl")
    assert len(fires.read_text().splitlines()) == 2
    inside("journal", "export", tmp_path / "journal.parquet")
    flags = ("--folder", ".harness", "--only", MINE, "--journal", tmp_path / "journal.parquet", "--private")
    said = inside("rules", "review", "--base", "main", *flags, "--allow-unverified", "--json", cwd=work)
    review = json.loads(said.stdout)
    assert review["changes"][0]["fires"] == 2
    assert {check["name"]: check["status"] for check in review["checks"]}["evidence"] == "passed"
