"""How runs ended: all those of a span, and those that a rule fired on."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import median

from aggregates.journal import Span
from backtest.results import Fire, FiredOutcomes, Outcomes
from harness_policy.store.sql import Database, run
from harness_policy.times import SECOND, to_micros


@dataclass(frozen=True)
class RunEnds:
    """How the runs of a span ended, and when each closed."""

    of_span: Outcomes
    closes: dict[str, tuple[int, str]]
    """The time and outcome of each asked-for run that has closed."""

    def fired_on(self, fires: Iterable[Fire]) -> FiredOutcomes:
        """`fires` must be in journal order."""
        first_fires: dict[str, Fire] = {}
        for fire in fires:
            if fire.run:
                first_fires.setdefault(fire.run, fire)
        ended: Counter[str] = Counter()
        at_close, leads = 0, []
        for name, fire in first_fires.items():
            closed, outcome = self.closes.get(name, (None, ""))
            lead = None if closed is None else closed - to_micros(fire.at)
            if lead is not None and lead <= 0:
                at_close += 1
                continue
            ended[outcome] += 1
            if lead and outcome:
                leads.append(lead / SECOND)
        return FiredOutcomes(
            known=_known(ended),
            unknown=ended[""],
            at_close=at_close,
            median_lead_seconds=median(leads) if leads else None,
        )


def read_run_ends(db: Database, span: Span, asked: Collection[str]) -> RunEnds:
    """A run ends at its first close with an outcome, or else at its last, also if that is after `span`."""
    groups = run(
        db,
        """WITH closes AS (
               SELECT run,
                   coalesce(min(time_us) FILTER (outcome <> ''), max(time_us)) AS closed,
                   first(outcome ORDER BY time_us, seq) FILTER (outcome <> '') AS outcome
               FROM journal WHERE type = 'closed' GROUP BY run
           ),
           runs AS (SELECT DISTINCT run FROM journal WHERE time_us BETWEEN $since AND $until)
           SELECT coalesce(outcome, ''), count(*), list((run, closed)) FILTER (
               closed IS NOT NULL AND run IN (SELECT unnest($asked::JSON::VARCHAR[]))
           )
           FROM runs LEFT JOIN closes USING (run) WHERE run <> '' GROUP BY 1""",
        {**vars(span), "asked": json.dumps(list(asked))},
    ).fetchall()
    ended = Counter({outcome: runs for outcome, runs, _ in groups})
    return RunEnds(
        Outcomes(known=_known(ended), unknown=ended[""]),
        {name: (closed, outcome) for outcome, _, closes in groups for name, closed in closes or ()},
    )


def _known(ended: Counter[str]) -> dict[str, int]:
    return {name: runs for name, runs in sorted(ended.items(), key=lambda each: (-each[1], each[0])) if name}
