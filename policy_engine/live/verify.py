"""Replaying what was evaluated live, against the journal, the rules and the cooldowns of that time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from aggregates.journal import Span, as_it_was
from aggregates.model import Model
from aggregates.slices import cut
from aggregates.sql import Database, scalar
from aggregates.times import to_datetime, to_micros
from policy_engine.authority import effective_level
from policy_engine.evaluation.matches import Match, find_matches
from policy_engine.evaluation.plan import Plan
from policy_engine.evaluation.replay import Tally
from policy_engine.live.fire_log import last_fires, logged_fires
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import RuleText

# Between two imports, removals or changes of rules, every live row and tick saw one journal, up to itself.
_STRETCHES = """
    WITH start AS (SELECT min(seq) AS seq FROM rulesets),
    steps AS (
        SELECT seq, time_us, live, kind FROM journal WHERE seq > (FROM start)
        UNION ALL SELECT seq, time_us, live, kind FROM superseded WHERE seq > (FROM start)
        UNION ALL SELECT seq, time_us, true, 'tick' FROM live_ticks
        UNION ALL SELECT DISTINCT gone_at, NULL, false, NULL FROM superseded
        UNION ALL SELECT seq, NULL, false, NULL FROM rulesets
    ),
    stretches AS (
        SELECT min(seq) AS first, max(seq) AS last, min(time_us) AS since, max(time_us) AS until,
            count(*) FILTER (kind <> 'tick') AS rows, list(DISTINCT kind) AS kinds,
            map(coalesce(list(time_us) FILTER (kind = 'tick'), []),
                coalesce(list(seq) FILTER (kind = 'tick'), []))
        FROM (SELECT *, count(*) FILTER (NOT live) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) AS breaks
              FROM steps)
        WHERE live GROUP BY breaks
    )
    SELECT stretches.*, rules, enforce FROM stretches
    ASOF JOIN rulesets ON first > rulesets.seq ORDER BY first"""


class Difference(Model):
    only_in: Literal["log", "replay"]
    rule: str
    hash: str
    at: datetime
    seq: int
    target: str
    mode: str
    level: str
    aggregates: list[bool | int | None]


class Unverified(Model):
    rule: str
    hash: str
    until: datetime | None
    """Its fires before this time were not replayed; None for all of them."""
    reason: str


class Verification(Model):
    ok: bool
    rows: int
    ticks: int
    fires: int
    """How many logged fires the replay reproduced."""
    differences: list[Difference]
    unverified: list[Unverified]


@dataclass(frozen=True)
class _Stretch:
    first: int
    last: int
    since: int
    until: int
    rows: int
    kinds: list[str]
    ticks: dict[int, int]
    """The seq of each live tick, by its time."""
    rules: list[dict[str, str]]
    enforce: list[str]


_Fired = tuple[int, str, str, int, str, str, str, tuple[bool | int | None, ...]]
"""Seq, rule, hash, time, key, mode, level and aggregates."""


class _Version:
    """One rule version, from the first time at which its windows are still whole."""

    def __init__(self, db: Database, rule: Rule, pruned_before: int) -> None:
        self.rule, self.plan = rule, Plan.of(rule.program)
        self.since = pruned_before and pruned_before + max(
            (call.window for call in rule.program.aggregates), default=0
        )
        self._last_fires = last_fires(db, (rule.name, rule.hash), 0, self.since)

    def replay(self, db: Database, stretch: _Stretch, slices: list[Span], mode: str) -> Iterator[_Fired]:
        rule = self.rule

        def seq_of(match: Match) -> int:
            return stretch.ticks.get(match[0], 0) if rule.on == "tick" else match[1]

        tally = Tally(rule.cooldown, last_fires=self._last_fires)
        for span in slices:
            found = find_matches(db, self.plan, rule.target, span)
            tally.add(found.only(lambda match: seq_of(match) >= stretch.first and match[0] >= self.since))
        level = effective_level(rule.name, rule.hash, rule.level, stretch.enforce)
        for match, key in tally.fires:
            yield seq_of(match), rule.name, rule.hash, match[0], key, mode, level, match[2:]


def verify(db: Database) -> Verification:
    """Call this on a cursor of its own, inside a transaction if the service is running."""
    versions, unverified = _versions(db)
    stretches = [_Stretch(*row) for row in db.execute(_STRETCHES).fetchall()]
    skipped = {(each.rule, each.hash) for each in unverified if each.until is None}
    logged: list[_Fired] = []
    for fire in logged_fires(db):
        version, time = versions.get((fire.rule, fire.hash)), to_micros(fire.at)
        if (fire.rule, fire.hash) not in skipped and time >= (version.since if version else 0):
            logged.append(
                (
                    fire.seq,
                    fire.rule,
                    fire.hash,
                    time,
                    fire.target,
                    fire.mode,
                    fire.level,
                    (*fire.aggregates,),
                )
            )
    replayed = [fired for stretch in stretches for fired in _replay(db, stretch, versions)]
    differences = [*_only_in("log", logged, replayed), *_only_in("replay", replayed, logged)]
    return Verification(
        ok=not differences,
        rows=sum(stretch.rows for stretch in stretches),
        ticks=sum(len(stretch.ticks) for stretch in stretches),
        fires=len(set(logged) & set(replayed)),
        differences=sorted(differences, key=lambda each: (each.seq, each.rule)),
        unverified=unverified,
    )


def _versions(db: Database) -> tuple[dict[tuple[str, str], _Version], list[Unverified]]:
    pruned_before = scalar(db, "SELECT before_us FROM pruning")
    versions, unverified = {}, []
    stored = db.execute("SELECT rule, hash, text, first_run_us FROM rule_versions ORDER BY ALL").fetchall()
    for name, rule_hash, text, first_run in stored:
        rule = load_rule(RuleText(path=f"{name}.toml", text=text)).rule
        if rule is None or rule.hash != rule_hash:
            unverified.append(Unverified(rule=name, hash=rule_hash, until=None, reason="it no longer loads"))
            continue
        version = versions[name, rule_hash] = _Version(db, rule, pruned_before)
        if first_run < version.since:
            until = to_datetime(version.since)
            unverified.append(
                Unverified(rule=name, hash=rule_hash, until=until, reason="its look-back was pruned")
            )
    return versions, unverified


def _replay(db: Database, stretch: _Stretch, versions: dict[tuple[str, str], _Version]) -> list[_Fired]:
    running = [(versions.get((each["rule"], each["hash"])), each["mode"]) for each in stretch.rules]
    with as_it_was(db, stretch.last):
        slices = cut(db, Span(stretch.since, stretch.until))
        return [
            fired
            for version, mode in running
            if version and version.rule.on in stretch.kinds
            for fired in version.replay(db, stretch, slices, mode)
        ]


def _only_in(
    side: Literal["log", "replay"], these: list[_Fired], those: list[_Fired]
) -> Iterator[Difference]:
    for seq, rule, rule_hash, time, key, mode, level, aggregates in (
        Counter(these) - Counter(those)
    ).elements():
        yield Difference(
            only_in=side,
            rule=rule,
            hash=rule_hash,
            at=to_datetime(time),
            seq=seq,
            target=key,
            mode=mode,
            level=level,
            aggregates=list(aggregates),
        )
