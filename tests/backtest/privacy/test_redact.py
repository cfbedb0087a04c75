from datetime import datetime
from types import NoneType
from typing import get_args, get_origin

import pytest

from aggregates.details import FailingCheck, FireDetails, TranscriptLine
from aggregates.schema import TEXT_FIELDS
from backtest.privacy import redact as module
from backtest.privacy.labels import Labeller
from backtest.privacy.names import names_of_fleet_in
from backtest.privacy.redact import AUTHORED, KEPT, redact
from backtest.reports.markdown import render_markdown
from backtest.results import (
    Backtest,
    ErrorExample,
    Fire,
    FiredOutcomes,
    Missing,
    Outcomes,
    RuleBacktest,
)
from backtest.run import run_backtest
from harness_policy.models import Model
from harness_policy.times import MINUTE
from policy_engine.rules.load import Problem, RuleCheck
from tests.backtest.evidence.fleet import MESSAGE, ROWS, RULE, SECRETS, SPAN, entry, failure
from tests.support import START, row, rule_text, store_rows

KEY = Labeller(b"one")


REPLACED = {
    Backtest: {"moments"},
    FireDetails: set(FireDetails.model_fields) - {"failing_checks", "transcript"},
    FailingCheck: {"name", "sorts", "event_id"},
    TranscriptLine: {"path"},
    RuleBacktest: {"unpriced_models"},
    Fire: {"id", "event_id", "target", "message", "quoted", *module._NAMES_OF_A_FIRE, *TEXT_FIELDS},
    ErrorExample: {"event_id"},
    Outcomes: {"known"},
    FiredOutcomes: {"known"},
    RuleCheck: {"path"},
    Problem: {"message", "excerpt"},
}
"""From the fleet or the operator's machine."""


def text_fields(model):
    """Every field under `model` whose type is not known to be free of text."""

    def leaves(annotation):
        inner = get_args(annotation) if get_origin(annotation) else ()
        return [leaf for each in inner for leaf in leaves(each)] or [annotation]

    for name, field in model.model_fields.items():
        for leaf in leaves(field.annotation):
            if isinstance(leaf, type) and issubclass(leaf, Model):
                yield from text_fields(leaf)
            elif leaf not in (int, float, bool, datetime, NoneType):
                yield model.__name__, name


def test_every_text_field_is_classified_once():
    tables = (KEPT, AUTHORED, REPLACED)
    listed = [(model.__name__, name) for table in tables for model, names in table.items() for name in names]
    assert sorted(listed) == sorted(set(text_fields(Backtest)))


def test_an_unclassified_field_is_dropped(db, monkeypatch):
    result = run_backtest(db, [entry(RULE)], SPAN, ())
    monkeypatch.delitem(module.KEPT, Missing)
    assert result.rules[0].missing.events
    assert redact(result, KEY).rules[0].missing == Missing(events="", source="")


@pytest.mark.parametrize(
    ("on", "target", "sort"),
    [
        ("run_event", "run", "run-"),
        ("run_event", "harness", "harness-"),
        ("run_event", "node", "run-"),
        ("graph_event", "node", "file-"),
        ("fact_event", "node", "node-"),
        ("tick", "fleet", "fleet"),
    ],
)
def test_no_name_is_left(db, on, target, sort):
    names = {key: ROWS[0][key] for key in ("harness", "run", "repo")}
    others = [
        row(START, "edge_added", id="lemur-a", paths=["src/ocelot/a b.py"], **names),
        row(START, "recorded", id="lemur-b", subject="branch:zebra@narwhal", **names),
        row(START + 50 * MINUTE, "closed", id="lemur-c", outcome="wombat broke", **names),
    ]
    store_rows(db, [*ROWS, *others])
    rule = rule_text("true", on=on, target=target, message=MESSAGE)
    result = run_backtest(db, [entry(rule)], SPAN, ())
    before = result.model_dump_json()
    public = redact(result, KEY)
    assert [word for word in SECRETS if word in public.model_dump_json()] == []
    assert names_of_fleet_in(db, render_markdown(public)) == []
    assert {fire.target[: len(sort)] for fire in public.rules[0].fires} == {sort}
    assert result.model_dump_json() == before


def test_comparisons_errors_and_quoted_rules(db):
    store_rows(db, [*ROWS, failure(200, 3, tokens=1), failure(210, 4, tokens=1, is_error=False)])
    when = 'event.is_error && 1 / event.tokens > size("Wombat") - 9'
    rules = [entry(rule_text(when, message=MESSAGE, description="In quokka.")), entry("wombat = 1")]
    result = run_backtest(db, rules, SPAN, (), sweep=True, baselines={"r": entry(RULE)})
    public = redact(result, KEY)
    (rule,) = public.rules
    assert (len(rule.gained), len(rule.lost), rule.eval_errors, len(public.disabled)) == (1, 3, 5, 1)
    assert rule.gained == rule.fires
    assert [word for word in SECRETS if word in public.model_dump_json().lower()] == []


@pytest.mark.parametrize(
    ("message", "branch", "expected"),
    [
        ("{{run}} remains on {{branch}}", "main", "{run} remains on {branch}"),
        ("{{path}} of {{repo}}, {{harness}}", "e", "{path} of {repo}, {harness}"),
        ("x{{branch}}y", "narwhal", "x{branch}y"),
        ("{{harness}}#{{branch}}", "ibex1-narwhal", "{run}{branch}"),
    ],
)
def test_messages_stay_readable(db, message, branch, expected):
    store_rows(db, [failure(1, branch=branch)])
    result = run_backtest(db, [entry(rule_text("true", message=message))], SPAN, ())
    (fire,) = redact(result, KEY).rules[0].fires
    assert fire.message == expected.format(**dict(fire))
    assert fire.target == fire.run


def test_a_quoted_tool_or_program_and_a_repo_as_target_get_labels(db):
    store_rows(db, [failure(1, tool="mcp__zebra__query", programs=["git", "wombat-deploy"])])
    rule = rule_text("true", target="repo", message="{{tool}} ran {{programs}}")
    (fire,) = redact(run_backtest(db, [entry(rule)], SPAN, ()), KEY).rules[0].fires
    assert fire.message == "{} ran {}, {}".format(*fire.quoted)
    assert fire.target == fire.repo
    assert [secret for secret in SECRETS if secret in fire.model_dump_json()] == []
