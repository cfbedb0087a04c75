import socket

from policy_service.config.home import Home
from tests.docs.examples import run


def still_to_do():
    code, printed = run("hooks", "install", "claude-code")
    assert code == 0
    return printed.partition("Still to do:\n")[2].splitlines()


def test_the_installer_names_only_the_steps_that_remain(home):
    init, enforce, serve = still_to_do()
    assert ("harness init" in init, "No rule is enforced" in enforce, "harness serve" in serve) == (True,) * 3

    (home / "policy.toml").write_text("[memory.rules\n")
    [mend] = still_to_do()
    assert "harness doctor" in mend

    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['a']\n[sources]\nfollow = ['~/.claude']")
    assert still_to_do() == [serve]
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(str(Home.of_user().socket))
        service.listen()
        assert still_to_do() == []
