"""A member's commands trust `hub.ca_file` for its hub, and for no other address."""

import pytest
import tomlkit

from harness_policy.errors import RefusedError
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from tools.benchmarks.serving.team import free_port, hub_table, server_table

pytestmark = pytest.mark.system


def test_the_hubs_certificate_is_trusted_at_the_hubs_url_alone(served, home, tmp_path):
    server = server_table(home, port := free_port(), ["read"])
    server["tokens"]["read"]["tier"] = "read"
    (home / "policy.toml").write_text(tomlkit.dumps({"server": server}))
    served.start()
    (tmp_path / "member").mkdir()
    member, hub = Home.at(tmp_path / "member"), hub_table(home, port, "read")

    def holds(settings):
        member.config_file.write_text(settings)
        return connect(home=member, server=hub["url"], token_file=home / "read.token").live.holds().holds

    assert holds(tomlkit.dumps({"hub": hub | {"url": f"{hub['url']}/"}})) == []
    for settings in (tomlkit.dumps({"hub": hub | {"url": "https://hub.invalid"}}), "[not TOML"):
        with pytest.raises(RefusedError, match="invalid peer certificate"):
            holds(settings)
