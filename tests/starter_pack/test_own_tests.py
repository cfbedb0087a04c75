"""Each starter's tests pass, and notice the smallest change to any of its numbers."""

import re

import pytest

from backtest.testing.files import RuleAndTests, read_with_tests
from backtest.testing.play import run_tests
from harness_policy.times import SECOND, parse_duration
from policy_engine.rules.load import load_rule
from starter_pack import RULES_FOLDER
from tests.seeds import some

STARTERS = read_with_tests(RULES_FOLDER)
THRESHOLD = re.compile(r"(?:(?<=>= )|(?<=< ))\d+")
DURATION = re.compile(r'(?:(?<=duration\(")|(?<=cooldown = "))\w+')


def mutants(text):
    for step in (-1, 1):
        for found in THRESHOLD.finditer(text):
            yield f"{text[: found.start()]}{int(found[0]) + step}{text[found.end() :]}"
        for found in DURATION.finditer(text):
            if 60 <= (seconds := parse_duration(found[0]) // SECOND + step) <= 7 * 86400:
                yield f"{text[: found.start()]}{seconds}s{text[found.end() :]}"


def test_every_starter_passes_its_tests():
    assert {rule.status for rule in run_tests(STARTERS).rules} == {"passed"}


@pytest.mark.slow
def test_a_threshold_off_by_one_or_a_window_or_cooldown_off_by_a_second_fails():
    changed = []
    for pair in STARTERS:
        text, aggregates = pair.rule.text, load_rule(pair.rule).rule.program.aggregates
        assert len(DURATION.findall(text)) == len(aggregates) + 1
        assert len(THRESHOLD.findall(text)) == sum(call.function != "exists" for call in aggregates)
        if pair.rule.text.count('level = "ask"') + pair.rule.text.count('level = "deny"'):
            text = re.sub(r"cooldown = .*", "", text)  # At these levels it changes no fire.
        rules = [pair.rule.model_copy(update={"text": each}) for each in mutants(text)]
        changed += [RuleAndTests(rule=rule, tests=pair.tests) for rule in rules]
    changed = some(changed, 8)
    results = zip(changed, run_tests(changed).rules, strict=True)
    assert not [pair.rule.text for pair, result in results if result.status != "failed"]
