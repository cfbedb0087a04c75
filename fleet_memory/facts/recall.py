"""Serving facts to an agent: only those that it may see, and only once that is on record."""

import json
from collections.abc import Sequence

from fleet_memory.facts.anchor import Anchor, anchors_of
from fleet_memory.facts.fact import (
    CONFIDENCE_PER_COMMIT,
    FACT_COLUMNS,
    NOT_ENDED,
    Fact,
    NoSuchFactError,
    Witness,
    checked_text,
    normalised,
    select_facts,
)
from fleet_memory.facts.observed import ObservedFact
from fleet_memory.facts.store import FactStore
from fleet_memory.wrapper import Item, search_terms
from harness_policy.nodes import parse_node
from harness_policy.store.sql import Database, run

MAX_RECALLED = 50
_AFTER_THE_ANSWERS = 100

VISIBLE = """(scope = 'fleet' OR repo IN (SELECT unnest($repos::JSON::VARCHAR[])) OR id IN (
    SELECT fact FROM fact_votes WHERE stated AND repo IN (SELECT unnest($repos::JSON::VARCHAR[]))))"""
"""SQL for a fact that agents of `$repos` may see. A repo whose own run stated it too is among them."""

_CONFIDENCE = f"pow({CONFIDENCE_PER_COMMIT}, commits) * if(status = 'suspect', 0.5, 1)"
_BEST_FIRST = "found DESC, confidence DESC, trusted DESC, since_us DESC, id"
_TEXT = """lower(concat_ws(' ', id, subject, predicate, "value"))"""


_WORDS_OF_SORT = {
    "test": ("testsuite", "unittest", "specs", "suite"),
    "lint": ("linter", "formatter", "style"),
    "types": ("typechecker", "type-checker", "typing"),
    "build": ("build", "compile"),
}


def recall(
    store: FactStore,
    witness: Witness,
    observed: Sequence[ObservedFact] = (),
    *,
    query: str = "",
    subject: str = "",
    limit: int = MAX_RECALLED,
) -> tuple[list[Item], int]:
    """The best facts that hold any word of `query`, and how many more there are."""
    # Without either, nothing could record that it has seen what it might later vote on.
    is_known = bool(witness.run or witness.session)
    facts, total = best_facts(store, witness.repos, observed, query, subject, with_asserted=is_known)
    return serve(store, witness, facts[:limit]), total - len(facts[:limit])


def best_facts(
    store: FactStore,
    repos: Sequence[str],
    observed: Sequence[ObservedFact],
    query: str,
    subject: str = "",
    *,
    with_asserted: bool = True,
) -> tuple[list[Fact], int]:
    """Best first, and how many there are in all. `observed` are of `repos`, whose first matters most."""
    words = search_terms(normalised(checked_text("query", query, 2000)))
    conditions = [NOT_ENDED, VISIBLE, "coalesce(expires_us > $now, true)"]
    if subject:
        subject = parse_node(checked_text("subject", subject, 1024)).id
        conditions.append("subject = $subject")
    if not with_asserted:
        conditions.append("(scope = 'fleet' OR kind <> 'asserted')")
    values = {"repos": json.dumps(repos), "now": store.now, "subject": subject}
    values |= {f"word{place}": word for place, word in enumerate(words)}
    found = " + ".join(f"contains(text, $word{place})::INT" for place in range(len(words))) or "1"
    rows = run(
        store.db,
        f"""WITH matching AS (
                SELECT id, {found} AS found, {_CONFIDENCE} AS confidence, distrust = '' AS trusted, since_us
                FROM (SELECT *, {_TEXT} AS text FROM facts WHERE {" AND ".join(conditions)})
                WHERE found > 0
                QUALIFY row_number() OVER (PARTITION BY claim ORDER BY kind = 'asserted', since_us) = 1
            ), best AS (
                SELECT * EXCLUDE (since_us), count(*) OVER () AS total FROM matching
                ORDER BY {_BEST_FIRST} LIMIT {MAX_RECALLED})
            SELECT total, found, {FACT_COLUMNS} FROM best JOIN facts USING (id) ORDER BY {_BEST_FIRST}""",
        values,
    ).fetchall()
    stored = [(found, Fact(*row)) for _, found, *row in rows]
    # Among equals, the operator's word comes first, then the command that was asked for.
    ranked: list[tuple[tuple[int, ...], Fact]] = [
        ((-found, 2 * (fact.kind != "operator" or not words)), fact) for found, fact in stored
    ]
    asked = [sort for sort in _WORDS_OF_SORT if any(_names(sort, word) for word in words)]
    for fact in observed:
        if subject in ("", fact.subject) and (match := _match(fact, words, asked)):
            held, place = match
            ranked.append(((-held, 3 if place else 1, repos.index(fact.repo), place), fact))
    total = (rows[0][0] if rows else 0) + len(ranked) - len(stored)
    return [fact for _, fact in sorted(ranked, key=lambda pair: pair[0])][:MAX_RECALLED], total


def _names(sort: str, word: str) -> bool:
    return len(word) > 3 and any(each.startswith(word) for each in (sort, *_WORDS_OF_SORT[sort]))


def _match(fact: ObservedFact, words: Sequence[str], asked: Sequence[str]) -> tuple[int, int] | None:
    """How many of the words it holds, and its place among the answers to "how do I run" those sorts."""
    if not words:
        return (1, 1) if fact.is_foremost else None
    text = f"{fact.id} {fact.subject} {fact.predicate} {fact.value}".lower()
    ranks = {sort: fact.ranks[sort] for sort in asked if sort in fact.ranks}
    if fact.ranks:
        if asked and not ranks:
            return None
        text += " running command checker"
    found = sum(word in text or any(_names(sort, word) for sort in ranks) for word in words)
    return (
        (found, min(ranks.values(), default=_AFTER_THE_ANSWERS + (not fact.is_foremost))) if found else None
    )


def serve(store: FactStore, witness: Witness, facts: Sequence[Fact]) -> list[Item]:
    """Record that the caller has seen `facts`, and give them as it may see them. Commit before answering."""
    if not facts:
        return []
    claims = [fact.claim for fact in facts if fact.kind != "observed"]
    if claims and (witness.run or witness.session):
        run(
            store.db,
            """INSERT INTO fact_exposures SELECT claim, $run, $session, $now FROM (
                   SELECT unnest($claims::JSON::VARCHAR[]) AS claim
                   EXCEPT SELECT claim FROM fact_exposures WHERE run = $run AND "session" = $session)""",
            {**vars(witness), "now": store.now, "claims": json.dumps(claims)},
        )
    anchors = anchors_of(store.db, [fact.id for fact in facts])
    return [_item(fact, anchors[fact.id], witness) for fact in facts]


def visible_fact(db: Database, witness: Witness, fact_id: str) -> Fact:
    values = {"id": fact_id, "repos": json.dumps(witness.repos)}
    if not fact_id.isascii() or not (found := select_facts(db, f"id = $id AND {VISIBLE}", values)):
        raise NoSuchFactError(fact_id)
    return found[0]


def _item(fact: Fact, anchors: list[Anchor], witness: Witness) -> Item:
    own = fact.repo in witness.repos
    source = " ".join(filter(None, (fact.run, fact.model))) if own else "another repo"
    return Item(
        id=fact.id,
        kind=fact.kind,
        scope=fact.scope if own or fact.scope == "fleet" else "shared",
        status=fact.status,
        confidence=round(fact.confidence, 3),
        anchors=[str(anchor) for anchor in anchors if anchor.repo in witness.repos],
        untrusted=bool(fact.distrust),
        source=source if fact.kind == "asserted" else fact.kind,
        text=f"{fact.subject} {fact.predicate}: {fact.value}",
    )
