"""When standing holds will end."""

from collections.abc import Sequence

from aggregates.journal import Span
from aggregates.sql import Database
from aggregates.times import MINUTE
from policy_engine.evaluation.holds import Hold, advance_holds
from policy_engine.evaluation.plan import next_tick
from policy_engine.rules.rule import Rule

_STANDING = """SELECT fire_id, seq, false_since_us FROM holds
               WHERE rule = ? AND hash = ? AND ended_us IS NULL"""


def expected_ends(db: Database, rules: Sequence[Rule], now: int) -> dict[str, int]:
    """By fire id, the tick at which a hold ends if the service runs from `now` on and no event comes.

    A hold that would not end in that way is left out.
    """
    tick, ends = next_tick(now), dict[str, int]()
    for rule in rules:
        rows = db.execute(_STANDING, [rule.name, rule.hash]).fetchall()
        holds = {fire: Hold(seq, tick, false_since or tick) for fire, seq, false_since in rows}
        longest = max((call.window for call in rule.program.aggregates), default=0)
        ahead = Span(tick, tick + longest + rule.cooldown + 2 * MINUTE)
        advance_holds(db, rule, list(holds.values()), [ahead], events="held_events")
        ends |= {fire: max(hold.ended, tick) for fire, hold in holds.items() if hold.ended is not None}
    return ends
