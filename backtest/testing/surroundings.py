"""What else a run did before a captured event: what a mended rule may look at, though today's does not."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from aggregates.sql import Database
from aggregates.times import MINUTE, SECOND, format_duration, to_micros
from backtest.explain.evidence import gather
from backtest.explain.results import Row
from policy_engine.cel.program import compile_expression
from policy_engine.rules.rule import Rule

MAX_SURROUNDING_EVENTS = 300
_WINDOW_WITHOUT_AGGREGATES = 30 * MINUTE


@dataclass(frozen=True)
class Surroundings:
    window: str
    rows: list[Row]
    """The latest of the run's events in the window."""
    earlier: int
    """How many more the window holds."""


def surroundings_of(db: Database, rule: Rule, subject: Row) -> Surroundings | None:
    """Over the rule's longest window. None for an event without a run."""
    if "run" not in subject.event:
        return None
    longest = max((call.window for call in rule.program.aggregates), default=_WINDOW_WITHOUT_AGGREGATES)
    of_run = f'count({{"kind": "run_event", "run": event.run}}, duration("{longest // SECOND}s")) > 0'
    place = (to_micros(subject.at), subject.seq)
    (evidence,) = gather(db, compile_expression(of_run, rule.on), [place], MAX_SURROUNDING_EVENTS)
    (reading,) = evidence.aggregates
    return Surroundings(format_duration(longest), reading.rows, reading.total_rows - len(reading.rows))


def other_rows(found: Surroundings, needed: Sequence[Row], reads: Collection[str]) -> list[Row]:
    """Those not yet in the case. They lose what only makes like events differ, unless the rule reads it."""
    taken = {row.seq for row in needed}
    others = [row for row in found.rows if row.seq not in taken]
    digests = Counter(row.event.get("digest") for row in (*needed, *others))

    def plain(row: Row) -> Row:
        noise = {"tokens", "digest"} if digests[row.event.get("digest")] == 1 else {"tokens"}
        event = {key: value for key, value in row.event.items() if key not in noise or key in reads}
        return row.model_copy(update={"event": event})

    return [plain(row) for row in others]
