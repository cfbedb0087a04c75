"""Recording facts, voting on them and retracting them."""

import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from fleet_memory.facts.anchor import parse_anchors, set_anchors, unresolved_anchors
from fleet_memory.facts.fact import (
    FLEET,
    NOT_ENDED,
    OBSERVED_PREFIX,
    Fact,
    Kind,
    Stance,
    Statement,
    Witness,
    checked_text,
    load_fact,
    project_scope,
    select_facts,
)
from fleet_memory.facts.promotion import reconsider, reconsider_all
from fleet_memory.facts.recall import VISIBLE, visible_fact
from fleet_memory.facts.store import FactStore, announce, change_status, end_fact, insert, save
from fleet_memory.facts.support import Vote
from fleet_memory.facts.trust import checked_evidence, distrust
from fleet_memory.graph.synced.tables import reversals
from harness_policy.errors import RefusedError, UsageError
from harness_policy.nodes import node_id, parse_node
from harness_policy.store.sql import Database, scalar
from harness_policy.text import clipped, printable
from harness_policy.times import DAY, format_time

MAX_FACTS_PER_RUN = 20
MAX_VOTES_PER_RUN = 50
_TRUSTED_LIFE = 30 * DAY
_UNTRUSTED_LIFE = 7 * DAY
_RETRACTION_BLOCKS = 90 * DAY


@dataclass(frozen=True)
class Receipt:
    """The result of an agent's write: all that it may be told."""

    fact: str
    outcome: Literal["recorded", "voted", "unchanged"]
    """`unchanged`: this run has said so before, or the operator has."""
    counted: bool
    distrust: str
    """Why what this run said is untrusted, if it is."""


def record_fact(
    store: FactStore,
    witness: Witness,
    statement: Statement,
    *,
    anchors: Sequence[str] = (),
    evidence: Sequence[str] = (),
    repo: str = "",
) -> Receipt:
    """An agent's fact, for `repo`, else its subject's repo, else the current one. A repeat is a vote."""
    require_run(witness)
    named = parse_node(statement.subject).repo
    repo = repo or named or next(iter(witness.repos), "")
    for each in (repo, named or repo):
        if each not in witness.repos:
            where = f'"{printable(clipped(each, 200))}"' if each else "any repo yet"
            raise RefusedError(f"this run has not worked in {where}, so it can record nothing there")
    wanted, evidence = parse_anchors(anchors, repo), checked_evidence(evidence)
    _refuse_if_retracted(store, statement)
    doubt = distrust(store, witness, evidence)
    same = select_facts(
        store.db,
        f"claim = $claim AND {NOT_ENDED} AND (kind = 'asserted' OR {VISIBLE}) ORDER BY kind <> 'asserted'",
        {"claim": statement.claim, "repos": json.dumps([repo])},
    )
    if same and same[0].kind != "asserted":
        return Receipt(same[0].id, "unchanged", False, doubt)
    if same:
        return _cast(
            store, witness, same[0], _vote(store, witness, same[0], repo, "support", "", doubt, True)
        )
    if scalar(store.db, "SELECT count(*) FROM facts WHERE run = $run", vars(witness)) >= MAX_FACTS_PER_RUN:
        raise RefusedError(f"a run records {MAX_FACTS_PER_RUN} facts at most, and this one has")
    fact = _new_fact("asserted", statement, project_scope(repo), repo, store.now)
    fact.harness, fact.run, fact.model = witness.harness, witness.run, witness.model
    fact.distrust, fact.evidence = doubt, evidence
    fact.expires_us = None if wanted else store.now + _life_of(fact)
    set_anchors(store.db, fact.id, [store.resolve(store.db, anchor) for anchor in wanted])
    insert(store.db, fact, witness)
    vote = _vote(store, witness, fact, repo, "support", "", doubt, True)
    _store(store, vote)
    reconsider(store, fact)
    return Receipt(fact.id, "recorded", vote.counted, doubt)


def vote_fact(
    store: FactStore,
    witness: Witness,
    fact_id: str,
    stance: Stance,
    reason: str = "",
    evidence: Sequence[str] = (),
) -> Receipt:
    require_run(witness)
    reason, evidence = checked_text("reason", reason), checked_evidence(evidence)
    if fact_id.startswith(OBSERVED_PREFIX):
        raise RefusedError("an observed fact takes no votes; it ends when the journal contradicts it")
    fact = visible_fact(store.db, witness, fact_id)
    if fact.kind != "asserted":
        raise RefusedError(f"{fact.id} is of the kind {fact.kind}; only an asserted fact takes votes")
    if not fact.stands:
        raise RefusedError(f"{fact.id} is {fact.status}, and takes no more votes")
    repo = fact.repo if fact.repo in witness.repos else next(iter(witness.repos), "")
    doubt = distrust(store, witness, evidence)
    return _cast(store, witness, fact, _vote(store, witness, fact, repo, stance, reason, doubt, False))


def assert_fact(store: FactStore, statement: Statement, scope: str = "", anchors: Sequence[str] = ()) -> Fact:
    """The operator's fact, by default for its subject's repo. Asserting it again renews it."""
    named = parse_node(statement.subject).repo
    if not scope and not named:
        raise UsageError("the subject is in no repo, so give a scope: project:<repo> or fleet")
    scope = checked_scope(scope or project_scope(named))
    repo = named if scope == FLEET else scope.removeprefix("project:")
    wanted = parse_anchors(anchors, repo)
    if not repo and any(anchor.kind != "agent" for anchor in wanted):
        raise UsageError("that anchor needs a repo; give a subject in one, or the scope project:<repo>")
    _refuse_if_retracted(store, statement)
    resolved = [store.resolve(store.db, anchor) for anchor in wanted]
    values = {"claim": statement.claim, "scope": scope}
    same = select_facts(
        store.db, f"claim = $claim AND scope = $scope AND kind = 'operator' AND {NOT_ENDED}", values
    )
    fact = same[0] if same else _new_fact("operator", statement, scope, repo, store.now)
    if fact.status == "suspect" and not resolved:
        resolved = [store.resolve(store.db, anchor) for anchor in unresolved_anchors(store.db, fact.id)]
    if resolved or fact.status == "suspect":
        set_anchors(store.db, fact.id, resolved)
        fact.commits, fact.suspect_us = 0, None
    if not same:
        insert(store.db, fact, None)
    elif fact.status == "suspect":
        change_status(store.db, fact, "live", "renewed", store.now)
    else:
        save(store.db, fact)
    return fact


def retract(store: FactStore, fact_id: str, reason: str = "") -> Fact:
    """The operator's word that the fact was wrong, even if it has ended since."""
    reason = checked_text("reason", reason)
    fact = load_fact(store.db, fact_id)
    if fact.status != "retracted":
        fact.until_us, fact.retracted_us = fact.until_us or store.now, store.now
        change_status(store.db, fact, "retracted", "retracted", store.now, detail=reason)
        # An agent's copy would go on being served, and could still reach the fleet.
        for copy in select_facts(
            store.db, f"claim = $claim AND kind = 'asserted' AND {NOT_ENDED}", vars(fact)
        ):
            retract(store, copy.id, reason)
        reconsider_all(store)
    return fact


def checked_scope(scope: str) -> str:
    scope = checked_text("scope", scope, 256)
    if not (re.fullmatch(r"fleet|project:.+/.+", scope) and scope.isprintable()):
        said = printable(scope)
        raise UsageError(f'"{said}" is no scope; write fleet, or project:<host>/<owner>/<name>')
    return scope


def require_run(witness: Witness) -> None:
    if not witness.run:
        raise RefusedError("this caller cannot be tied to a run, so it can read but not write")


def _life_of(fact: Fact) -> int:
    """How long an unanchored fact outlives its last counted support."""
    return _UNTRUSTED_LIFE if fact.distrust else _TRUSTED_LIFE


def _new_fact(kind: Kind, statement: Statement, scope: str, repo: str, now: int) -> Fact:
    # Random, so that no run can name a fact that it was not shown.
    name = f"fact-{secrets.token_hex(6)}"
    said = statement.subject, statement.predicate, statement.value
    return Fact(name, kind, *said, statement.claim, scope, repo, now)


def _refuse_if_retracted(store: FactStore, statement: Statement) -> None:
    last = scalar(
        store.db, "SELECT max(retracted_us) FROM facts WHERE claim = $claim", {"claim": statement.claim}
    )
    if last is not None and store.now < last + _RETRACTION_BLOCKS:
        until = format_time(last + _RETRACTION_BLOCKS)[:10]
        raise RefusedError(
            f"the operator has retracted this fact; it cannot be recorded again before {until}"
        )


def _vote(
    store: FactStore,
    witness: Witness,
    fact: Fact,
    repo: str,
    stance: Stance,
    reason: str,
    doubt: str,
    stated: bool,
) -> Vote:
    shown = scalar(
        store.db,
        """SELECT count(*) FROM fact_exposures
           WHERE claim = $claim AND (run = $run OR ("session" = $session AND $session <> ''))""",
        {**vars(witness), "claim": fact.claim},
    )
    who = witness.run, witness.harness, repo, witness.model
    return Vote(fact.id, *who, stance, reason, stated, not shown, doubt, store.now)


def _store(store: FactStore, vote: Vote) -> None:
    store.db.execute("INSERT INTO fact_votes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(vote))


def _cast(store: FactStore, witness: Witness, fact: Fact, vote: Vote) -> Receipt:
    earlier = store.db.execute(
        """SELECT fact, stance, counted, v.distrust, facts.run = v.run
           FROM fact_votes v JOIN facts ON id = fact WHERE v.run = ?""",
        [witness.run],
    ).fetchall()
    for fact_id, stance, counted, doubt, _ in earlier:
        if fact_id == fact.id and stance == vote.stance:
            return Receipt(fact.id, "unchanged", counted, doubt)
        if fact_id == fact.id:
            raise RefusedError(f"this run has voted to {stance} {fact.id}, and a run has one vote")
    if sum(not its_own for *_, its_own in earlier) >= MAX_VOTES_PER_RUN:
        raise RefusedError(f"a run casts {MAX_VOTES_PER_RUN} votes at most, and this one has")
    _store(store, vote)
    if vote.counted and vote.stance == "support" and fact.expires_us is not None:
        fact.expires_us = store.now + _life_of(fact)
        save(store.db, fact)
    reason = "" if vote.counted else "exposed"
    announce(
        store.db, fact, "voted", store.now, by=witness, stance=vote.stance, repo=vote.repo, reason=reason
    )
    reconsider(store, fact)
    return Receipt(fact.id, "voted", vote.counted, vote.distrust)


def note_reverts(db: Database, repo: str, now: int) -> None:
    """A `synced` fact for each reverted pull request, which ends early if the revert is undone."""
    holding = set()
    for each in reversals(db, repo):
        if each.holds:
            value = f"Pull request {each.pull} was reverted by {each.commit[:12]}"
            statement = Statement.of(node_id("pull_request", repo, each.pull), "deprecated", value)
            holding.add(statement.claim)
            _note(db, statement, repo, each.at_us, now)
    for fact in select_facts(db, f"kind = 'synced' AND repo = $repo AND {NOT_ENDED}", {"repo": repo}):
        if fact.claim not in holding:
            end_fact(db, fact.id, "reverted", now, "the revert no longer stands")


def _note(db: Database, statement: Statement, repo: str, seen: int, now: int) -> None:
    """It lives as long as any trusted fact without anchors, counted from when it was `seen`."""
    expires = min(seen, now) + _TRUSTED_LIFE
    if expires <= now:
        return
    values = {"claim": statement.claim, "blocked": now - _RETRACTION_BLOCKS}
    known = f"claim = $claim AND (retracted_us > $blocked OR (kind = 'synced' AND {NOT_ENDED}))"
    if not select_facts(db, known, values):
        fact = _new_fact("synced", statement, project_scope(repo), repo, now)
        fact.expires_us = expires
        insert(db, fact, None)
