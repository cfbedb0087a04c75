"""Allowances: the operator's leave for one refused call to run once."""

from collections.abc import Collection
from typing import NamedTuple

from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import HOUR
from policy_engine.levels import REFUSING_ACTIONS

LIFETIME = HOUR
"""How long after its refusal a call can be allowed, and how long the allowance then stands."""

_WITH_REFUSALS = f"""(
    SELECT allowances.*, asked_by, request, rule, hash
    FROM allowances JOIN fires USING (seq) WHERE "action" IN {REFUSING_ACTIONS})"""
_STANDING = f"""
    SELECT seq FROM {_WITH_REFUSALS}
    WHERE used_seq IS NULL AND $now < given_us + {LIFETIME} AND asked_by = $session AND request = $request
    GROUP BY seq, given_us HAVING list_has_all(list(rule || '@' || hash), $versions::VARCHAR[])
    ORDER BY given_us LIMIT 1"""
_UNFOUNDED = f"""
    SELECT id FROM fires fire WHERE "action" = 'allowed' AND NOT EXISTS (
        FROM {_WITH_REFUSALS} given
        WHERE used_seq = fire.seq AND used_us - given_us BETWEEN 0 AND {LIFETIME - 1}
            AND given.asked_by = fire.asked_by AND given.request = fire.request
            AND given.rule = fire.rule AND given.hash = fire.hash)
    ORDER BY seq, id"""


class GivenAllowance(NamedTuple):
    """An allowance, as the log has it."""

    fire_id: str
    """The fire that the operator named."""
    seq: int
    given_us: int
    used_seq: int | None
    used_us: int | None


def give_allowance(db: Database, fire_id: str, seq: int, now: int) -> None:
    """It takes the place of an unused one for the same refusal, so that the call still runs only once."""
    db.execute("DELETE FROM allowances WHERE seq = ? AND used_seq IS NULL", [seq])
    db.execute("INSERT INTO allowances (fire_id, seq, given_us) VALUES (?, ?, ?)", [fire_id, seq, now])


def standing_allowance(
    db: Database, session: str, request: str, versions: Collection[tuple[str, str]], now: int
) -> int | None:
    """The seq of its refusal, if one stands for that request and covers all these rule versions."""
    if not scalar(db, f"SELECT count(*) FROM allowances WHERE given_us > {now - LIFETIME:d}"):
        return None  # As nearly always, and an agent waits.
    values = {"session": session, "request": request, "versions": [*map("@".join, versions)], "now": now}
    return next((seq for (seq,) in run(db, _STANDING, values).fetchall()), None)


def use_allowance(
    db: Database, session: str, request: str, versions: Collection[tuple[str, str]], seq: int, now: int
) -> bool:
    """Spend a standing one on the call at `seq`, if there is one."""
    if refused := standing_allowance(db, session, request, versions, now):
        spend = "UPDATE allowances SET used_seq = ?, used_us = ? WHERE seq = ? AND used_seq IS NULL"
        db.execute(spend, [seq, now, refused])
    return bool(refused)


def allowances_at(db: Database, seq: int) -> list[GivenAllowance]:
    """Those given for the call at `seq`, or used by it. Oldest first."""
    query = f"""SELECT {", ".join(GivenAllowance._fields)} FROM allowances
                WHERE seq = $seq OR used_seq = $seq ORDER BY given_us"""
    return [GivenAllowance(*row) for row in run(db, query, {"seq": seq}).fetchall()]


def times_allowed(db: Database) -> dict[int, int]:
    """By the seq of a refused call, when the operator last allowed it."""
    return dict(db.execute("SELECT seq, max(given_us) FROM allowances GROUP BY seq").fetchall())


def allowed_without_allowance(db: Database) -> list[str]:
    """The ids of the fires whose call was let through, though no allowance of its own stood."""
    return [fire for (fire,) in db.execute(_UNFOUNDED).fetchall()]
