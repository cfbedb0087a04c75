"""Checks of what people write. Each raises unless the input is understood, or refused with a message."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from aggregates.journal import Span
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from fleet_memory.calls.classify import Classifier
from harness_policy.errors import RefusedError, UsageError
from harness_policy.nodes import parse_node
from harness_policy.store.sql import Database
from harness_policy.times import DAY, HOUR, format_duration, format_time, parse_duration
from policy_engine.evaluation.replay import replay
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText, read_folder
from policy_service.config.crontab import next_after
from policy_service.config.loading import load_config
from policy_service.runtime.period import stored_span
from tests.support import START, row, store_rows
from tools.fuzz.scratch import Scratch
from tools.fuzz.seeds import ROOT

_RULE = (
    """name = "r"\ndescription = "d"\non = "run_event"\nlevel = "notify"\ntarget = "run"\nmessage = "m"\n"""
)


def rule(data: bytes, scratch: Scratch) -> bool:
    """A rule that loads also runs."""
    text = RuleText.read(scratch.file("r.toml", data))
    loaded = load_rule(text)
    assert bool(loaded.rule) != bool(loaded.errors)
    for problem in (*loaded.errors, *loaded.warnings):
        problem.model_dump_json()
    if loaded.rule:
        replay(_with_history(scratch.db), loaded.rule, [Span(START, START + HOUR)])
    return bool(loaded.rule)


def expression(data: bytes, scratch: Scratch) -> bool:
    return rule(_RULE.encode() + b"when = '''" + data + b"\n'''\n", scratch)


def rule_tests(data: bytes, scratch: Scratch) -> bool:
    """The starter that the first line names is tested."""
    name = data.partition(b"\n")[0].decode(errors="replace").removeprefix("# ")
    tested = _starters().get(name, _starters()["commit-on-red"])
    report = run_tests([RuleAndTests(rule=tested, tests=RuleText.read(scratch.file("tests.toml", data)))])
    report.model_dump_json()
    return report.rules[0].status != "error"


def configuration(data: bytes, scratch: Scratch) -> bool:
    try:
        config = load_config(scratch.file("policy.toml", data))
    except RefusedError:
        return False
    Classifier(config.source_settings)
    return True


def time_spelling(data: bytes, scratch: Scratch) -> bool:
    """As a duration, a schedule, and either end of a period."""
    text, understood = _argument(data), False
    with suppress(ValueError):
        assert next_after(text, START) > START
        understood = True
    with suppress(ValueError):
        length, understood = parse_duration(text), True
        assert length >= 10**6 * DAY or parse_duration(format_duration(length)) == length
    for since, until in ((text, None), ("30d", text), (text, text)):
        with suppress(UsageError):
            span, understood = stored_span(_with_history(scratch.db), since, until, START), True
            assert 0 <= span.until - span.since <= 3 * 365 * DAY, "a replay of it would take too long"
            format_time(span.since), format_time(span.until)
    return understood


def node(data: bytes, scratch: Scratch) -> bool:
    """An id reads back as the same node, and can be looked up."""
    try:
        found = parse_node(_argument(data))
    except UsageError:
        return False
    assert parse_node(found.id) == found
    scratch.db.execute("SELECT ?", [found.id])
    return True


def _argument(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


@cache
def _starters() -> dict[str, RuleText]:
    return {text.stem: text for text in read_folder(Path(ROOT, "starter_pack", "rules"))}


@cache
def _with_history(db: Database) -> Database:
    odd = {"tool": "a\0😀", "paths": ["", "x"], "tokens": 2**63 - 1, "run": "h#1", "harness": "h"}
    store_rows(db, [row(START), row(START + 1, **odd), row(START + 2, **odd), row(START + 3, "closed")])
    return db
