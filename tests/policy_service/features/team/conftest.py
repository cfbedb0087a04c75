from contextlib import ExitStack

import pytest

from tests.policy_service.features.hooks.sessions import assert_verifies
from tests.policy_service.features.team.teams import Team


@pytest.fixture
def team(tmp_path):
    """Whatever the test does, each machine's fires must be those of a replay."""
    with ExitStack() as stack:
        yield (team := Team(tmp_path, stack))
        for machine in team.machines:
            assert_verifies(machine)
