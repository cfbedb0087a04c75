import pytest

from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.settings import SourceSettings
from harness_policy.times import DAY
from tests.fleet_memory.ingest.material import NOW


@pytest.fixture
def take(db):
    """Ingests paths into `db`, and returns the tally."""

    def run(*paths, now=NOW):
        options = IngestOptions(SourceSettings(), now, 45 * DAY, lambda *_: None)
        return ingest(db, [str(path) for path in paths], options)

    return run
