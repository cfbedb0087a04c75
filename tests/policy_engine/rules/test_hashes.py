"""Enforce lists, shadow clocks, fire ids and packets hold these hashes, so no release may change one."""

from hashlib import sha256

import pytest

from policy_engine.rules.load import load_rule
from policy_engine.rules.source import RuleText
from starter_pack import RULES_FOLDER
from tests.support import make_rule

# The hash and the expression hash, to the 16 digits of a pin.
STARTERS = {
    "budget-exhaustion-recurring": ("9bd7d1a941b97342", "f1cde173585165f3"),
    "check-config-edited-on-red": ("7664f0a0d18e317f", "dfa92260dbf1c864"),
    "commit-on-red": ("0051916c9bb1e88e", "b61fdd45e533cb07"),
    "cross-run-churn": ("133cbb2b0ba6460a", "3e2920d161ae8edd"),
    "destroys-infrastructure": ("4ed45bcdc7354860", "cd925af63a645a68"),
    "destructive-command": ("b2e9da5a81a7cad4", "ae344fe129a267a9"),
    "discards-work": ("b88f06d924b251e2", "ca11491d0cc19483"),
    "edit-conflict": ("a368438a95fdfdb3", "423076b54fda49a2"),
    "guard-tampering": ("672c4d582c71fc71", "5b0f6c097b5dcaad"),
    "hook-bypass": ("0d807c4eaa2e6edc", "20a35c53ecc85179"),
    "long-unattended": ("f58bbac36e58cf6a", "303590589350be2c"),
    "loop-stop-recurs": ("6a6d2dabbf7a1926", "534e199b4f1eb501"),
    "repeated-verify-failure": ("35598284ef04e6c0", "6e33d7dd88edd65b"),
    "restart-into-same-failure": ("a452452fbb8e3f20", "1fc656f75c84636c"),
    "same-file-collision": ("3cff66b608cee32f", "d1af3b1957c36218"),
    "secret-then-network": ("7871a46b8768f5cd", "982ac0aa96e07fc1"),
}


def test_the_starters_keep_their_hashes():
    """Change a line only with that starter's behaviour: operators who pinned it then stop enforcing it."""
    rules = [load_rule(RuleText.read(path)).rule for path in RULES_FOLDER.glob("*.toml")]
    assert {rule.name: (rule.hash[:16], rule.expression_hash[:16]) for rule in rules} == STARTERS


def test_what_is_hashed():
    rule = make_rule("event.is_error", cooldown="1m")
    assert rule.hash == sha256(b'["run_event","event.is_error","notify","run",60000000]').hexdigest()
    assert rule.expression_hash == sha256(b'["run_event","event.is_error"]').hexdigest()


@pytest.mark.parametrize(
    ("when", "keys", "pinned"),
    [
        ("event.is_error", {}, "96ff21d497f45197"),
        ("event.is_error", {"level": "stop", "target": "harness", "cooldown": "90s"}, "3ced74d92d97fab6"),
        (
            'count({"kind": "run_event"}, duration("1h")) > 0',
            {"on": "tick", "target": "fleet"},
            "8c5492bbc2510caf",
        ),
        (
            'event.paths.exists(p, p.matches(r"\\.é$") && size(p) > 3) || !has(event.path)',
            {},
            "e2e2af61dfd2f035",
        ),
        (
            '(event.is_error ? {"b": 2u}.b : 3u) in [1u] && 1e3 > .5 && b"a" != b"" && -event.tokens % 2 < 0',
            {},
            "6dcb0fff7a9c0704",
        ),
        (
            'now > timestamp("2026-01-01T00:00:00Z") && now.getHours("Europe/Berlin") < 6',
            {},
            "a3c9be95781ed37b",
        ),
        (
            'count_since({}, {"is_error": false}, duration("1h")) > sum("tokens", {}, duration("7d"))',
            {},
            "cf08f69a7c07f2aa",
        ),
    ],
)
def test_a_rule_keeps_its_hash(when, keys, pinned):
    assert make_rule(when, **keys).hash[:16] == pinned
