"""Facts that code records from what it reads. No request reaches here, and their words are the product's."""

from aggregates.nodes import node_id
from aggregates.sql import Database
from fleet_memory.facts.changes import end_fact, insert
from fleet_memory.facts.fact import STANDING, Kind, Statement, project_scope, select_facts
from fleet_memory.facts.recording import RETRACTION_BLOCKS, TRUSTED_LIFE, new_fact
from fleet_memory.synced.state import reversals


def note_reverts(db: Database, repo: str, now: int) -> None:
    """A `synced` fact for each reverted pull request, which ends early if the revert is undone."""
    holding = set()
    for each in reversals(db, repo):
        if each.holds:
            value = f"Pull request {each.pull} was reverted by {each.commit[:12]}"
            statement = Statement.of(node_id("pull_request", repo, each.pull), "deprecated", value)
            holding.add(statement.claim)
            _note(db, "synced", statement, repo, each.at_us, now)
    for fact in select_facts(db, f"kind = 'synced' AND repo = $repo AND {STANDING}", {"repo": repo}):
        if fact.claim not in holding:
            end_fact(db, fact.id, "reverted", now, "the revert no longer stands")


def _note(db: Database, kind: Kind, statement: Statement, repo: str, seen: int, now: int) -> None:
    """It lives as long as any trusted fact without anchors, counted from when it was `seen`."""
    expires = min(seen, now) + TRUSTED_LIFE
    if expires <= now:
        return
    values = {"claim": statement.claim, "kind": kind, "blocked": now - RETRACTION_BLOCKS}
    known = f"claim = $claim AND (retracted_us > $blocked OR (kind = $kind AND {STANDING}))"
    if not select_facts(db, known, values):
        fact = new_fact(kind, statement, project_scope(repo), repo, now)
        fact.expires_us = expires
        insert(db, fact, None)
