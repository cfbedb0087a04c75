import json
import socket
from pathlib import Path

import pytest

from policy_service.config.home import Home
from policy_service.features.hooks.install import install_hook
from tests.docs.examples import run
from tests.policy_service.features.hooks.calls import configure
from tests.support import write_rule


def still_to_do():
    code, printed = run("hooks", "install", "claude-code")
    assert code == 0
    return printed.partition("Still to do:\n")[2].splitlines()


def test_the_installer_names_only_the_steps_that_remain(home):
    init, enforce = still_to_do()
    assert ("harness init" in init, "No rule is enforced" in enforce) == (True, True)

    (home / "policy.toml").write_text("[memory.rules\n")
    [mend] = still_to_do()
    assert "harness doctor" in mend

    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['a']\n[sources]\nfollow = ['~/.claude']")
    assert still_to_do() == []
    with (home / "policy.toml").open("a") as file:
        file.write("\n[service]\non_demand = false")
    [start] = still_to_do()
    assert "harness service start" in start
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(str(Home.of_user().socket))
        service.listen()
        assert still_to_do() == []


@pytest.mark.slow
def test_doctor_says_when_installing_would_add_something(home):
    def findings():
        printed = json.loads(run("doctor", "--json")[1])["findings"]
        return [
            f"{each['problem']}; {each['remedy']}"
            for each in printed
            if each["check"] in ("hook", "enforce") and "trial" not in each["problem"]
        ]

    write_rule(home / "rules", "true", on="turn_end", level="deny")
    assert findings() == []
    configure(home, "r")
    [unhooked] = findings()
    assert "nothing is prevented by r; run `harness hooks install" in unhooked
    with (home / "policy.toml").open("a") as file:
        file.write(f'\n[server.tokens.ada]\nfile = "{home}/ada.token"\ntier = "member"\n')
    assert findings() == []  # A hub's members have the hooks.
    configure(home, "r")

    path = Path(install_hook("claude-code", Home.of_user(), fail_closed=True).file)
    assert findings() == []
    settings = json.loads(path.read_text())
    del settings["hooks"]["Stop"]
    path.write_text(json.dumps(settings))
    [outdated] = findings()
    assert "not installed for Stop" in outdated and "hooks install claude-code --fail-closed`" in outdated
