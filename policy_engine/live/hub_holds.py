"""On a member, the holds that its hub has placed. Only the hub can tell when their evidence has aged out."""

import json
from collections.abc import Collection

from aggregates.admission import take_seq
from harness_policy.store.sql import Database, run
from policy_engine.levels import Action
from policy_engine.live.fire_log import LiveFire
from policy_engine.live.holds import Listing, StandingHold, binds, end_holds, open_holds

_IDS = "(SELECT unnest($ids::JSON::VARCHAR[]))"


def take_hold(db: Database, hold: StandingHold, listing: Listing, now: int) -> None:
    """Let it stand here from now on, and queue its stop."""
    if not binds(hold, listing):
        raise ValueError(f"{hold.rule} has no authority to hold")
    values = dict(hold) | {"seq": take_seq(db), "now": now}
    # It may have ended once, while its rule was off the list.
    run(db, "DELETE FROM holds WHERE from_hub AND fire_id = $fire_id", values)
    run(db, "DELETE FROM actions WHERE fire_id = $fire_id AND kind IN ('stop', 'release')", values)
    run(
        db,
        """INSERT INTO holds
           (fire_id, rule, hash, level, scope, harness, "session", run, message, seq, since_us, from_hub)
           VALUES ($fire_id, $rule, $hash, $level, $scope, $harness, $session, $run, $message, $seq, $now,
               true)""",
        values,
    )
    if hold.level.stops:
        run(db, "INSERT INTO actions (fire_id, kind, created_us) VALUES ($fire_id, 'stop', $now)", values)


def cleared_among(db: Database, fire_ids: Collection[str], machine: str = "") -> set[str]:
    """On a hub, only among the holds of that member."""
    query = (
        f"SELECT fire_id FROM holds WHERE end_reason = 'cleared' AND machine = $machine AND fire_id IN {_IDS}"
    )
    values = {"ids": json.dumps(list(fire_ids)), "machine": machine}
    return {fire for (fire,) in run(db, query, values).fetchall()}


def clear_with_twins(db: Database, fire_ids: Collection[str], now: int) -> None:
    """A rule that runs on both sides holds twice, so the member's own hold on the same thing goes too."""
    query = f"""SELECT own.fire_id FROM holds own JOIN holds hub USING (rule, scope, harness)
                WHERE hub.from_hub AND hub.fire_id IN {_IDS} AND own.ended_us IS NULL AND own.seq <= hub.seq
                    AND (scope = 'harness' OR own."session" = hub."session")"""
    twins = run(db, query, {"ids": json.dumps(list(fire_ids))}).fetchall()
    end_holds(db, {fire for (fire,) in twins}, "cleared", now)


def open_hub_holds(db: Database) -> set[str]:
    return {hold.fire_id for hold in open_holds(db) if hold.from_hub}


def fires_behind(db: Database, fire_ids: Collection[str]) -> list[LiveFire]:
    """The hub's fires, as far as their holds tell. That is enough to carry out a stop, and to undo it."""
    query = f"""SELECT fire_id, rule, hash, since_us // 1000000, seq, level, message, harness, run
                FROM holds WHERE from_hub AND fire_id IN {_IDS}"""
    rows = run(db, query, {"ids": json.dumps(list(fire_ids))}).fetchall()
    return [
        LiveFire(
            id=fire, rule=rule, hash=rule_hash, at=at, seq=seq, event_id="", target=harness, mode="active",
            declared_level=level, level=level, action=Action(level), aggregates=[], message=message,
            harness=harness, run=run_id, repo="", branch="", path="",
        )
        for fire, rule, rule_hash, at, seq, level, message, harness, run_id in rows
    ]  # fmt: skip
