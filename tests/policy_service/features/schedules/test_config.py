import pytest

from harness_policy.errors import RefusedError
from policy_service.config.loading import load_config
from policy_service.features.mcp.registry import TOOLS
from policy_service.features.schedules.firing import order_of
from tests.policy_service.features.schedules.one_shots import table


def loaded(home, text):
    (home / "policy.toml").write_text(text)
    return load_config(home / "policy.toml")


def test_only_a_listed_miner_gets_the_role_and_the_shipped_prompt(home):
    miner = table("m", "claude-code", prompt=None, max_cost_usd=2)
    config = loaded(home, f"[memory]\nrule_miners = ['m']\n{miner}{table('other', ['x'])}")
    order, other = order_of(config, "m"), order_of(config, "other")
    assert (order.roles, other.roles, other.prompt) == (["miner"], [], "Look.")
    assert {"{model}", "{max_cost_usd}", "{mcp_config}", "--strict-mcp-config"} < set(order.command)
    assert order.command[order.command.index("--setting-sources") + 1] == "user"
    assert "propose_rule" in TOOLS.keys() & order.prompt.split("`")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"model": None}, '"one_shot.a.model" is missing'),
        ({"timeout": None}, '"one_shot.a.timeout" is missing'),
        ({"max_cost_usd": None}, '"one_shot.a.max_cost_usd" is missing'),
        ({"max_cost_usd": 0}, "greater than 0"),
        ({"max_cost_usd": "$2"}, "must be a number"),
        ({"timeout": "2d"}, "from 1s to 1d"),
        ({"prompt": None}, ':2: "one_shot.a": give it a prompt'),
        ({"command": "claude -p"}, "no shell reads it"),
        ({"command": []}, "give a program"),
        ({"command": ["./agent"]}, "start it with /"),
        ({"command": ["x", "{modle}"]}, 'did you mean "model"'),
        ({"schedule": "0 9 * *"}, "five fields"),
        ({"schedule": "0 24 * * *"}, "no hour; use 0 to 23"),
        ({"schedule": "0 9 * * 8"}, "no day of the week"),
        ({"schedule": "*/0 * * * *"}, "no minute"),
        ({"schedule": "0 22-2 * * *"}, "a rising range"),
        ({"schedule": "0 0 30 2 *"}, "a day that one of the months has"),
        ({"schedule": "0 0 */31 * 1#2"}, "never fire"),
    ],
)
def test_a_faulty_one_shot_is_named(home, keys, said):
    with pytest.raises(RefusedError, match=said):
        loaded(home, "\n" + table("a", **{"command": ["x"]} | keys))


def test_a_miner_must_be_a_one_shot_and_a_name_must_fit_a_folder(home):
    with pytest.raises(RefusedError, match=r':2: "memory.rule_miners": .* did you mean "miner"'):
        loaded(home, f"[memory]\nrule_miners = ['minor']\n{table('miner', ['x'])}")
    with pytest.raises(RefusedError, match="cannot name a one-shot"):
        loaded(home, table('"../up"', ["x"]))
