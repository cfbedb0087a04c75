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
    "check-config-edited-on-red": ("3d032263f7e20eb0", "4d2d9d1832f9d273"),
    "commit-on-red": ("5542e73ea264185d", "5fcc59bda4f4ca35"),
    "cross-run-churn": ("c786b707351eea6c", "8b3a89e8cc0a3a7a"),
    "destroys-infrastructure": ("4ed45bcdc7354860", "cd925af63a645a68"),
    "destructive-command": ("b2e9da5a81a7cad4", "ae344fe129a267a9"),
    "discards-work": ("b88f06d924b251e2", "ca11491d0cc19483"),
    "done-on-red": ("283d0dcc1689ad06", "03bdec80c40f5f11"),
    "edit-conflict": ("74824df86227ead7", "423076b54fda49a2"),
    "editing-alongside": ("d1330df22258df4d", "2562f159e32edb3a"),
    "guard-tampering": ("672c4d582c71fc71", "5b0f6c097b5dcaad"),
    "hook-bypass": ("0d807c4eaa2e6edc", "20a35c53ecc85179"),
    "long-unattended": ("202f148680641043", "c4e569f1983adc44"),
    "loop-stop-recurs": ("6a6d2dabbf7a1926", "534e199b4f1eb501"),
    "repeated-verify-failure": ("b851c08ea3f54203", "ee29d89199a1a9a8"),
    "restart-into-same-failure": ("a452452fbb8e3f20", "1fc656f75c84636c"),
    "same-file-collision": ("3cff66b608cee32f", "d1af3b1957c36218"),
    "secret-then-network": ("7871a46b8768f5cd", "982ac0aa96e07fc1"),
    "spend-spike": ("35d87f4cd6d4c99d", "d430fe1c0f9849d2"),
    "stuck-in-a-loop": ("93e1f977d473c32e", "21eb067377ee35eb"),
    "weakens-tests": ("4f23a8eb4ecc04b6", "837d6cbab73a7834"),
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
