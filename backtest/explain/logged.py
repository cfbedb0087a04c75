"""Explaining a fire of the service, with the rule, the journal and the enforce list of its time."""

from collections.abc import Sequence

from aggregates.errors import RefusedError
from aggregates.journal import as_it_was
from aggregates.sql import Database, scalar
from aggregates.times import to_micros
from aggregates.windows import AFTER_EVENTS
from backtest.explain.evidence import gather
from backtest.explain.fires import as_fire
from backtest.explain.results import Explanation
from backtest.results import Fire
from policy_engine.live.fire_log import LiveFire
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText

_ENFORCED = "SELECT arg_max(enforce, seq) FROM rulesets WHERE seq < $seq"
_TEXT = "SELECT any_value(text) FROM rule_versions WHERE rule = $rule AND hash = $hash"
_ONLY_THE_LOG = "`harness rules fires --json` has what was logged"


def explain_logged(db: Database, fire: LiveFire, catalog: Sequence[Entry], most_rows: int) -> Explanation:
    values, time = fire.model_dump(), to_micros(fire.at)
    entry = _loaded_version(fire, catalog) or Entry(
        "history", load_rule(RuleText(path=f"{fire.rule}.toml", text=scalar(db, _TEXT, values) or "")), False
    )
    if not (rule := entry.file.rule):
        raise RefusedError(f'that version of "{fire.rule}" no longer loads; {_ONLY_THE_LOG}')
    with as_it_was(db, fire.seq):
        if rule.on != "tick" and not scalar(db, "SELECT count(*) FROM journal WHERE seq = $seq", values):
            raise RefusedError(f"the event of this fire has been pruned from the journal; {_ONLY_THE_LOG}")
        place = time, AFTER_EVENTS if rule.on == "tick" else fire.seq
        (evidence,) = gather(db, rule.program, [place], most_rows)
    as_found = Fire(**fire.model_dump(include=set(Fire.model_fields)))
    explained = as_fire(entry, rule, scalar(db, _ENFORCED, values) or (), evidence, as_found)
    explained.summary = "Fired live: the rule matched, and no cooldown was running."
    if not fire.target:
        explained.summary = f"Fired live, but the event has no {rule.target} to act on."
    explained.mode, explained.level, explained.action = fire.mode, fire.level, fire.action
    explained.mode_reason = "the fire was logged, and nothing was done" if fire.mode == "shadow" else None
    explained.notes.append("The mode, the level and the enforce list are those of the time of the fire.")
    if entry.source == "history":
        explained.notes.append("The rule has changed or gone since. This is the version that fired.")
    reach = max((call.window for call in rule.program.aggregates), default=0)
    if time - reach < scalar(db, "SELECT before_us FROM pruning"):
        explained.notes.append(f"Part of its windows has been pruned, so values may differ; {_ONLY_THE_LOG}.")
    elif not evidence.matched or [each.value for each in evidence.aggregates] != fire.aggregates:
        explained.notes.append("These values are not the logged ones; run `harness rules verify`.")
    return explained


def _loaded_version(fire: LiveFire, catalog: Sequence[Entry]) -> Entry | None:
    for entry in catalog:
        for each in (entry, entry.replaces):
            if each and (rule := each.file.rule) and (rule.name, rule.hash) == (fire.rule, fire.hash):
                return each
    return None
