"""When a starter that another rule replaces goes on acting."""

import pytest

from harness_policy.times import DAY
from policy_engine.live.running import Policy, standings
from policy_engine.rules.catalog import load_catalog
from policy_engine.rules.source import RepoRules, RuleText
from tests.support import rule_text, write_rule

NAME = "restart-into-same-failure"
SOUND, FAULTY = "event.is_error", "event.nothing"


@pytest.mark.parametrize(
    ("local", "merged", "restraining"),
    [
        (None, SOUND, ["starter"]),
        (None, FAULTY, ["starter"]),
        (SOUND, None, []),
        (FAULTY, None, ["starter"]),
        (SOUND, SOUND, []),
    ],
)
def test_a_starter_acts_until_its_replacement_does(db, tmp_path, local, merged, restraining):
    if local:
        write_rule(tmp_path, local, NAME)
    texts = (RuleText(path=f"ops:rules/{NAME}.toml", text=rule_text(merged, NAME)),) if merged else ()
    entries = load_catalog(tmp_path, (), [RepoRules("ops", "0" * 40, texts)])

    running = standings(db, Policy(tuple(entries), (NAME,), DAY))

    assert [each.entry.source for each in running if each.restrains] == restraining
