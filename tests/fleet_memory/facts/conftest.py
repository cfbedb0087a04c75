import pytest

from harness_policy.store.database import scratch_store
from tests.fleet_memory.facts.fleet import Fleet


@pytest.fixture(scope="session")
def _shared_store():
    with scratch_store() as db:
        yield db


@pytest.fixture
def fleet(_shared_store):
    _shared_store.begin()
    yield Fleet.of(_shared_store)
    _shared_store.rollback()
