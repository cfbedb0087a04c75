"""Facts, their statements, and the agents that record them."""

import hashlib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Literal, Self, get_args

from harness_policy.errors import RefusedError, UsageError, did_you_mean
from harness_policy.nodes import parse_node
from harness_policy.store.sql import Database, columns, run, scalar
from harness_policy.text import clipped, printable

Kind = Literal["observed", "synced", "asserted", "operator"]
Status = Literal["live", "suspect", "pending_promotion", "ended", "retracted"]
Stance = Literal["support", "contradict"]
Predicate = Literal[
    "fails_when", "flaky", "slow", "requires", "conflicts_with", "workaround", "convention", "deprecated",
    "reproduces_on", "broken_by",
]  # fmt: skip
PREDICATES: tuple[str, ...] = get_args(Predicate)

FLEET = "fleet"
OBSERVED_PREFIX = "observed-"
"""Of the id of an observed fact, which has a row only once it is retracted."""
MAX_VALUE = 280
MAX_SUBJECT_BYTES = 1024
CONFIDENCE_PER_COMMIT = 0.9

NOT_ENDED = "status IN ('live', 'suspect', 'pending_promotion')"
"""SQL for a fact that has neither ended nor been retracted."""

CONTRADICTED = "id IN (SELECT fact FROM fact_votes WHERE stance = 'contradict')"
"""A condition on a fact."""


@dataclass(frozen=True)
class Witness:
    """The agent that calls, as the service knows it. Nothing here may come from a request."""

    run: str
    """Empty for a caller that cannot be tied to a run. It can't write."""
    repos: tuple[str, ...]
    """Those that it has worked in, the current one first."""
    harness: str = ""
    session: str = ""
    model: str = ""
    consolidator: bool = False


@dataclass(frozen=True)
class Statement:
    """What a fact says: a subject, a predicate and a value."""

    subject: str
    predicate: str
    value: str

    @classmethod
    def of(cls, subject: str, predicate: str, value: str) -> Self:
        """Check what somebody typed."""
        checked_predicate(predicate)
        value = checked_text("value", value)
        if not normalised(value):
            raise UsageError("the value is empty; say what holds")
        node = parse_node(checked_text("subject", subject, MAX_SUBJECT_BYTES)).id
        if len(node.encode()) > MAX_SUBJECT_BYTES:
            raise UsageError(f"the subject is longer than {MAX_SUBJECT_BYTES:,} bytes")
        return cls(node, predicate, value)

    @property
    def claim(self) -> str:
        text = "\n".join((self.subject, self.predicate, normalised(self.value)))
        return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass
class Fact:
    """A row of `facts`, which explains the columns."""

    id: str
    kind: Kind
    subject: str
    predicate: str
    value: str
    claim: str
    scope: str
    repo: str
    since_us: int
    status: Status = "live"
    reason: str = ""
    distrust: str = ""
    evidence: list[str] = field(default_factory=list)
    harness: str = ""
    run: str = ""
    model: str = ""
    until_us: int | None = None
    expires_us: int | None = None
    commits: int = 0
    suspect_us: int | None = None
    pending_us: int | None = None
    told_us: int | None = None
    paused_us: int = 0
    promoted_us: int | None = None
    retracted_us: int | None = None

    @property
    def stands(self) -> bool:
        return self.status not in ("ended", "retracted")

    @property
    def confidence(self) -> float:
        return CONFIDENCE_PER_COMMIT**self.commits * (0.5 if self.status == "suspect" else 1)


FACT_COLUMNS = columns(each.name for each in fields(Fact))


class NoSuchFactError(RefusedError):
    """No such fact, or one that the caller may not see: the answer gives nothing away."""

    def __init__(self, fact_id: str) -> None:
        super().__init__(f'there is no fact "{printable(clipped(fact_id, 60))}"')


def select_facts(db: Database, where: str, values: Mapping[str, object] | None = None) -> list[Fact]:
    """`where` may go on with ORDER BY and LIMIT."""
    rows = run(db, f"SELECT {FACT_COLUMNS} FROM facts WHERE {where}", values).fetchall()
    return [Fact(*row) for row in rows]


def count_facts(db: Database, where: str, values: Mapping[str, object]) -> int:
    return int(scalar(db, f"SELECT count(*) FROM facts WHERE {where}", values))


def asserted_by(db: Database, run_id: str) -> list[Fact]:
    """The facts that a run has stated, first or again. Oldest first."""
    stated = "run = $run OR id IN (SELECT fact FROM fact_votes WHERE run = $run AND stated)"
    return select_facts(db, f"kind = 'asserted' AND ({stated}) ORDER BY since_us, id", {"run": run_id})


def fact_changes(db: Database, fact_id: str) -> list[tuple[str, datetime, str, str, str, str, str, str, str]]:
    """Each with the id of its event first. Oldest first."""
    query = """SELECT concat_ws(':', 'fact', fact, "number"), make_timestamptz(at_us), "type", status, scope,
                   reason, detail, stance, run
               FROM fact_changes WHERE fact = ? ORDER BY "number" """
    return db.execute(query, [fact_id]).fetchall()


def load_fact(db: Database, fact_id: str) -> Fact:
    if not fact_id.isascii() or not (found := select_facts(db, "id = $id", {"id": fact_id})):
        raise NoSuchFactError(fact_id)
    return found[0]


def project_scope(repo: str) -> str:
    return f"project:{repo}"


def checked_predicate(predicate: str) -> str:
    if predicate not in PREDICATES:
        hint = did_you_mean(predicate, PREDICATES) or f"; choose from {', '.join(PREDICATES)}"
        raise UsageError(f'"{printable(clipped(predicate, 60))}" is no predicate{hint}')
    return predicate


def checked_text(name: str, text: str, most: int = MAX_VALUE) -> str:
    text = text.strip()
    if len(text) > most:
        raise UsageError(f"the {name} has {len(text):,} characters; shorten it to {most:,}")
    if any("\ud800" <= char <= "\udfff" for char in text):
        raise UsageError(f"the {name} is not valid UTF-8")
    return text


def normalised(value: str) -> str:
    """Without what does not change the meaning: case, spacing, invisible characters, a closing full stop."""
    folded = unicodedata.normalize("NFKC", value).casefold()
    visible = "".join(char for char in folded if char.isprintable() or char.isspace())
    return " ".join(visible.split()).rstrip(".! ")
