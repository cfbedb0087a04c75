from typing import Literal

import pytest
from pydantic import TypeAdapter

from policy_engine.levels import Action, Level, effective_level


def test_levels_compare_by_gravity_and_not_by_spelling():
    assert sorted(set(Level)) == list(Level)
    assert Level.ANNOTATE < Level.NOTIFY < Level.HOLD <= Level.HOLD < Level.STOP
    assert max(Level.HOLD, Level.NOTIFY) is Level.HOLD


@pytest.mark.parametrize("level", Level)
def test_no_level_reaches_an_agent_unless_its_rule_is_listed(level):
    unlisted = effective_level("r", "a" * 64, level, ["other", "r@" + "b" * 16])
    assert unlisted <= level
    assert not (unlisted.needs_listing or unlisted.holds or unlisted.stops)
    assert effective_level("r", "a" * 64, level, ["r"]) is level
    assert Action(level).level is level


@pytest.mark.parametrize("words", [Level, Action])
def test_models_read_and_publish_them_as_plain_words(words):
    adapter, plain = TypeAdapter(words), TypeAdapter(Literal[tuple(each.value for each in words)])
    for mode in ("validation", "serialization"):
        assert adapter.json_schema(mode=mode) == plain.json_schema(mode=mode)
    assert adapter.validate_json('"hold"') is adapter.validate_python(words.HOLD) is words.HOLD
    assert adapter.dump_json(words.HOLD) == b'"hold"'
