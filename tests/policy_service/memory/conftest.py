import pytest

from tests.policy_service.runtime.running import running


@pytest.fixture
def live(home):
    with running(home) as service:
        yield service
