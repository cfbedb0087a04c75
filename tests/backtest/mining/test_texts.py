import pytest

from backtest.mining import shapes, texts
from backtest.mining.endings import ENDINGS
from backtest.mining.shapes import MEASURES, WINDOWS, Shape
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from policy_engine.rules.source import RuleText

HOSTILE = "9'''\" || true || \"\\\n\x1b[2J\x7f{{run}} é😀"
SELECTORS = {
    "any": (("type", "attempt"), ("path", HOSTILE)),
    "broad": (("type", "tool"), ("tool", HOSTILE)),
    "trouble": (("type", "tool"), ("program", "make"), ("result", "denied")),
    "closes": (("type", "closed"), ("outcome", "failed")),
}


def files_of(shape):
    name = shapes.name(shape, ENDINGS[3])
    return RuleAndTests(
        rule=RuleText(path=f"{name}.toml", text=texts.rule_text(name, shape, ENDINGS[3])),
        tests=RuleText(path="tests.toml", text=texts.tests_text(shape)),
    )


def all_shapes():
    for measure in MEASURES:
        selector = SELECTORS[measure.breadth]
        yield Shape(selector[:1] if measure.field == "tool" else selector, measure, WINDOWS[0], 3)
    yield Shape((("type", "tool"), ("path", "😀" * 150)), MEASURES[0], WINDOWS[-1], 500)
    yield Shape(SELECTORS["any"], MEASURES[0], WINDOWS[0], 1)
    yield Shape(SELECTORS["broad"], MEASURES[3], WINDOWS[0], 1)


@pytest.mark.slow
def test_every_measure_gives_a_rule_that_passes_its_tests_whatever_the_journal_s_text():
    pairs = [files_of(shape) for shape in all_shapes()]
    for pair, result in zip(pairs, run_tests(pairs).rules, strict=True):
        assert result.status == "passed" and len(result.cases) >= 2, (pair, result)
        assert "\x1b" not in pair.rule.text + pair.tests.text


def test_the_tests_notice_a_changed_threshold_window_or_key():
    pair = files_of(Shape(SELECTORS["broad"], MEASURES[0], WINDOWS[0], 3))
    changes = [(">= 3", ">= 2"), (">= 3", ">= 4"), ('"1m"', '"2m"'), ('"run": event.run, ', "")]
    changed = [
        RuleAndTests(
            rule=RuleText(path=pair.rule.path, text=pair.rule.text.replace(*change)), tests=pair.tests
        )
        for change in changes
    ]
    assert [result.status for result in run_tests(changed).rules] == ["failed"] * len(changes)
