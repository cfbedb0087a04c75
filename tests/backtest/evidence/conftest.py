import pytest

from harness_policy.store.database import scratch_store
from tests.backtest.evidence.fleet import ROWS
from tests.support import store_rows


@pytest.fixture(scope="module")
def fleet():
    """Shared, so not to be changed."""
    with scratch_store() as db:
        store_rows(db, ROWS)
        yield db
