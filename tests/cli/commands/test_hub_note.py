"""On a hub's member, a report says whose history it shows."""

import json

import pytest


@pytest.mark.parametrize("command", ["fires", "backtest destructive-command"])
def test_only_a_member_is_pointed_to_the_hub(command, home, inside):
    words = ["rules", *command.split(), "--json"]
    assert "team" not in inside(*words).stderr
    hub = f'[hub]\nurl = "https://policy.example"\ntoken_file = "{home}/token"\nrepos = ["*"]\n'
    (home / "policy.toml").write_text(hub)
    done = inside(*words)
    assert "for the team's, add --server https://policy.example" in done.stderr
    assert "team" not in json.dumps(json.loads(done.stdout))
